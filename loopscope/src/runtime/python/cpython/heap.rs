//! Reads the interpreter's objects, checking the type of each.

use super::layout::{Calls, Layout};
use super::lines;
use crate::process::Memory;
use crate::record::{Frame, Language};
use crate::stack::profile::Stamp;

pub const TYPE: u64 = 8;
pub const SIZE: u64 = 16;
pub const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;
const MAX_TEXT: u64 = 1024;
const MAX_LINE_TABLE: u64 = 1 << 20;

/// The runtime addresses of `_PyRuntime` and of the types that are checked.
#[derive(Clone, Copy)]
pub struct Roots {
    pub runtime: u64,
    pub code_type: u64,
    pub string_type: u64,
    pub bytes_type: u64,
}

pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub roots: Roots,
    pub memory: &'a dyn Memory,
}

impl Heap<'_> {
    pub fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.word(object.checked_add(offset)?)
    }

    pub fn byte(&self, object: u64, offset: u64) -> Option<u8> {
        let mut byte = [0];
        self.memory.read(object.checked_add(offset)?, &mut byte).map(|()| byte[0])
    }

    pub fn size_if(&self, object: u64, of_type: u64) -> Option<u64> {
        self.word(object, TYPE).filter(|&found| found == of_type)?;
        self.word(object, SIZE)
    }

    /// Tells a code object from another at its address.
    pub fn stamp(&self, code: u64) -> Option<Stamp> {
        let Layout { name, file, line_table, .. } = *self.layout;
        Some([self.word(code, name)?, self.word(code, file)?, self.word(code, line_table)?])
    }

    /// Names a frame. `instruction` is the word that the frame holds, and must lie in `code`.
    pub fn frame(&self, code: u64, instruction: u64) -> Option<Frame> {
        let layout = self.layout;
        let size = self.size_if(code, self.roots.code_type)?;
        let (index, count) = if layout.calls == Calls::Each {
            let bytecode = self.word(code, layout.bytecode)?;
            (i64::from(instruction as i32), self.size_if(bytecode, self.roots.bytes_type)? / 2)
        } else {
            (instruction.wrapping_sub(code.checked_add(layout.bytecode)?) as i64 / 2, size)
        };
        let first_line = self.memory.u32(code.checked_add(layout.first_line)?)?;
        let line = match u64::try_from(index) {
            Ok(index) if index < count => self.line(code, first_line, index),
            // It has not run its first instruction yet.
            _ if index == -1 => Some(first_line),
            _ => return None,
        };
        Some(Frame {
            function: Some(self.string(self.word(code, layout.name)?)?),
            file: Some(self.string(self.word(code, layout.file)?)?),
            line: line.filter(|&line| line > 0),
            language: Language::Python,
            defined_at: Some((first_line, 1)),
            ..Frame::default()
        })
    }

    fn line(&self, code: u64, first_line: u32, index: u64) -> Option<u32> {
        let table = self.word(code, self.layout.line_table)?;
        let len =
            self.size_if(table, self.roots.bytes_type).filter(|&len| len <= MAX_LINE_TABLE)?;
        let table = self.memory.bytes(table.checked_add(BYTES_DATA)?, len as usize)?;
        match self.layout.calls {
            Calls::Each => lines::in_pairs(&table, first_line, index),
            _ => lines::in_locations(&table, first_line, index),
        }
    }

    pub fn string(&self, string: u64) -> Option<String> {
        let len = self.size_if(string, self.roots.string_type)?.min(MAX_TEXT) as usize;
        let state = self.byte(string, STRING_STATE)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let width = (is_compact && matches!(width, 1 | 2 | 4)).then_some(usize::from(width))?;
        let text = if is_ascii { self.layout.ascii_text } else { self.layout.wide_text() };
        let bytes = self.memory.bytes(string.checked_add(text)?, len * width)?;
        let character = |bytes: &[u8]| {
            let point = bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(width).map(character).collect())
    }
}
