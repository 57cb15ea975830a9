//! Tells which phase a function that `uv_run` calls is, by its name or by what it does.

use super::fields;
use crate::record::Phase;
use crate::runtime::code::{Call, Function, Value};

const POLLOUT: u64 = 4;

pub fn by_name(name: &str) -> Option<Phase> {
    Some(match name {
        "uv__run_timers" => Phase::Timers,
        "uv__run_pending" => Phase::Pending,
        "uv__run_idle" => Phase::Idle,
        "uv__run_prepare" => Phase::Prepare,
        "uv__io_poll" => Phase::Poll,
        "uv__run_check" => Phase::Check,
        "uv__run_closing_handles" => Phase::Closing,
        _ => return None,
    })
}

/// A phase runs the callbacks of one list in the loop, and touches no other phase's list. The
/// functions that work out the poll timeout look at the same lists, but run no callbacks.
pub fn by_behaviour(function: &Function, growth: u64) -> Option<Phase> {
    let touched = function.argument_fields();
    let runs_callbacks = function.calls().any(|call| call.is_callback);
    let runs_pending_watchers = function.calls().any(|call| runs_pending_watcher(&call));
    let polls = touched.contains(&fields::BACKEND_FD) && function.calls().next().is_some();
    let lists = [
        (fields::TIMER_HEAP + growth, Phase::Timers, runs_callbacks),
        (fields::PENDING_QUEUE, Phase::Pending, runs_pending_watchers),
        (fields::IDLE_HANDLES + growth, Phase::Idle, runs_callbacks),
        (fields::PREPARE_HANDLES + growth, Phase::Prepare, runs_callbacks),
        (fields::WATCHER_QUEUE, Phase::Poll, polls),
        (fields::CHECK_HANDLES + growth, Phase::Check, runs_callbacks),
    ];
    let mut own = lists.into_iter().filter(|(list, ..)| touched.contains(list));
    match (own.next(), own.next()) {
        (Some((_, phase, true)), None) => Some(phase),
        _ => None,
    }
}

pub fn passes_loop(call: &Call) -> bool {
    call.arguments[0] == Value::Argument(0)
}

/// Of the form `f(loop, watcher, POLLOUT)`, as only the pending phase makes.
pub fn runs_pending_watcher(call: &Call) -> bool {
    passes_loop(call) && call.arguments[2] == Value::Constant(POLLOUT)
}
