//! What frames say by their names: which loop runs, which callback, and what only passes a call on.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::chain::Link;
use super::layout::Layout;
use crate::process::Memory;
use crate::record::Frame;
use crate::runtime::Caller;
use crate::stack::package::is_runtime;

/// Parts of the names of the C functions that pass a call on.
const CALL_GLUE: [&str; 7] =
    ["ectorcall", "_Call", "cfunction_", "_PyEval_", "_TAIL_CALL_", "_call", "_Py_Builtin"];

pub fn is_call_glue(function: &str) -> bool {
    CALL_GLUE.iter().any(|part| function.contains(part))
}

pub fn is_collector(function: &str) -> bool {
    function.starts_with("gc_collect_") || function.starts_with("_PyGC_Collect")
}

fn is_in(frame: &Frame, module: &str) -> bool {
    frame.file.as_deref().is_some_and(|file| file.ends_with(module) && is_runtime(file))
}

pub fn is(frame: &Frame, function: &str, module: &str) -> bool {
    frame.function.as_deref().and_then(|name| name.rsplit('.').next()) == Some(function)
        && frame.file.as_deref().is_some_and(|file| file.ends_with(module))
}

pub fn is_spawn(links: &[Link]) -> bool {
    links.iter().any(|link| is_in(&link.frame, "/subprocess.py"))
}

pub fn runs_asyncio_loop(frame: &Frame) -> bool {
    ["_run_once", "run_forever"].iter().any(|name| is(frame, name, "asyncio/base_events.py"))
}

/// The depth of the outermost frame of asyncio's loop.
pub fn asyncio_loop(links: &[Link]) -> Option<usize> {
    links.iter().rposition(|link| runs_asyncio_loop(&link.frame))
}

/// Tells asyncio's callbacks apart by their `Handle`, the `self` of the method that runs each.
pub fn asyncio_callback(links: &[Link]) -> Option<u64> {
    let run = links.iter().rfind(|link| is(&link.frame, "_run", "asyncio/events.py"))?;
    Some(run.first_local)
}

/// Tells callbacks apart by their outermost frame, which for a task is inside its coroutine.
pub fn fingerprint(outermost: &Link) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((outermost.address, outermost.code))
}

/// Tells one call of a C function from the next by the first variables of the innermost frames.
pub fn fingerprint_of_call(memory: &dyn Memory, layout: &Layout, links: &[Link]) -> Option<u64> {
    const FRAMES: usize = 4;
    const BYTES: usize = 128;
    let variables = |it: &Link| memory.bytes(it.address.checked_add(layout.locals)?, BYTES);
    let all: Vec<_> = links.iter().take(FRAMES).map(variables).collect::<Option<_>>()?;
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(all))
}

/// Who asked for the wait that these frames are in.
pub fn caller(links: &[Link]) -> Caller {
    let caller = links.iter().find(|link| !is_in(&link.frame, "/selectors.py"));
    let is_standard = caller.is_none_or(|link| link.frame.file.as_deref().is_some_and(is_runtime));
    if is_standard { Caller::StandardLibrary } else { Caller::Program }
}
