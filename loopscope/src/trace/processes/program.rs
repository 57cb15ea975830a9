//! Keeps what is known of a process's program in step with what its reader finds.

use std::sync::Arc;

use super::target::Target;
use crate::process::identity::describe;
use crate::reader::{Libuv, Look};
use crate::record::LimitKind;
use crate::runtime::LoopSign;
use crate::trace::tracer::Context;

/// For an exec.
pub fn forget(target: &mut Target, now: u64) {
    (target.program, target.ruled_since) = (None, None);
    // What was lost stays lost, and a process that could not be held is never looked at.
    target.status.keep_limits(|kind| match kind {
        LimitKind::Unreadable => target.handle.is_none(),
        LimitKind::NoPool => target.uprobes.libuv().is_some(),
        kind => matches!(kind, LimitKind::ThreadsUntraced | LimitKind::StallsMissed),
    });
    target.looks.note_exec(now);
}

/// Takes a look, or `None` if that was not answered. If the process's uprobes have to be replaced,
/// gives the libuv for the next.
pub fn learn(cx: &Context, target: &mut Target, look: Option<Look>) -> Option<Option<Arc<Libuv>>> {
    let is_first = target.program.is_none() && look.as_ref().is_some_and(|it| it.program.is_ok());
    if is_first || target.status.name.is_empty() {
        let name = look.as_ref().map(|look| look.name.clone());
        target.status.name = name.unwrap_or_else(|| describe::by_procfs(target.pid));
    }
    let Look { program, has_shadow_stack, is_alive, .. } = look?;
    // Uprobes last through an exec, and through the start of the C library.
    let must_detach = has_shadow_stack && target.uprobes.has_phases();
    let program = match program {
        Ok(program) if is_alive || target.status.is_announced() => target.program.insert(program),
        unread => {
            unread.err().filter(|_| is_alive).inspect(|error| target.status.note_unreadable(error));
            return must_detach.then_some(None);
        }
    };
    if target.looks.is_new() {
        target.status.keep_limits(|kind| kind != LimitKind::Unreadable);
    }
    for hazard in cx.backend.hazards() {
        target.status.limit(LimitKind::KernelHazard, hazard.sentence());
    }
    let libuv = program.libuv.clone();
    if libuv.is_some() && program.facts.is_complete {
        target.looks.stop();
    }
    let file = |libuv: Option<&Arc<Libuv>>| libuv.map(|libuv| Arc::as_ptr(&libuv.elf));
    let is_other = file(libuv.as_ref()) != file(target.uprobes.libuv())
        && (libuv.is_some() || target.looks.are_over());
    (must_detach || (is_alive && is_other)).then_some(libuv)
}

/// After a look, or once its libuv `has_uprobes`.
pub fn note_change(cx: &mut Context, target: &mut Target, has_uprobes: bool) {
    let now = cx.now();
    // Its loop may have been set up and entered between the look and the uprobes.
    if has_uprobes
        && target.facts().is_some_and(|it| it.loop_sign == LoopSign::Marked && it.main_fd.is_none())
    {
        target.look(now);
    }
    if target.uprobes.has_phases() && target.looks.due().is_none() && target.program.is_some() {
        target.ruled_since.get_or_insert(now);
    }
    cx.levels.mark_stale();
    cx.schedule.note_change(now);
}
