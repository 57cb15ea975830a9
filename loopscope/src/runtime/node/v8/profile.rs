//! Names the frames of a profile's samples. Each function, piece of compiled code and place in it is
//! read from the heap once, so that most stacks take no read at all.
//!
//! Only the user's own frames get the line that they are at. Others get their function's first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use loopscope_common::profile::SCRIPT_BYTES;
use loopscope_common::wire::SavedFrame;
use rustc_hash::FxHashMap;

use super::callback::outermost_entry;
use super::code::{Code, Site, Tier};
use super::frames::{BYTECODE, FUNCTION, Generated, MARKER, REGULAR_EXPRESSION, WEBASSEMBLY, step};
use super::function;
use super::heap::{Heap, Tagged};
use super::known_functions::{is_api_glue, is_call_glue, is_collector};
use super::script::Scripts;
use crate::process::Memory;
use crate::record::Frame;
use crate::stack::interpreter::{MachineFrame, Thread};
use crate::stack::package;
use crate::stack::profile::{KnownObjects, ProfileStack, SharedFrames, UNKNOWN};

const MOST_FUNCTIONS: usize = 7168;
const MOST_CODES: usize = 3584;
/// In all pieces of code together, and in one function.
const MOST_PLACES: usize = 1 << 15;
const MOST_POSITIONS: usize = 128;

pub struct Profiler {
    functions: Functions,
    /// By the address of their first instruction.
    codes: KnownObjects<u64, KnownCode>,
    /// Where each of those ended when it was read.
    extents: BTreeMap<u64, u64>,
    places: usize,
}

/// By their SharedFunctionInfo; `None` for a builtin.
struct Functions(KnownObjects<Tagged, Option<KnownFunction>>);

/// A `Site`'s `position` and `since`.
type Position = (u64, Option<u64>);

struct KnownFunction {
    frame: Arc<Frame>,
    /// For the user's own code, its frame at each position.
    positions: Option<FxHashMap<Position, Arc<Frame>>>,
}

struct KnownCode {
    code: Code,
    owner: Option<Tagged>,
    /// The calls that each pc stands for, and each return address.
    places: FxHashMap<(u64, bool), Box<[Arc<Frame>]>>,
}

impl Default for Profiler {
    fn default() -> Self {
        Self {
            functions: Functions(KnownObjects::new(MOST_FUNCTIONS)),
            codes: KnownObjects::new(MOST_CODES),
            extents: BTreeMap::new(),
            places: 0,
        }
    }
}

impl Profiler {
    pub fn stack(
        &mut self,
        thread: &Thread,
        heap: &Heap,
        scripts: &mut Scripts,
        shared: &mut SharedFrames,
    ) -> ProfileStack {
        let native = thread.frames.iter().take_while(|frame| !frame.is_generated);
        let in_gc = native.filter_map(MachineFrame::function).any(is_collector);
        if self.places > MOST_PLACES || self.extents.len() > 2 * MOST_CODES {
            *self = Self::default();
        }
        let now = Instant::now();
        self.functions.0.set_time(now);
        self.codes.set_time(now);

        let (mut frames, mut on_top) = (Vec::with_capacity(thread.frames.len()), Vec::new());
        for (depth, machine) in thread.frames.iter().enumerate() {
            let frame = Generated { thread, heap, machine, depth };
            let is_generated = frame.is_generated();
            let is_shown = || match machine.function() {
                Some(function) => !is_call_glue(function) && !is_api_glue(function),
                None => !is_generated,
            };
            if frames.is_empty() && is_shown() {
                on_top.push(machine);
            }
            if is_generated {
                match self.add(&frame, scripts, &mut frames) {
                    Ok(()) => {}
                    Err(Some(name)) => {
                        frames.push(
                            shared.share(Frame { function: Some(name.into()), ..Frame::default() }),
                        );
                    }
                    Err(None) => frames.push(UNKNOWN.clone()),
                }
            }
        }
        // Walking stops at a saved frame only for lack of room, and the stack's copy may end anywhere.
        let is_cut = size_of_val(&thread.capture.frames[..]) + size_of::<SavedFrame>()
            > SCRIPT_BYTES
            || thread.frames.last().is_some_and(|last| last.is_generated);
        // Deno's own frames take much of that room, and nothing tells them from V8's.
        let is_cut = is_cut && !(heap.layout.is_denos && outermost_entry(thread).is_some());
        ProfileStack {
            frames: shared.on_top_of(frames, &on_top),
            is_cut,
            in_gc,
            ..ProfileStack::default()
        }
    }

    /// The frame for a function as a whole.
    pub fn function(
        &mut self,
        heap: &Heap,
        scripts: &mut Scripts,
        shared: Tagged,
    ) -> Option<Arc<Frame>> {
        self.functions.frame(heap, scripts, shared, || Site::new(shared, None))?
    }

    /// Adds the script frames that a machine frame stands for. Fails with a name for code that has no
    /// script, and without one if the frame cannot be read.
    fn add(
        &mut self,
        frame: &Generated,
        scripts: &mut Scripts,
        frames: &mut Vec<Arc<Frame>>,
    ) -> Result<(), Option<&'static str>> {
        let (heap, pc) = (frame.heap, frame.machine.at.pc);
        let marker = frame.slot(MARKER);
        match marker.map(|marker| marker.0) {
            None => {}
            marker if marker == heap.layout.wasm_marker => return Err(Some(WEBASSEMBLY)),
            marker if marker == heap.layout.regexp_marker => return Err(Some(REGULAR_EXPRESSION)),
            Some(_) => {}
        }
        let is_scripts = marker.is_some_and(Tagged::is_object) && frame.slot(FUNCTION).is_some();
        let place = match frame.machine.name {
            None => (!frame.is_pc_in_stack()).then_some((pc, frame.depth > 0)),
            Some(_) if is_scripts => self.return_under_builtin(frame).map(|pc| (pc, true)),
            Some(_) => None,
        };
        let known = place.and_then(|(pc, _)| code_at(&mut self.codes, &mut self.extents, heap, pc));
        if let Some((known, place)) = known.zip(place) {
            let is_strange = frame.saved_shared().is_some_and(|it| Some(it) != known.owner);
            if is_strange || !known.places.contains_key(&place) {
                known.refresh(heap);
            }
            if known.code.tier == Tier::Other && heap.layout.regexp_marker.is_none() {
                return Err(Some(REGULAR_EXPRESSION));
            } else if known.owner.is_none() || is_strange {
                let owner = || frame.candidates().find(|&it| known.code.belongs_to(heap, it));
                known.owner = known.code.owner(heap).or_else(owner).or(known.owner);
            }
            if let Some(owner) = known.owner {
                self.places += usize::from(known.add(
                    place,
                    owner,
                    &mut self.functions,
                    heap,
                    scripts,
                    frames,
                ));
                // Code that is building or leaving its frame runs on its caller's.
                if frame.saved_shared().is_none_or(|it| it == owner) {
                    return Ok(());
                }
            }
        }
        if !is_scripts {
            return Ok(());
        }
        let is_interpreted =
            |&shared: &Tagged| function::bytecode_of(heap, shared) == frame.slot(BYTECODE);
        let shared = frame.saved_shared().or_else(|| {
            frame
                .candidates()
                .find(|it| is_interpreted(it) || function::builtin_name(heap, *it).is_some())
        });
        let shared = shared.ok_or(None)?;
        let position = || {
            let bytecode =
                frame.slot(BYTECODE).filter(|_| place.is_none() && is_interpreted(&shared));
            Site::new(shared, bytecode.and_then(|it| frame.interpreted_position(it)))
        };
        frames.extend(self.functions.frame(heap, scripts, shared, position).ok_or(None)?);
        Ok(())
    }

    /// Where a builtin that has no frame returns to, if that is compiled code.
    fn return_under_builtin(&self, frame: &Generated) -> Option<u64> {
        let is_known = |&pc: &u64| start_of(&self.extents, pc).is_some();
        let is_running = frame.depth == 0 || !frame.thread.frames[frame.depth - 1].is_generated;
        is_running.then_some(())?;
        let unknown = || frame.possible_returns().take(1).find(|&pc| frame.follows_call(pc));
        frame.possible_returns().find(is_known).or_else(unknown)
    }
}

fn start_of(extents: &BTreeMap<u64, u64>, pc: u64) -> Option<u64> {
    extents.range(..=pc).next_back().filter(|(_, end)| pc <= **end).map(|(start, _)| *start)
}

fn code_at<'a>(
    codes: &'a mut KnownObjects<u64, KnownCode>,
    extents: &mut BTreeMap<u64, u64>,
    heap: &Heap,
    pc: u64,
) -> Option<&'a mut KnownCode> {
    let stamp = |start: u64| {
        let header = start.checked_sub(heap.layout.code_header)?;
        Some([
            heap.memory.word(header + 8)?,
            heap.memory.word(header + 16)?,
            heap.memory.word(start)?,
        ])
    };
    let known = |code| KnownCode { code, owner: None, places: FxHashMap::default() };
    let start = start_of(extents, pc);
    if let Some(start) = start.filter(|&it| codes.get(it, || stamp(it), || None).is_some()) {
        return codes.get(start, || None, || None);
    }
    start.and_then(|start| extents.remove(&start));
    let code = Code::around(heap, pc)?;
    let (start, end) = (code.start, code.start + code.size);
    extents.extract_if(start..=end, |_, _| true).for_each(|(old, _)| codes.forget(&old));
    extents.insert(start, end);
    codes.forget(&start);
    codes.get(start, || stamp(start), || Some(known(code)))
}

impl KnownCode {
    /// Its tables may have moved since it was read, or other code may have taken its place.
    fn refresh(&mut self, heap: &Heap) {
        if let Some(code) = Code::around(heap, self.code.start).filter(|it| *it != self.code) {
            *self = Self { code, owner: None, places: FxHashMap::default() };
        }
    }

    /// Adds the calls that a pc stands for. Returns whether it was new.
    fn add(
        &mut self,
        place @ (pc, is_return_address): (u64, bool),
        owner: Tagged,
        functions: &mut Functions,
        heap: &Heap,
        scripts: &mut Scripts,
        frames: &mut Vec<Arc<Frame>>,
    ) -> bool {
        if let Some(known) = self.places.get(&place) {
            frames.extend_from_slice(known);
            return false;
        }
        let (before, code) = (frames.len(), &self.code);
        let sites =
            std::cell::LazyCell::new(|| code.sites(heap, owner, pc, is_return_address).sites);
        let mut add = |shared, site: &dyn Fn() -> Site| {
            frames.extend(
                functions.frame(heap, scripts, shared, site).unwrap_or(Some(UNKNOWN.clone())),
            );
        };
        match code.tier {
            // It inlines nothing, so its tables are of use only for a line.
            Tier::Baseline => {
                add(owner, &|| sites.first().copied().unwrap_or(Site::new(owner, None)))
            }
            _ => sites.iter().for_each(|site| add(site.shared, &|| *site)),
        }
        let is_whole = !frames[before..].iter().any(|frame| Arc::ptr_eq(frame, &UNKNOWN));
        is_whole && self.places.insert(place, frames[before..].into()).is_none()
    }
}

impl Functions {
    /// `None` if it cannot be read, and no frame for a builtin.
    fn frame(
        &mut self,
        heap: &Heap,
        scripts: &mut Scripts,
        shared: Tagged,
        site: impl FnOnce() -> Site,
    ) -> Option<Option<Arc<Frame>>> {
        let layout = heap.layout;
        let stamp = || {
            let [name, script] =
                [layout.shared_name, layout.shared_script].map(|at| heap.field(shared, at));
            Some([name?.0, script?.0, heap.u32(shared, layout.shared_id)?.into()])
        };
        let read = || match step(heap, scripts, &Site::new(shared, None), 0, false) {
            Some(step) => Some(Some(KnownFunction::new(step.frame))),
            None => function::builtin_name(heap, shared).map(|_| None),
        };
        let Some(KnownFunction { frame, positions }) = self.0.get(shared, stamp, read)? else {
            return Some(None);
        };
        let Some(positions) = positions else { return Some(Some(frame.clone())) };
        let at = || {
            let site = site();
            let key = (site.position?, site.since);
            if !positions.contains_key(&key) && positions.len() < MOST_POSITIONS {
                positions.insert(key, step(heap, scripts, &site, 0, false)?.frame.into());
            }
            positions.get(&key).cloned()
        };
        Some(Some(at().unwrap_or_else(|| frame.clone())))
    }
}

impl KnownFunction {
    fn new(frame: Frame) -> Self {
        let is_own = frame.file.as_deref().is_some_and(package::is_own);
        Self { frame: frame.into(), positions: is_own.then(FxHashMap::default) }
    }
}
