//! Lists asyncio's tasks: until 3.13 from a weak set in its module, and later from a list in each thread.

use super::super::chain::{self, RawFrame};
use super::super::heap::Heap;
use super::tasks::TASK;
use crate::stack::blocks::Blocks;
use crate::stack::survey::{List, Survey};

const WEAK_TARGET: u64 = 16;
const MOST_SLOTS: u64 = 1 << 19;
/// A frame has its globals, a thread's state its list, and a task its link, within so many bytes.
const FRAME_BYTES: u64 = 64;
const STATE_BYTES: u64 = 1280;
const TASK_BYTES: u64 = 256;

/// `None` if they cannot be found. `frames` are those of the threads.
pub fn list(survey: &Survey, heap: &Heap, frames: &[RawFrame]) -> Option<Vec<u64>> {
    if heap.layout.minor >= 14 {
        return Some(chain::threads(heap).flat_map(|it| of_thread(survey, heap, it)).collect());
    }
    let set = frames.iter().find_map(|frame| weak_set(heap, frame))?;
    let references = heap.members(heap.attribute(set, &["data"])?, MOST_SLOTS)?;
    Some(
        references
            .into_iter()
            .filter_map(|it| survey.live.word(it.checked_add(WEAK_TARGET)?))
            .collect(),
    )
}

/// Through the globals of a module that has imported asyncio, or is part of it.
fn weak_set(heap: &Heap, frame: &RawFrame) -> Option<u64> {
    let mut words = (0..FRAME_BYTES).step_by(8).filter_map(|at| heap.pointer(frame.address, at));
    words.find_map(|globals| {
        let imported = || heap.attribute(heap.entry(globals, "asyncio")?, &["tasks"]);
        let module =
            heap.entry(globals, "tasks").filter(|&it| heap.is(it, "module")).or_else(imported)?;
        ["_scheduled_tasks", "_all_tasks"].iter().find_map(|name| heap.attribute(module, &[name]))
    })
}

fn of_thread(survey: &Survey, heap: &Heap, state: u64) -> Vec<u64> {
    let list = (0..STATE_BYTES).step_by(8).find_map(|at| {
        let head = state.checked_add(at)?;
        let first =
            heap.pointer(head, 0).filter(|&it| it != head && heap.word(it, 8) == Some(head))?;
        Some((
            head,
            (0..TASK_BYTES).step_by(8).find(|&back| heap.is(first.wrapping_sub(back), TASK))?,
        ))
    });
    let Some((head, link_offset)) = list else { return Vec::new() };
    let (memory, mut tasks) = (&Blocks::of_objects(survey.live), Vec::new());
    survey.follow_links((List::Tasks, memory), head, |link| {
        tasks.push(link.wrapping_sub(link_offset));
    });
    tasks
}
