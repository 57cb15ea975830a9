//! A decoded map, cut down to what frames need.

use crate::record::Frame;

/// A line and a UTF-16 column, both from 0.
pub type Position = (u32, u32);

/// In place of an index.
pub const NONE: u32 = u32::MAX;

/// The generated code from `at` to the next token or the line's end came from `origin`.
#[derive(Clone, Copy)]
pub struct Token {
    pub at: Position,
    pub source: u32,
    pub origin: Position,
}

/// If a function starts `at` and is known by the `generated` name, it was written as `original`.
pub struct Definition {
    pub at: Position,
    pub generated: u32,
    pub original: u32,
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
}

/// `tokens` and `definitions` are in the order of `at`.
#[derive(Default)]
pub struct Map {
    pub tokens: Vec<Token>,
    pub definitions: Vec<Definition>,
    pub sources: Strings,
    pub names: Strings,
    /// The script is named after a file with another text, in which its own lines mean nothing.
    pub replaces_file: bool,
}

impl Map {
    pub fn bytes(&self) -> usize {
        let tables = size_of_val(&self.tokens[..]) + size_of_val(&self.definitions[..]);
        tables + self.sources.bytes() + self.names.bytes()
    }

    pub fn rewrite(&self, frame: &mut Frame) {
        frame.is_mapped = true;
        if let Some(name) = self.name_of(frame) {
            frame.function = Some(name.into());
        }
        if let Some(token) = self.token_of(frame)
            && let Some(source) = self.sources.get(token.source)
        {
            frame.file = Some(source.into());
            frame.line = Some(token.origin.0.saturating_add(1));
            frame.column = frame.column.map(|_| token.origin.1.saturating_add(1));
        } else if self.replaces_file {
            (frame.line, frame.column) = (None, None);
        }
    }

    fn token_of(&self, frame: &Frame) -> Option<&Token> {
        let line = frame.line?.checked_sub(1)?;
        let tokens = &self.tokens[self.tokens.partition_point(|it| it.at.0 < line)..];
        let tokens = &tokens[..tokens.partition_point(|it| it.at.0 == line)];
        match frame.column {
            Some(column) => tokens[..tokens.partition_point(|it| it.at.1 < column)].last(),
            // A line alone will do if all of it came from one line.
            None => tokens.first().filter(|first| {
                tokens.iter().all(|it| (it.source, it.origin.0) == (first.source, first.origin.0))
            }),
        }
    }

    /// The token at the executing position names what is called or read there, never the function
    /// that runs, so only the definition is asked.
    fn name_of(&self, frame: &Frame) -> Option<&str> {
        let (line, column) = frame.defined_at?;
        let at = (line.checked_sub(1)?, column.checked_sub(1)?);
        let generated = frame.function.as_deref()?.rsplit('.').next();
        let from = &self.definitions[self.definitions.partition_point(|it| it.at < at)..];
        let mut here = from.iter().take_while(|it| it.at == at);
        self.names.get(here.find(|it| self.names.get(it.generated) == generated)?.original)
    }
}
