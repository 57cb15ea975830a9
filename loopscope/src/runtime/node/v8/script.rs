//! A script's file name, and the line and column of a position in it. V8 keeps no table of lines
//! until something asks for one, so they are counted in the source.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::heap::{Heap, Tagged};
use super::layout::Kind;
use super::loaded::{self, Texts};
use crate::record::{Frame, LoadedText};
use crate::runtime::node::source_map::paths::needs_compiling;
use crate::stack::native::mark_cut;

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;
const COLUMN_OFFSET: u64 = 32;
const ID: u64 = 64;

const MAX_PATH: usize = 1024;
const MAX_POSITION: u64 = 64 << 20;
/// The count of lines is remembered once in this many UTF-16 units.
const STRIDE: u64 = 1024;
const STRIDES_PER_READ: u64 = 64;
const MAX_SCRIPTS: usize = 256;
const MAX_ASKED: usize = 256;
/// Enough for eight of the longest scripts, in 4 MiB. Counting one again means reading all of it.
const MAX_CHECKPOINTS: usize = 8 * (MAX_POSITION / STRIDE) as usize;

/// Each worker numbers its own scripts, and addresses are reused, so it takes all of these to name
/// a source. One that has moved is counted again.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    id: i32,
    source: Tagged,
    length: u64,
    file: Option<String>,
}

struct Script {
    /// At each multiple of `STRIDE`, as far as positions were asked for.
    checkpoints: Vec<Checkpoint>,
    /// The positions that were asked for, as the same calls are on stack after stack.
    asked: BTreeMap<u64, Checkpoint>,
    loaded: Option<LoadedText>,
}

/// The line that some position is on, from 0, and where that line starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Checkpoint {
    line: u32,
    start: u32,
}

impl Checkpoint {
    /// Moves over `count` of `units`, which begin at `position`. One more unit, if there is one,
    /// tells whether a last CR is half of a CRLF.
    fn advance(mut self, units: &[u16], position: u64, count: usize) -> Self {
        for (index, &unit) in units[..count.min(units.len())].iter().enumerate() {
            if matches!(unit, 0x0a | 0x2028 | 0x2029)
                || unit == 0x0d && units.get(index + 1) != Some(&0x0a)
            {
                self = Self { line: self.line + 1, start: position as u32 + index as u32 + 1 };
            }
        }
        self
    }
}

pub struct Place {
    /// `None` for evaluated code.
    pub file: Option<String>,
    /// Both from 1, for each position.
    pub lines_and_columns: [Option<(u32, u32)>; 3],
    /// See `Frame::loaded`.
    pub loaded: Option<LoadedText>,
}

#[derive(Default)]
pub struct Scripts {
    known: HashMap<Key, Script>,
    texts: Texts,
    /// `Frame::enclosing` of anonymous functions, as it takes many reads to find.
    pub enclosing: HashMap<FunctionKey, Option<Arc<[Frame]>>>,
}

/// A function's file, the text that this was loaded with, and its extent.
type FunctionKey = (String, Option<LoadedText>, RangeInclusive<u64>);

impl Scripts {
    pub fn place(
        &mut self,
        heap: &Heap,
        script: Tagged,
        positions: [Option<u64>; 3],
    ) -> Option<Place> {
        let source_url =
            heap.layout.script_functions + if heap.layout.major < 11 { 16 } else { 24 };
        let text = |offset| heap.text(heap.field(script, offset)?, 3 * MAX_PATH);
        let name = text(source_url).filter(|url| !url.is_empty()).or_else(|| text(NAME));
        // A name that is being moved must not be taken for a missing one.
        if name.is_none() {
            heap.expect(heap.field(script, NAME)?, Kind::Oddball)?;
        }
        let file = name.filter(|name| !name.is_empty()).map(path_of);
        let source = heap.field(script, SOURCE)?;
        // Deno keeps no map in what it has compiled, so that can only be compared with its file.
        let is_compiled = heap.layout.is_denos && file.as_deref().is_some_and(needs_compiling);
        let has_lines = |length: &u64| {
            !is_compiled
                || (*length <= loaded::LONGEST && file.iter().all(|it| it.starts_with('/')))
        };
        let Some(length) = heap.string_length(source).filter(has_lines) else {
            return Some(Place { file, lines_and_columns: [None; 3], loaded: None });
        };
        let key = Key { id: heap.field(script, ID)?.smi()?, source, length, file: file.clone() };
        let offset = |field| heap.field(script, field)?.smi();
        let mut loaded = None;
        if !self.known.contains_key(&key) {
            self.make_room();
            let url = heap.field(script, source_url + 8)?;
            if is_compiled
                || file.is_some()
                    && loaded::may_be_rewritten(heap, url, offset(COLUMN_OFFSET)?, length)
            {
                // Without its map, a line could be taken for one of the file that it is named after.
                let Some(units) = heap.units(source, 0..length) else {
                    return Some(Place { file, lines_and_columns: [None; 3], loaded });
                };
                loaded =
                    Some(self.texts.keep(&units, offset(LINE_OFFSET)?, offset(COLUMN_OFFSET)?));
            }
        }
        let known = self.known.entry(key).or_insert_with(|| Script {
            checkpoints: vec![Checkpoint::default()],
            asked: BTreeMap::new(),
            loaded,
        });
        let loaded = known.loaded.clone();
        let checkpoints_before = known.checkpoints.len();
        let lines_and_columns = positions.map(|position| {
            let position = position?;
            let checkpoint = known.checkpoint_at(heap, source, length, position)?;
            let indent = if checkpoint.line == 0 { offset(COLUMN_OFFSET)? } else { 0 };
            let line = (checkpoint.line + 1).checked_add_signed(offset(LINE_OFFSET)?)?;
            let column = (position as u32 - checkpoint.start + 1).checked_add_signed(indent)?;
            (line > 0 && column > 0).then_some((line, column))
        });
        if known.checkpoints.len() > checkpoints_before {
            self.make_room();
        }
        Some(Place { file, lines_and_columns, loaded })
    }

    /// Forgets the small scripts first, as they are quick to count again.
    fn make_room(&mut self) {
        if self.known.len() >= MAX_SCRIPTS {
            self.known.retain(|_, script| script.checkpoints.len() as u64 > STRIDES_PER_READ);
        }
        let checkpoints: usize = self.known.values().map(|script| script.checkpoints.len()).sum();
        if self.texts.is_full() {
            *self = Self::default();
        } else if self.known.len() >= MAX_SCRIPTS || checkpoints > MAX_CHECKPOINTS {
            self.known.clear();
        }
    }
}

impl Script {
    fn checkpoint_at(
        &mut self,
        heap: &Heap,
        source: Tagged,
        length: u64,
        position: u64,
    ) -> Option<Checkpoint> {
        if position > length.min(MAX_POSITION) {
            return None;
        }
        if let Some(&checkpoint) = self.asked.get(&position) {
            return Some(checkpoint);
        }
        let wanted = position / STRIDE;
        while let counted = self.checkpoints.len() as u64 - 1
            && counted < wanted
        {
            let end = wanted.min(counted + STRIDES_PER_READ);
            let units = heap.units(source, counted * STRIDE..length.min(end * STRIDE + 1))?;
            for stride in counted..end {
                let rest = units.get(((stride - counted) * STRIDE) as usize..)?;
                let last = self.checkpoints.last()?;
                self.checkpoints.push(last.advance(rest, stride * STRIDE, STRIDE as usize));
            }
        }
        let from = wanted * STRIDE;
        let units = heap.units(source, from..length.min(position + 1))?;
        let before = self.checkpoints.get(wanted as usize)?;
        let checkpoint = before.advance(&units, from, (position - from) as usize);
        if self.asked.len() >= MAX_ASKED {
            self.asked.clear();
        }
        self.asked.insert(position, checkpoint);
        Some(checkpoint)
    }
}

/// An ES module is named by its URL.
fn path_of(name: String) -> String {
    let mut path = crate::file_url::to_path(&name).into_owned();
    if path.len() > MAX_PATH {
        mark_cut(&mut path, MAX_PATH);
    }
    path
}
