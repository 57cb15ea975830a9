//! Finds the asyncio task that is running, and the coroutines of the tasks that wait for it.
//!
//! ```text
//! C stack → task → its callbacks ─┬→ the `task_wakeup` of a task that awaits it
//!                                 └→ a closure or a group: a future of `gather` or `wait`, a parent task
//! ```

use super::super::chain::{self, RawFrame};
use super::super::heap::Heap;
use super::super::layout::Calls;
use super::super::objects::SECOND_FIELD;

/// A task is a future too.
const FUTURE: &str = "_asyncio.Future";
pub const TASK: &str = "_asyncio.Task";
const FIRST_CALLBACK: u64 = 24;
const OTHER_CALLBACKS: u64 = 40;
/// The field for a task's coroutine lies among these of its words.
const TASK_WORDS: std::ops::Range<u64> = 11..24;
const FUNCTION_CLOSURE: u64 = 72;
/// In a frame: where its values begin in 3.10, how many it has until 3.13, and from 3.14 where they end.
const FRAME_VALUES: u64 = 64;
/// In a frame of 3.10.
const FRAME_DEPTH: u64 = 80;
const FRAME_GENERATOR: u64 = 88;
/// The step of a task lies within so much of the C stack above the interpreter's call.
const STEP_BYTES: usize = 1536;
/// Where asyncio's groups and those of AnyIO keep the task that they are part of.
const PARENTS: [&[&str]; 2] = [&["_parent_task"], &["cancel_scope", "_host_task"]];

const MOST_LEADS: u64 = 8;
const MOST_FUTURES: usize = 32;
const DEEPEST: usize = 256;

/// Where a coroutine has its frame. In 3.10 it has a pointer to it.
fn frame_offset(heap: &Heap) -> u64 {
    match heap.layout.calls {
        Calls::Each => 16,
        Calls::Flagged => 80,
        Calls::Shimmed => 72,
    }
}

fn frame_of(heap: &Heap, coroutine: u64) -> Option<u64> {
    heap.is(coroutine, "coroutine").then_some(())?;
    match heap.layout.calls {
        Calls::Each => heap.pointer(coroutine, frame_offset(heap)),
        _ => coroutine.checked_add(frame_offset(heap)),
    }
}

fn coroutine_of(heap: &Heap, task: u64) -> Option<u64> {
    TASK_WORDS
        .filter_map(|index| heap.pointer(task, 8 * index))
        .find(|&it| heap.is(it, "coroutine"))
}

/// The depth of the outermost frame that belongs to a coroutine, and that coroutine.
pub fn outermost_coroutine(heap: &Heap, frames: &[RawFrame]) -> Option<(usize, u64)> {
    let owner = |frame: &RawFrame| match heap.layout.calls {
        Calls::Each => heap.pointer(frame.address, FRAME_GENERATOR),
        _ => frame
            .address
            .checked_sub(frame_offset(heap))
            .filter(|_| frame.owner == chain::OWNED_BY_GENERATOR),
    };
    frames.iter().enumerate().rev().find_map(|(depth, it)| Some((depth, owner(it)?)))
}

/// The task of that coroutine. `marks` has an address on the C stack for each call of the interpreter.
pub fn running(heap: &Heap, frames: &[RawFrame], marks: &[u64]) -> Option<u64> {
    let (depth, coroutine) = outermost_coroutine(heap, frames)?;
    let calls_inside = frames[..depth].iter().filter(|it| it.ends_call(heap) == Some(true)).count();
    let mut words = heap.memory.words(*marks.get(calls_inside)?, STEP_BYTES)?;
    words.retain(|word| word % 8 == 0 && *word > u16::MAX.into());
    words.into_iter().find(|&it| heap.is(it, TASK) && coroutine_of(heap, it) == Some(coroutine))
}

/// The futures and tasks that a future's callbacks will wake.
fn waiters_of(heap: &Heap, future: u64) -> Vec<u64> {
    let others = heap.pointer(future, OTHER_CALLBACKS).map(|it| heap.items(it, MOST_LEADS));
    let others = others.into_iter().flatten().flat_map(|pair| heap.items(pair, 1));
    let held_by = |callback| {
        let field = |offset| Vec::from_iter(heap.pointer(callback, offset));
        let items =
            |offset| field(offset).into_iter().flat_map(|it| heap.items(it, MOST_LEADS)).collect();
        match ["function", "functools.partial", "method", "builtin_function_or_method"]
            .map(|it| heap.is(callback, it))
        {
            [true, ..] => items(FUNCTION_CLOSURE),
            [_, true, ..] => items(SECOND_FIELD),
            [_, _, true, _] | [.., true] => field(SECOND_FIELD),
            _ => Vec::new(),
        }
    };
    let waiter = |held| match heap.is(held, FUTURE) {
        true => Some(held),
        false => PARENTS.iter().find_map(|path| heap.attribute(held, path)),
    };
    let held = heap.pointer(future, FIRST_CALLBACK).into_iter().chain(others).flat_map(held_by);
    let mut waiters: Vec<_> = held.filter_map(|it| waiter(heap.unwrapped(it)?)).collect();
    waiters.retain(|&it| it != future && heap.is(it, FUTURE));
    waiters.sort_unstable();
    waiters.dedup();
    waiters
}

/// The frames of the tasks that wait for one, innermost first. They end where several tasks wait.
pub fn awaiting(heap: &Heap, task: u64) -> Vec<RawFrame> {
    let (mut frames, mut seen) = (Vec::new(), vec![task]);
    while seen.len() < MOST_FUTURES {
        let mut waiters = waiters_of(heap, seen[seen.len() - 1]);
        waiters.retain(|it| !seen.contains(it));
        // A combinator may also hold the task that awaits its future.
        if waiters.iter().any(|&it| !heap.is(it, TASK)) {
            waiters.retain(|&it| !heap.is(it, TASK));
        }
        let [waiter] = waiters[..] else { break };
        seen.push(waiter);
        frames.extend(frames_of(heap, waiter));
    }
    frames
}

/// Those of a task, down to what it awaits, innermost first. Any other value has none.
pub fn frames_of(heap: &Heap, task: u64) -> Vec<RawFrame> {
    let coroutine = heap.is(task, TASK).then(|| coroutine_of(heap, task)).flatten();
    let outermost = coroutine.and_then(|it| frame_of(heap, it));
    let inward = std::iter::successors(outermost, |&it| awaited_by(heap, it));
    let mut frames: Vec<_> = inward.take(DEEPEST).map_while(|it| RawFrame::at(heap, it)).collect();
    frames.reverse();
    frames
}

/// Whether a future has yet to end. Its state follows its last pointer.
pub fn is_pending(heap: &Heap, future: u64) -> bool {
    let state = match heap.layout.minor {
        ..=12 => 88,
        13 => 96,
        _ => 104,
    };
    heap.byte(future, state) == Some(0)
}

/// A suspended frame has what it awaits on top of its values, or just under that.
fn awaited_by(heap: &Heap, frame: u64) -> Option<u64> {
    let slots = |offset| Some(8 * u64::from(heap.memory.u32(frame.checked_add(offset)?)?));
    let end = match heap.layout.minor {
        10 => heap.word(frame, FRAME_VALUES)?.checked_add(slots(FRAME_DEPTH)?)?,
        11..=13 => frame.checked_add(heap.layout.locals + slots(FRAME_VALUES)?)?,
        _ => heap.word(frame, FRAME_VALUES)?,
    };
    let mut top = (1..=if heap.layout.minor < 15 { 1 } else { 2 })
        .filter_map(|back| heap.pointer(end.checked_sub(8 * back)?, 0));
    top.find_map(|value| frame_of(heap, value))
}
