//! The JavaScript calls on a stack, with their arguments, and the microtask that they are part of.
//!
//! The stack is a capture or the live one. The collector keeps the live one's pointers up to date,
//! so it is the better one for as long as the captured frames are still on it.

use super::super::callback::{ENTRY_LAST_EXIT, ENTRY_MARKERS};
use super::super::frames::{ARGUMENT_COUNT, FUNCTION, MARKER};
use super::super::heap::{Heap, Objects, Tagged};
use super::super::layout::Kind;
use super::promises;
use crate::process::Memory;
use crate::stack::NativeFrame;
use crate::stack::interpreter::Thread;

/// Above the frame pointer: the receiver, and then the other arguments.
const ARGUMENTS: u64 = 16;
const MOST_ARGUMENTS: u64 = 8;
const DEEPEST: usize = 8192;
/// Of a deeper stack, this many calls at each end are searched.
const ENDS: usize = 96;
const MOST_JOB_WORDS: usize = 32;
const MOST_QUEUED: u64 = 64;

#[derive(Clone, Copy)]
struct Call {
    sp: u64,
    fp: u64,
    /// The context of a function's frame, or the number that marks another kind.
    marker: Tagged,
}

impl Call {
    fn is_entry(&self) -> bool {
        ENTRY_MARKERS.contains(&self.marker.0)
    }
}

pub struct Calls<'a> {
    objects: Objects<'a>,
    stack: &'a dyn Memory,
    /// Innermost first.
    calls: Vec<Call>,
}

/// The captured frames that generated code has built, innermost first.
fn built_frames<'a>(thread: &'a Thread) -> impl DoubleEndedIterator<Item = NativeFrame> + 'a {
    let is_built = |at: &NativeFrame| {
        at.fp.checked_sub(MARKER).is_some_and(|marker| marker >= at.sp)
            && thread.capture.get(at.fp - MARKER, 16).is_some()
    };
    thread.frames.iter().filter(|it| it.is_generated).map(|it| it.at).filter(is_built)
}

/// The SharedFunctionInfo of a function's frame.
fn shared_in(heap: &Heap, stack: &dyn Memory, fp: u64) -> Option<Tagged> {
    let function = heap.moved(Tagged(stack.word(fp.checked_sub(FUNCTION)?)?));
    heap.field(function, heap.layout.function_shared)
}

/// The first of those in a `MicrotaskQueue`, if there is one at this address and it has any.
fn microtasks_in(heap: &Heap, queue: u64) -> Option<Vec<Tagged>> {
    let [_vtable, size, capacity, start, ring] = *heap.memory.words(queue, 40)?.as_array()?;
    let is_ring = capacity.is_power_of_two() && capacity < 1 << 32 && start < capacity;
    (is_ring && (1..=capacity).contains(&size)).then_some(())?;
    let task = |index| heap.memory.word(ring.checked_add(8 * ((start + index) % capacity))?);
    (0..size.min(MOST_QUEUED)).map(|index| Some(heap.moved(Tagged(task(index)?)))).collect()
}

impl<'a> Calls<'a> {
    pub fn captured(objects: Objects<'a>, thread: &'a Thread) -> Self {
        Self::from(objects, thread.capture, built_frames(thread).next())
    }

    /// The calls of the capture that have not returned since.
    pub fn remaining(objects: Objects<'a>, thread: &Thread, live: &'a dyn Memory) -> Self {
        let (heap, capture) = (objects.heap, thread.capture);
        let remains = |&NativeFrame { fp, .. }: &NativeFrame| {
            let [then, now] = [capture, live].map(|stack| stack.word(fp - MARKER).map(Tagged));
            let saved = capture.saved_frame(fp).map(|it| Tagged(it.shared));
            capture.word(fp) == live.word(fp)
                && match then.is_some_and(Tagged::is_object) {
                    true => {
                        saved.or_else(|| shared_in(heap, capture, fp)) == shared_in(heap, live, fp)
                    }
                    false => then == now,
                }
        };
        Self::from(objects, live, built_frames(thread).rev().take_while(remains).last())
    }

    /// Follows frame pointers outward, and steps over the native code that called into JavaScript.
    fn from(objects: Objects<'a>, stack: &'a dyn Memory, innermost: Option<NativeFrame>) -> Self {
        let call_at = |sp, fp: u64| {
            Some(Call { sp, fp, marker: Tagged(stack.word(fp.checked_sub(MARKER)?)?) })
        };
        let caller = |call: &Call| {
            let link =
                if call.is_entry() { call.fp.checked_sub(ENTRY_LAST_EXIT)? } else { call.fp };
            call_at(call.fp.checked_add(ARGUMENTS)?, stack.word(link).filter(|&fp| fp > call.fp)?)
        };
        let first = innermost.and_then(|at| call_at(at.sp, at.fp));
        let mut calls: Vec<_> = std::iter::successors(first, caller).take(DEEPEST).collect();
        if calls.len() > 2 * ENDS {
            calls.drain(ENDS..calls.len() - ENDS);
        }
        Self { objects, stack, calls }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether they reach the native code that began them.
    pub fn are_whole(&self) -> bool {
        self.calls.last().is_none_or(Call::is_entry)
    }

    fn of_functions(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.marker.is_object())
    }

    /// With the receivers. Other locals are left out, as they may be left over from earlier work.
    pub fn arguments(&self) -> impl Iterator<Item = Tagged> {
        self.of_functions().flat_map(move |&Call { fp, .. }| {
            let count = fp.checked_sub(ARGUMENT_COUNT).and_then(|at| self.stack.word(at));
            let word = move |index| self.stack.word(fp.checked_add(ARGUMENTS + 8 * index)?);
            let words = (0..count.unwrap_or(0).min(MOST_ARGUMENTS)).map_while(word);
            words.map(move |word| self.objects.heap.moved(Tagged(word)))
        })
    }

    pub fn contexts(&self) -> impl Iterator<Item = Tagged> {
        self.of_functions().map(|call| self.objects.heap.moved(call.marker))
    }

    /// Whether there is still an object at each address that they have.
    pub fn are_intact(&self) -> bool {
        let mut addresses = self.arguments().chain(self.contexts()).filter(|it| it.is_object());
        addresses.all(|it| self.objects.heap.instance_type(it).is_some())
    }

    /// The frames of a promise's job, of its handler and of the queue. An entry frame calls the
    /// builtin that drains the queue, and that one the job. A stripped Node names neither.
    fn job_frames(&self) -> Option<[&Call; 3]> {
        self.calls.windows(4).find_map(|calls| {
            let [handler, job, queue, entry] = calls else { return None };
            let is_builtins = |call: &Call| !call.marker.is_object() && !call.is_entry();
            (entry.is_entry() && is_builtins(queue) && is_builtins(job))
                .then_some([job, handler, queue])
        })
    }

    /// If they are in a promise's job: the calls that are now where those from its handler out were.
    pub fn job_now(&self, live: &'a dyn Memory) -> Option<Self> {
        let [_, &Call { sp, fp, .. }, _] = self.job_frames()?;
        Some(Self::from(self.objects, live, Some(NativeFrame { pc: 0, sp, fp })))
    }

    /// The SharedFunctionInfo of what the job has resumed or called.
    pub fn function_of_job(&self) -> Option<Tagged> {
        let ([_, handler, _], heap) = (self.job_frames()?, self.objects.heap);
        match self.awaited_in(handler) {
            Some(call) => promises::shared_of(self.objects, call),
            None => shared_in(heap, self.stack, handler.fp),
        }
    }

    fn words_of(&self, call: &Call) -> impl Iterator<Item = u64> {
        (call.sp..call.fp).step_by(8).take(MOST_JOB_WORDS).filter_map(|at| self.stack.word(at))
    }

    /// The microtasks that are next in the queue, which the frame that drains it points to.
    pub fn queued(&self) -> Vec<Tagged> {
        let words = self.job_frames().into_iter().flat_map(|[.., queue]| self.words_of(queue));
        let mut addresses = words.filter(|&word| word % 8 == 0 && word > u16::MAX.into());
        addresses.find_map(|it| microtasks_in(self.objects.heap, it)).unwrap_or_default()
    }

    fn awaited_in(&self, handler: &Call) -> Option<Tagged> {
        let (objects, heap) = (self.objects, self.objects.heap);
        let context = heap.expect(heap.moved(handler.marker), Kind::AwaitContext)?;
        objects.builtin_slots(context).first().copied()
    }

    /// The async function that the running job has resumed, or the promise that its result will settle.
    pub fn job(&self) -> Option<Tagged> {
        let ([job, handler, _], objects) = (self.job_frames()?, self.objects);
        self.awaited_in(handler).or_else(|| {
            // The job needs its promise after the call. Its other words may be left over from any job.
            let words = self.words_of(job).map(|word| objects.heap.moved(Tagged(word)));
            let mut pending = words.filter_map(|word| promises::pending(objects, word));
            pending.next().filter(|&first| pending.all(|other| other == first))
        })
    }
}
