//! CPython: its version and rules, and which loop a thread is in.

pub mod cpython;

use std::ops::Range;

use loopscope_common::thread::Rules;

use self::cpython::{CPython, UVLOOP, uvloop_run};
use super::libuv::{UvLoop, loop_at};
use super::{Facts, Library, LoopSign, Position, Runtime, ThreadAt, hung};
use crate::process::{Memory, Modules};
use crate::record;

/// As the interpreter specialises the call that waits, it reaches it through other C functions.
const WAIT_DRIFT: u64 = 1024;
/// How much of a C stack is searched for a loop.
const STACK_SEARCHED: u64 = 256 << 10;

pub struct Python;

impl Runtime for Python {
    fn name(&self) -> record::Runtime {
        record::Runtime::Python
    }

    fn recognises(&self, modules: &Modules) -> bool {
        modules.find_symbol("_PyRuntime").is_some()
    }

    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        Facts {
            version: CPython::find(modules).map(|python| python.version.to_string()),
            loop_sign: LoopSign::Frames,
            has_scripts: true,
            rules: Rules { flags: Rules::LONE_POLL_BLOCKS, slack: WAIT_DRIFT, ..Rules::default() },
            ..Facts::default()
        }
    }

    fn position(&self, modules: &Modules, memory: &dyn Memory, thread: &ThreadAt) -> Position {
        let Some(mapping) = modules.mapping_at(thread.sp) else { return Position::default() };
        let stack = thread.sp..mapping.end.min(thread.sp.saturating_add(STACK_SEARCHED));
        if let Some(found) = running_uvloop(modules, memory, &stack) {
            let library = Some(Library { name: UVLOOP, version: None });
            return Position { uv_loop: Some(found), library, ..Position::default() };
        }
        let found = CPython::find(modules).and_then(|mut python| python.position(memory, &stack));
        let found = found.unwrap_or_default();
        Position { floor: found.floor.filter(|_| thread.is_waiting), ..found }
    }

    /// gevent swaps the main thread's stack between greenlets, so its loop leaves no frame there.
    fn hung_threads(&self, search: &hung::Search) -> hung::Found {
        let has_gevent = || search.modules.iter().any(|module| module.path.contains("/gevent/"));
        let main = || (search.has_port || has_gevent()).then(|| search.main_thread());
        search.by_stack().or_else(main).unwrap_or_default()
    }
}

/// The registers of a thread that runs are not known, so its stack cannot be unwound. But a loop
/// that runs has left a return address there, and the functions that it called have saved its
/// address just below.
fn running_uvloop(modules: &Modules, memory: &dyn Memory, stack: &Range<u64>) -> Option<UvLoop> {
    const SAVED_WORDS: usize = 32;
    let run = uvloop_run(modules)?;
    let words = memory.words(stack.start & !7, (stack.end - stack.start) as usize)?;
    let returns = words.iter().rposition(|word| run.contains(word))?;
    let near = words.iter().skip(returns.saturating_sub(SAVED_WORDS)).take(2 * SAVED_WORDS);
    near.copied().find_map(|word| loop_at(memory, word))
}
