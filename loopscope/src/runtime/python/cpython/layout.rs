//! Where each CPython keeps the fields that a stack needs. From 3.13 the interpreter
//! lists them itself in `_Py_DebugOffsets`; for the others they are taken from the headers.

use super::version::Version;
use crate::process::{Elf, Memory};

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
const FREE_THREADED: u64 = 16;
/// No structure is as large as this.
const MAX_OFFSET: u64 = 1 << 20;

/// How frames are tied to the calls of the interpreter's C function, `_PyEval_EvalFrameDefault`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    /// 3.10: every frame is a call of its own.
    Each,
    /// 3.11: the first frame of a call is flagged.
    Flagged,
    /// From 3.12: each call puts a frame without code, on the C stack, under its first.
    Shimmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Of the version.
    pub minor: u8,
    pub calls: Calls,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    /// In a thread state: the innermost frame, or in 3.11 and 3.12 the `_PyCFrame` that holds it.
    pub frame: u64,
    pub frame_in_cframe: Option<u64>,
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    /// In 3.10, the frame's state.
    pub owner: u64,
    pub locals: u64,
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    /// In 3.10, a pointer to it.
    pub bytecode: u64,
    pub ascii_text: u64,
}

const V3_10: Layout = Layout {
    minor: 10,
    calls: Calls::Each,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    frame: 24,
    frame_in_cframe: None,
    previous: 24,
    code: 32,
    instruction: 96,
    owner: 108,
    locals: 352,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    bytecode: 48,
    ascii_text: 48,
};

const V3_11: Layout = Layout {
    minor: 11,
    calls: Calls::Flagged,
    first_interpreter: 40,
    first_thread: 16,
    frame: 56,
    frame_in_cframe: Some(8),
    previous: 48,
    instruction: 56,
    owner: 69,
    locals: 72,
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    bytecode: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    calls: Calls::Shimmed,
    first_thread: 72,
    frame_in_cframe: Some(0),
    previous: 8,
    code: 0,
    owner: 70,
    first_line: 68,
    bytecode: 192,
    ascii_text: 40,
    ..V3_11
};

/// In a frame of 3.11.
pub const IS_ENTRY: u64 = 68;

/// Where some fields are in `_Py_DebugOffsets`, which differs from one series to the next.
struct Listing {
    next_thread: u64,
    previous: u64,
    file: u64,
    ascii_text: u64,
}

impl Layout {
    /// The layout, or what is wrong with the build. `runtime` is where `file` has `_PyRuntime`,
    /// which begins with `_Py_DebugOffsets` even before the program has started.
    pub fn of(file: &dyn Memory, version: Version, runtime: u64) -> Result<Self, &'static str> {
        if !version.is_frozen() {
            return Err("is an alpha or beta release");
        }
        let listing = match version.series() {
            (3, 10) => return Ok(V3_10),
            (3, 11) => return Ok(V3_11),
            (3, 12) => return Ok(V3_12),
            (3, 13) => Listing { next_thread: 168, previous: 232, file: 280, ascii_text: 560 },
            (3, 14) => Listing { next_thread: 192, previous: 256, file: 320, ascii_text: 640 },
            (3, 15) => Listing { next_thread: 192, previous: 320, file: 384, ascii_text: 736 },
            _ => return Err("is not one of 3.10 to 3.15"),
        };
        let word = |offset| file.word(runtime.checked_add(offset)?);
        if word(FREE_THREADED) == Some(1) {
            return Err("is a free-threaded build");
        }
        Self::listed(version.series().1, word, &listing)
            .ok_or("does not describe its objects in a known way")
    }

    fn listed(minor: u8, word: impl Fn(u64) -> Option<u64>, at: &Listing) -> Option<Self> {
        let offset = |at| word(at).filter(|&offset| offset < MAX_OFFSET);
        word(0).filter(|&cookie| cookie == COOKIE)?;
        Some(Self {
            minor,
            calls: Calls::Shimmed,
            first_interpreter: offset(40)?,
            next_interpreter: offset(64)?,
            first_thread: offset(72)?,
            next_thread: offset(at.next_thread)?,
            frame: offset(at.next_thread + 16)?,
            frame_in_cframe: None,
            previous: offset(at.previous)?,
            code: offset(at.previous + 8)?,
            instruction: offset(at.previous + 16)?,
            locals: offset(at.previous + 24)?,
            owner: offset(at.previous + 32)?,
            file: offset(at.file)?,
            name: offset(at.file + 16)?,
            line_table: offset(at.file + 24)?,
            first_line: offset(at.file + 32)?,
            bytecode: offset(at.file + 64)?,
            ascii_text: offset(at.ascii_text).filter(|&size| size == V3_12.ascii_text)?,
        })
    }

    /// Before 3.12: where a thread state points to its innermost `CFrame`, and that to the next.
    pub fn cframes(&self) -> Option<(u64, u64)> {
        match self.calls {
            Calls::Each => Some((48, 8)),
            Calls::Flagged => Some((56, 16)),
            Calls::Shimmed => None,
        }
    }

    /// Where the text of a string that is not ASCII begins.
    pub fn wide_text(&self) -> u64 {
        self.ascii_text + if self.calls == Calls::Shimmed { 16 } else { 24 }
    }

    #[cfg(test)]
    pub const TABLES: [Self; 3] = [V3_10, V3_11, V3_12];
}

/// A binary as it is in its file, by link-time address.
pub struct InFile<'a>(pub &'a Elf);

impl Memory for InFile<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.read(address, into.len())?.get(..into.len())?);
        Some(())
    }
}
