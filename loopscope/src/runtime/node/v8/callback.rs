//! Tells one callback of the loop from the next by its stack alone; and likewise a queue's callbacks, and
//! a script's calls into the runtime.
//!
//! The native frames between the loop and its call into JavaScript do not change while that call
//! lasts, and they hold what it is about: a stream, a request, a place in the batch. Timers and
//! immediates share one such call, so there the JavaScript that dispatches them counts too.

use std::hash::{BuildHasher, DefaultHasher, Hasher};

use rustc_hash::FxBuildHasher;

use super::frames::{BYTECODE_OFFSET, MARKER, Step, Walk};
use super::known_functions::{RUN_TICKS, TASK_QUEUES, runs_microtasks};
use crate::process::Memory;
use crate::record::{Language, Queue};
use crate::stack::capture::Capture;
use crate::stack::interpreter::Thread;
use crate::stack::{NativeFrame, package};

pub const ENTRY_MARKERS: [u64; 2] = [2, 4];
/// Below an entry frame's pointer: the JavaScript frame further out, or 0.
pub const ENTRY_LAST_EXIT: u64 = loopscope_common::cpu::V8_ENTRY_LAST_EXIT;
/// Only the frame that holds the poll's events is larger, and the capture seldom has all of it.
const MAX_FRAME_BYTES: u64 = 8192;
/// So much of the stack above the call into JavaScript holds what that is about.
const CALLERS_BYTES: usize = 2048;
/// So much of the stack under a call into the runtime holds the variables of the loops around it.
const CALLING_BYTES: usize = 768;
/// From this V8 on, each `await` of a function is resumed by the same callback.
const REUSES_AWAIT_CLOSURES: u32 = 14;
const QUEUE_VTABLE: &str = "_ZTVN2v88internal14MicrotaskQueueE";
const VTABLE_HEADER: u64 = 16;
/// `MicrotaskQueue::finished_microtask_count_`, and how far up the stack the queue is looked for.
const QUEUE_FINISHED: u64 = 40;
const MOST_WORDS: usize = 64;
const DISPATCHERS: [&str; 3] = ["listOnTimeout", "processTimers", "processImmediate"];

/// The depth of the frame through which the loop has called JavaScript.
pub fn outermost_entry(thread: &Thread) -> Option<usize> {
    thread.frames.iter().position(|frame| {
        let slot = |below| thread.capture.word(frame.at.fp.checked_sub(below)?);
        frame.is_generated
            && frame.at.fp.saturating_sub(ENTRY_LAST_EXIT) >= frame.at.sp
            && slot(MARKER).is_some_and(|marker| ENTRY_MARKERS.contains(&marker))
            && slot(ENTRY_LAST_EXIT) == Some(0)
    })
}

pub fn fingerprint(thread: &Thread, walk: &Walk, native: &[NativeFrame]) -> Option<u64> {
    if walk.has_gap {
        return None;
    }
    let entry = outermost_entry(thread)?;
    let mut hasher = DefaultHasher::new();
    for (depth, pair) in native.windows(2).enumerate().skip(entry + 1) {
        let size = pair[1].sp.checked_sub(pair[0].sp)?;
        if size > MAX_FRAME_BYTES || thread.frames.get(depth)?.function() == Some("uv_run") {
            break;
        }
        hasher.write(thread.capture.get(pair[0].sp, size as usize)?);
    }
    let steps = walk.steps.iter().filter(|step| step.frame.language == Language::Javascript);
    let steps: Vec<_> = steps.collect();
    let is_dispatcher =
        |step: &&Step| DISPATCHERS.iter().any(|name| step.is(name, "node:internal/timers"));
    if let Some(index) = steps.iter().position(is_dispatcher) {
        hasher.write(dispatched(thread, steps[index], &steps[..index])?);
    }
    Some(hasher.finish())
}

/// The frames of scripts stand still while the runtime works for them, and between two calls their
/// variables mostly change.
pub fn of_call(thread: &Thread, walk: &Walk) -> Option<u64> {
    let inner = walk.steps.iter().position(|step| step.frame.language == Language::Javascript);
    let caller = thread.frames.get(walk.steps[inner.filter(|&at| at > 0)?].depth)?;
    Some(FxBuildHasher.hash_one(thread.capture.get(caller.at.sp, CALLING_BYTES)?))
}

/// The frames that run a queue hold the task's callback, which is a new object each time.
pub fn of_task(thread: &Thread, walk: &Walk, queue: Queue, major: u32) -> Option<u64> {
    let frames = thread.frames;
    let words = if queue == Queue::NextTick {
        let runner = walk.steps.iter().find(|step| step.is(RUN_TICKS, TASK_QUEUES))?.depth;
        // The variables of an inlined callback change while it runs.
        let running = walk.steps.iter().find(|step| step.frame.file.is_some())?;
        let is_runtime = running.frame.file.as_deref().is_some_and(package::is_runtime);
        let NativeFrame { sp, fp, .. } = frames.get(runner)?.at;
        (running.depth < runner || is_runtime).then_some(sp..fp)?
    } else {
        // Between the outermost script and the queue's own function there are only V8's builtins.
        let runner = frames.iter().position(|it| it.function().is_some_and(runs_microtasks))?;
        let mut scripts = walk.steps.iter().filter(|it| it.frame.language == Language::Javascript);
        let outermost = scripts.rfind(|step| step.depth < runner).map_or(0, |step| step.depth);
        frames.get(outermost)?.at.fp..frames[runner].at.sp
    };
    let bytes = thread.capture.get(words.start, words.end.checked_sub(words.start)? as usize)?;
    let finished = if queue == Queue::Microtask && major >= REUSES_AWAIT_CLOSURES {
        // The count is read later, so it says something only while these frames are still there.
        (thread.live.bytes(words.start, bytes.len())? == bytes)
            .then(|| finished_microtasks(thread, bytes))?
    } else {
        None
    };
    Some(FxBuildHasher.hash_one((bytes, finished)))
}

/// One of the `words` of the frames that run the queue points to it.
fn finished_microtasks(thread: &Thread, words: &[u8]) -> Option<u64> {
    let table = thread.modules.find_symbol(QUEUE_VTABLE)?.1.checked_add(VTABLE_HEADER)?;
    let mut words =
        words.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).take(MOST_WORDS);
    let is_queue = |&at: &u64| at.is_multiple_of(8) && thread.live.word(at) == Some(table);
    thread.live.word(words.find(is_queue)? + QUEUE_FINISHED)
}

/// The same as `fingerprint` without reading the process, by frame pointers alone. It is one for all the timers or
/// immediates of a pass.
pub fn quick_fingerprint(capture: &Capture) -> Option<u64> {
    let mut fp = capture.saved.fp;
    loop {
        let is_entry = ENTRY_MARKERS.contains(&capture.word(fp.checked_sub(MARKER)?)?);
        let next = capture.word(if is_entry { fp.checked_sub(ENTRY_LAST_EXIT)? } else { fp })?;
        if is_entry && next == 0 {
            return Some(FxBuildHasher.hash_one(capture.get(fp, CALLERS_BYTES)?));
        }
        fp = Some(next).filter(|&next| next > fp)?;
    }
}

/// The words that tell which timer or immediate is running. They are addresses, which change when
/// the collector moves the objects: twice while they are young, and seldom after.
fn dispatched<'a>(thread: &'a Thread, dispatcher: &Step, above: &[&Step]) -> Option<&'a [u8]> {
    let NativeFrame { sp, fp, .. } = thread.frames.get(dispatcher.depth)?.at;
    let called = above.last()?;
    let mut inlined = above.iter().filter(|step| step.depth == dispatcher.depth);
    if called.is_in(TASK_QUEUES) && inlined.all(|step| step.is_in(TASK_QUEUES)) {
        // The queues are drained between two callbacks, and the dispatcher's variables say which.
        let len = fp.checked_sub(BYTECODE_OFFSET)?.checked_sub(sp)?;
        thread.capture.get(sp, len as usize)
    } else if called.depth < dispatcher.depth {
        // The receiver of the call is the Timeout or the Immediate.
        thread.capture.get(sp, 8)
    } else {
        None
    }
}
