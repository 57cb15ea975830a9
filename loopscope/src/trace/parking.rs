//! A pool's thread may wait for sockets in one task, and then on a lock for the next task. To the
//! probes that is a `poll` loop behind a lock. These signs tell the two apart.

use loopscope_common::account::{Head, Off};

use super::sampling::holder;
use super::tracer::Tracer;
use super::watch::Watch;
use crate::probe::Probes;
use crate::record::{Cause, Frame, Language, LimitKind, Model, Stall};
use crate::stack::package::is_runtime;

/// A task seldom waits this often in a row.
const WAITS_OF_A_LOOP: u64 = 8;
/// Words in the names of the functions that take a lock, and how many frames may lie above one.
const LOCKING: [&str; 4] = ["mutex", "rwlock", "lll_lock", "monitorenter"];
const LOCKING_DEPTH: usize = 4;
const PARKED: &str = "A thread slept on a condition between its calls of poll or select, as a \
                      pool's thread does between tasks; that time is not counted as a stall.";

pub fn may_park(watch: &Watch) -> bool {
    let model = watch.row.shown.as_ref().map(|shown| shown.model);
    watch.tid != watch.pid.main_thread() && matches!(model, Some(Model::Select | Model::Poll))
}

/// Whether the thread sleeps below the function that has waited again and again. A thread that
/// waits for a task has returned from there.
pub fn is_in_callback(probes: &Probes, watch: &Watch, head: &Head) -> bool {
    may_park(watch)
        && head.stretch.off == Off::Lock
        && head.totals.waits >= watch.parked_at_wait + WAITS_OF_A_LOOP
        && probes.task(holder(probes, head)).is_some_and(|it| it.registers.sp < head.site.sp)
}

/// Whether it waited for another thread, and not to take a lock.
pub fn seems_parked(stall: &Stall) -> bool {
    let stack = stall.stack.as_deref().unwrap_or_default();
    let takes_lock = |frame: &Frame| {
        let name = frame.function.as_deref().unwrap_or_default().to_lowercase();
        LOCKING.iter().any(|word| name.contains(word))
    };
    // A Python lock is a semaphore too, but a wait for work has the standard library's frames.
    let script = stack.iter().find(|frame| frame.language == Language::Python);
    let is_simple_queue = |frame: &Frame| {
        [&frame.function, &frame.module].into_iter().flatten().any(|it| it.starts_with("_queue"))
    };
    let call = stall.detail.as_ref().and_then(|detail| detail.syscall.as_deref());
    stall.cause == Some(Cause::Lock)
        && call.is_none_or(|call| call.starts_with("futex"))
        && !stack.iter().take(LOCKING_DEPTH).any(takes_lock)
        && (script.and_then(|frame| frame.file.as_deref()).is_none_or(is_runtime)
            || stack.iter().any(is_simple_queue))
}

impl Tracer {
    /// Ends the loop as of the stretch that began at `began`, and says so.
    pub fn park(&mut self, slot: u32, began: u64) -> Option<()> {
        let head = self.probes.head(slot);
        if head.stretch.began == began {
            self.void(&head);
        }
        let watch = self.watches.get_mut(&slot)?;
        watch.parked_at_wait = head.totals.waits;
        let target = self.targets.get_mut(&watch.pid)?;
        target.limit(LimitKind::ParkedThread, PARKED);
        target.announce(&mut self.journal, began);
        Some(())
    }
}
