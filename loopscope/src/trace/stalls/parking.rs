//! A pool's thread may wait for sockets in one task, and then on a lock for the next task. To the
//! probes that is a `poll` loop behind a lock. These signs tell the two apart.

use loopscope_common::account::{Head, Off};

use super::Scope;
use crate::record::{Cause, Frame, Language, LimitKind, Model, Stall};
use crate::stack::package::is_runtime;

/// A task seldom waits this often in a row.
const WAITS_OF_A_LOOP: u64 = 8;
/// Words in the names of the functions that take a lock, and how many frames may lie above one.
const LOCKING: [&str; 4] = ["mutex", "rwlock", "lll_lock", "monitorenter"];
const LOCKING_DEPTH: usize = 4;
const PARKED: &str = "A thread slept on a condition between its calls of poll or select, as a \
                      pool's thread does between tasks; that time is not counted as a stall.";

#[derive(Default)]
pub struct Parking {
    /// How often the loop had waited when its thread was last found parked.
    at_wait: u64,
}

impl Parking {
    /// Whether the thread sleeps below the function that has waited again and again. A thread that
    /// waits for a task has returned from there.
    pub fn is_in_callback(&self, scope: &mut Scope, head: &Head) -> bool {
        let tid = scope.holder(head);
        may_park(scope)
            && head.stretch.off == Off::Lock
            && head.totals.waits >= self.at_wait + WAITS_OF_A_LOOP
            && scope.cx.readers.kernel.task(tid).is_some_and(|it| it.registers.sp < head.site.sp)
    }

    /// If the stall that began then is only a wait for work, ends the loop as of then and says so.
    pub fn park_if_idle(&mut self, scope: &mut Scope, stall: &Stall, began: u64) -> bool {
        if !may_park(scope) || !seems_parked(stall) {
            return false;
        }
        let head = scope.cx.backend.loops().head(scope.slot);
        if head.stretch.began == began {
            scope.end_loop(&head);
        }
        self.at_wait = head.totals.waits;
        scope.target.state_limit(scope.cx, LimitKind::ParkedThread, PARKED, began);
        true
    }
}

fn may_park(scope: &Scope) -> bool {
    let model = scope.row.shown().map(|shown| shown.model);
    scope.tid != scope.target.pid.main_thread()
        && matches!(model, Some(Model::Select | Model::Poll))
}

/// Whether it waited for another thread, and not to take a lock.
fn seems_parked(stall: &Stall) -> bool {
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
