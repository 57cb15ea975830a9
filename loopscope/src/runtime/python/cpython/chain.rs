//! Finds a thread's state by its C stack, and follows its chain of frames.
//!
//! Every call of the interpreter leaves a mark on the C stack that the thread state leads to. That
//! tells threads apart whoever holds the GIL, and whatever their ids are in their PID namespace.

use std::iter::successors;
use std::ops::Range;

use super::heap::Heap;
use super::layout::{Calls, IS_ENTRY, Layout};
use crate::record::Frame;

const MAX_INTERPRETERS: usize = 64;
const MAX_THREADS: usize = 4096;
const MAX_DEPTH: usize = 2048;
const OWNED_BY_GENERATOR: u8 = 1;
/// This owner and those above it mark a frame without code.
const FIRST_SHIM_OWNER: u8 = 3;
const EXECUTING: u8 = 0;
/// From 3.14, a frame's references have flags in their lowest bits.
pub const TAG_BITS: u64 = 3;

pub struct Link {
    pub frame: Frame,
    pub address: u64,
    pub code: u64,
    pub first_local: u64,
    /// It is the outermost frame of one call of the interpreter.
    pub is_entry: bool,
}

/// The state of the thread whose C stack includes `stack`. `likely` is tried first.
pub fn thread_on(heap: &Heap, stack: &Range<u64>, likely: &[u64]) -> Option<u64> {
    let layout = heap.layout;
    let first = heap.word(heap.roots.runtime, layout.first_interpreter);
    let interpreters = list(heap, first, layout.next_interpreter);
    let threads = interpreters.take(MAX_INTERPRETERS).flat_map(|interpreter| {
        list(heap, heap.word(interpreter, layout.first_thread), layout.next_thread)
    });
    let mut all = likely.iter().copied().chain(threads.take(MAX_THREADS));
    all.find(|&thread| marks(heap, thread).any(|mark| stack.contains(&mark)))
}

/// Addresses that a thread's state leads to, among them one on its C stack for each call of the
/// interpreter.
pub fn marks<'a>(heap: &'a Heap, thread: u64) -> impl Iterator<Item = u64> + 'a {
    let marks = match heap.layout.cframes() {
        Some((first, next)) => list(heap, heap.word(thread, first), next),
        None => list(heap, innermost(heap, thread), heap.layout.previous),
    };
    marks.take(MAX_DEPTH)
}

/// Whether a frame with this owner has no code, and only marks a call of the interpreter.
pub fn is_shim(layout: &Layout, owner: u8) -> bool {
    layout.calls == Calls::Shimmed && owner >= FIRST_SHIM_OWNER
}

/// From 3.13 one of these, which has no source, checks what `__init__` returns.
pub fn is_trampoline(frame: &Frame) -> bool {
    frame.file.as_deref() == Some("__init__")
}

fn list<'a>(heap: &'a Heap, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> + 'a {
    successors(first, move |&item| heap.word(item, next)).take_while(|&item| item != 0)
}

fn innermost(heap: &Heap, thread: u64) -> Option<u64> {
    let found = heap.word(thread, heap.layout.frame)?;
    heap.layout.frame_in_cframe.map_or(Some(found), |offset| heap.word(found, offset))
}

/// A thread's frames, innermost first. `None` unless all pass the checks, down to the thread's first.
pub fn frames_of(heap: &Heap, thread: u64) -> Option<Vec<Link>> {
    let layout = heap.layout;
    // The links come first and the names after, as it is the links that change quickly.
    let mut found = Vec::new();
    let mut address = innermost(heap, thread)?;
    while address != 0 && found.len() < MAX_DEPTH {
        let fields = [layout.code, layout.instruction, layout.locals, layout.previous];
        let [code, instruction, first_local, previous] = fields.map(|at| heap.word(address, at));
        let owner = heap.byte(address, layout.owner)?;
        found.push((address, code? & !TAG_BITS, instruction?, first_local?, owner));
        address = previous?;
    }
    // A frame that has returned or yielded meanwhile is cut off from its caller.
    let &(.., last_owner) = found.last().filter(|_| address == 0)?;
    let is_rooted = match layout.calls {
        Calls::Each => last_owner == EXECUTING,
        Calls::Flagged => last_owner != OWNED_BY_GENERATOR,
        Calls::Shimmed => last_owner >= FIRST_SHIM_OWNER,
    };
    if !is_rooted {
        return None;
    }

    let mut links = Vec::<Link>::new();
    for (address, code, instruction, first_local, owner) in found {
        let is_entry = match layout.calls {
            Calls::Each => true,
            Calls::Flagged => heap.byte(address, IS_ENTRY)? != 0,
            Calls::Shimmed if !is_shim(layout, owner) => false,
            Calls::Shimmed => {
                if let Some(link) = links.last_mut() {
                    link.is_entry = true;
                }
                continue;
            }
        };
        let frame = heap.frame(code, instruction)?;
        if !is_trampoline(&frame) {
            links.push(Link { frame, address, code, first_local, is_entry });
        }
    }
    Some(links)
}
