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
pub const OWNED_BY_GENERATOR: u8 = 1;
/// This owner and those above it mark a frame without code.
const FIRST_SHIM_OWNER: u8 = 3;
const EXECUTING: u8 = 0;
/// From 3.14, a frame's references have flags in their lowest bits.
pub const TAG_BITS: u64 = 3;

/// A frame before it is named.
#[derive(Clone, Copy, PartialEq)]
pub struct RawFrame {
    pub address: u64,
    pub code: u64,
    pub instruction: u64,
    pub previous: u64,
    pub owner: u8,
}

impl RawFrame {
    /// `word` gives the word at an offset in it.
    pub fn of(layout: &Layout, address: u64, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let mask = if layout.calls == Calls::Each { u32::MAX.into() } else { u64::MAX };
        Some(Self {
            address,
            code: word(layout.code)? & !TAG_BITS,
            instruction: word(layout.instruction)? & mask,
            previous: word(layout.previous)?,
            owner: word(layout.owner)? as u8,
        })
    }

    pub fn at(heap: &Heap, address: u64) -> Option<Self> {
        Self::of(heap.layout, address, |offset| heap.word(address, offset))
    }

    /// Whether it is the outermost of one call of the interpreter.
    pub fn ends_call(&self, heap: &Heap) -> Option<bool> {
        match heap.layout.calls {
            Calls::Each => Some(true),
            Calls::Flagged => Some(heap.byte(self.address, IS_ENTRY)? != 0),
            Calls::Shimmed => Some(is_shim(heap.layout, self.owner)),
        }
    }
}

pub struct Link {
    pub frame: Frame,
    pub address: u64,
    pub code: u64,
    pub first_local: u64,
    /// It is the outermost frame of one call of the interpreter.
    pub is_entry: bool,
}

/// The states of all threads, the newest first.
pub fn threads<'a>(heap: &'a Heap) -> impl Iterator<Item = u64> + 'a {
    let layout = heap.layout;
    let first = heap.word(heap.roots.runtime, layout.first_interpreter);
    let interpreters = list(heap, first, layout.next_interpreter);
    let threads = interpreters.take(MAX_INTERPRETERS).flat_map(move |interpreter| {
        list(heap, heap.word(interpreter, layout.first_thread), layout.next_thread)
    });
    threads.take(MAX_THREADS)
}

/// The state of the thread whose C stack includes `stack`. `likely` is tried first.
pub fn thread_on(heap: &Heap, stack: &Range<u64>, likely: &[u64]) -> Option<u64> {
    let mut all = likely.iter().copied().chain(threads(heap));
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

pub fn innermost(heap: &Heap, thread: u64) -> Option<u64> {
    let found = heap.word(thread, heap.layout.frame)?;
    heap.layout.frame_in_cframe.map_or(Some(found), |offset| heap.word(found, offset))
}

/// A thread's frames, innermost first. `None` unless they go down to the thread's first.
pub fn raw_frames_of(heap: &Heap, thread: u64) -> Option<Vec<RawFrame>> {
    let (mut found, mut address) = (Vec::new(), innermost(heap, thread)?);
    while address != 0 && found.len() < MAX_DEPTH {
        let frame = RawFrame::at(heap, address)?;
        address = frame.previous;
        found.push(frame);
    }
    // A frame that has returned or yielded meanwhile is cut off from its caller.
    let last_owner = found.last().filter(|_| address == 0)?.owner;
    let is_rooted = match heap.layout.calls {
        Calls::Each => last_owner == EXECUTING,
        Calls::Flagged => last_owner != OWNED_BY_GENERATOR,
        Calls::Shimmed => last_owner >= FIRST_SHIM_OWNER,
    };
    is_rooted.then_some(found)
}

/// The same with their names. `None` unless all pass the checks.
pub fn frames_of(heap: &Heap, thread: u64) -> Option<Vec<Link>> {
    // The links come first and the names after, as it is the links that change quickly.
    let found = raw_frames_of(heap, thread)?;
    let first_locals = found.iter().map(|it| heap.word(it.address, heap.layout.locals));
    let first_locals: Vec<_> = first_locals.collect::<Option<_>>()?;
    let mut links = Vec::<Link>::new();
    for (raw, first_local) in found.into_iter().zip(first_locals) {
        if is_shim(heap.layout, raw.owner) {
            if let Some(link) = links.last_mut() {
                link.is_entry = true;
            }
            continue;
        }
        let (frame, is_entry) = (heap.frame(raw.code, raw.instruction)?, raw.ends_call(heap)?);
        if !is_trampoline(&frame) {
            links.push(Link { frame, address: raw.address, code: raw.code, first_local, is_entry });
        }
    }
    Some(links)
}
