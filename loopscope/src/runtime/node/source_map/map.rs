//! A decoded map, cut down to what frames need.

use super::table::{Position, Table, TableBuilder, position};
use crate::record::{Frame, Generated};

/// In place of an index.
pub const NONE: u32 = u32::MAX;

/// The generated code from `at` to the next token or the line's end came from `origin`.
#[derive(Clone, Copy)]
pub struct Token {
    pub at: Position,
    pub source: u32,
    pub origin: Position,
}

/// Many strings in one allocation.
#[derive(Default)]
pub struct Strings {
    text: String,
    ends: Vec<u32>,
}

impl Strings {
    pub fn push(&mut self, string: &str) -> u32 {
        self.text.push_str(string);
        self.ends.push(self.text.len() as u32);
        self.count() - 1
    }

    /// An empty string counts as none.
    pub fn get(&self, index: u32) -> Option<&str> {
        let end = *self.ends.get(index as usize)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        self.text.get(start as usize..end as usize).filter(|it| !it.is_empty())
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }

    fn shrunk(mut self) -> Self {
        self.text.shrink_to_fit();
        self.ends.shrink_to_fit();
        self
    }
}

pub struct Map {
    /// Line, column, original line, original column, source, and 1 if the generated line up to
    /// here came from more than one original line.
    tokens: Table<6>,
    /// Line, column, generated name and original name. If a function starts there and is known by
    /// the first name, it was written as the second.
    definitions: Table<4>,
    sources: Strings,
    names: Strings,
    /// The script is named after a file with another text, in which its own lines mean nothing.
    pub replaces_file: bool,
    pub is_minified: bool,
    /// For each source, whether it is listed as another party's.
    pub ignored: Vec<bool>,
}

/// Takes a map's tokens in the order of `at`.
#[derive(Default)]
pub struct MapBuilder {
    tokens: TableBuilder<6>,
    /// In any order.
    pub definitions: Vec<[u32; 4]>,
    /// Those that `definitions` use.
    pub names: Strings,
}

impl MapBuilder {
    pub fn push(&mut self, Token { at, source, origin }: Token) {
        let before = self.tokens.last().filter(|row| row[0] == at.0);
        let is_mixed = before.is_some_and(|&[_, _, other_line, _, other_source, was_mixed]| {
            was_mixed != 0 || (other_source, other_line) != (source, origin.0)
        });
        self.tokens.push([at.0, at.1, origin.0, origin.1, source, is_mixed.into()]);
    }

    pub fn finish(mut self, sources: Strings) -> Map {
        self.definitions.sort_by_key(position);
        let mut definitions = TableBuilder::default();
        self.definitions.into_iter().for_each(|row| definitions.push(row));
        let [sources, names] = [sources, self.names].map(Strings::shrunk);
        let (tokens, definitions) = (self.tokens.finish(), definitions.finish());
        let (replaces_file, is_minified, ignored) = Default::default();
        Map { tokens, definitions, sources, names, replaces_file, is_minified, ignored }
    }
}

impl Map {
    pub fn bytes(&self) -> usize {
        self.tokens.bytes() + self.definitions.bytes() + self.sources.bytes() + self.names.bytes()
    }

    /// A frame without a line gets the file in which its function begins.
    pub fn rewrite(&self, script: &str, frame: &mut Frame) {
        if let Some(name) = self.name_of(frame) {
            frame.function = Some(name.into());
        }
        let here = frame.line.and_then(|line| self.origin_of(line, frame.column));
        // A minifier that moves a function into its caller may give its start the place of the call, and
        // only its first parameter its own.
        let mut starts = frame.defined_at.into_iter().flat_map(|(line, column)| {
            [column, column.saturating_add(1)].map(|column| self.origin_of(line, Some(column)))
        });
        let start = starts.find(|start| here.is_none() || *start <= here).flatten();
        let source = here.or(start.filter(|_| frame.line.is_none())).map(|(source, _)| source);
        if let Some(file) = source.and_then(|source| self.sources.get(source)) {
            frame.file = Some(file.into());
        }
        if here.is_some() || self.replaces_file {
            let (line, column) = here.map(|(_, at)| at).unzip();
            (frame.line, frame.column) = (line, frame.column.and(column));
        }
        let begins = start.filter(|(of, _)| Some(*of) == source).map(|(_, at)| at);
        let is_ignored = source.is_some_and(|it| self.ignored.get(it as usize) == Some(&true));
        frame.generated = Some(Generated { script: script.into(), begins, is_ignored }.into());
    }

    /// The index of a source that has a path, and the place in it. All lines and columns count from 1.
    fn origin_of(&self, line: u32, column: Option<u32>) -> Option<(u32, Position)> {
        let (line, has_column) = (line.checked_sub(1)?, column.is_some());
        let column = column.map_or(Some(u32::MAX), |column| column.checked_sub(1))?;
        let [found_line, _, origin_line, origin_column, source, is_mixed] =
            self.tokens.back_from((line, column)).next()?;
        // A line alone will do if all of it came from one line.
        let is_known = found_line == line && (has_column || is_mixed == 0);
        let origin = (origin_line.saturating_add(1), origin_column.saturating_add(1));
        self.sources.get(source).filter(|_| is_known).map(|_| (source, origin))
    }

    /// The token at the executing position names what is called or read there, never the function
    /// that runs, so only the definition is asked.
    fn name_of(&self, frame: &Frame) -> Option<&str> {
        let (line, column) = frame.defined_at?;
        let at = (line.checked_sub(1)?, column.checked_sub(1)?);
        let name = frame.function.as_deref()?.rsplit('.').next();
        let here = self.definitions.back_from(at).take_while(|row| position(row) == at);
        let [.., original] =
            here.filter(|&[.., generated, _]| self.names.get(generated) == name).last()?;
        self.names.get(original)
    }

    /// Where the tokens are, and where the definitions are.
    #[cfg(any(fuzzing, test))]
    pub fn positions(&self) -> [Vec<Position>; 2] {
        fn all<const N: usize>(table: &Table<N>) -> Vec<Position> {
            let rows: Vec<_> = table.back_from((u32::MAX, u32::MAX)).collect();
            rows.iter().rev().map(position).collect()
        }
        [all(&self.tokens), all(&self.definitions)]
    }
}
