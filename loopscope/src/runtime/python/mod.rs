//! CPython: its version and rules, and which loop a thread is in.

pub mod cpython;

use std::ops::Range;

use loopscope_common::thread::Rules;

use self::cpython::{CPython, uvloop_run};
use super::Profile;
use super::libuv::{UvLoop, loop_at};
use crate::process::{Memory, Modules};
use crate::record::Runtime;

/// As the interpreter specialises the call that waits, it reaches it through other C functions.
const WAIT_DRIFT: u64 = 1024;
/// How much of a C stack is searched for a loop.
const STACK_SEARCHED: u64 = 256 << 10;

/// What a thread is in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inside {
    Asyncio {
        in_callback: bool,
    },
    Uvloop(UvLoop),
    /// No loop, and the innermost frames are the standard library's.
    StandardLibrary,
    /// No loop that is known, and the innermost frames are the program's or a package's.
    Program,
}

pub fn profile(modules: &Modules) -> Profile {
    let version = CPython::find(modules).map(|python| python.version());
    let mut profile = Profile::plain(Runtime::Python, version);
    (profile.rules.flags, profile.rules.slack) = (Rules::LONE_POLL_BLOCKS, WAIT_DRIFT);
    profile
}

/// Looks at the thread whose stack pointer is `sp`, or was a moment ago.
pub fn inside(modules: &Modules, memory: &dyn Memory, sp: u64) -> Option<Inside> {
    let stack = sp..modules.mapping_at(sp)?.end.min(sp.saturating_add(STACK_SEARCHED));
    if let Some(found) = running_uvloop(modules, memory, &stack) {
        return Some(Inside::Uvloop(found));
    }
    let position = CPython::find(modules)?.position(memory, &stack)?;
    Some(if position.in_asyncio {
        Inside::Asyncio { in_callback: position.in_asyncio_callback }
    } else if position.is_standard_wait {
        Inside::StandardLibrary
    } else {
        Inside::Program
    })
}

/// The registers of a thread that runs are not known, so its stack cannot be unwound. But a loop
/// that runs has left a return address there, and the functions that it called have saved its
/// address just below.
fn running_uvloop(modules: &Modules, memory: &dyn Memory, stack: &Range<u64>) -> Option<UvLoop> {
    const SAVED_WORDS: usize = 32;
    let run = uvloop_run(modules)?;
    let bytes = memory.bytes(stack.start & !7, (stack.end - stack.start) as usize)?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    let returns = words.iter().rposition(|word| run.contains(word))?;
    let near = words.iter().skip(returns.saturating_sub(SAVED_WORDS)).take(2 * SAVED_WORDS);
    near.copied().find_map(|word| loop_at(memory, word))
}
