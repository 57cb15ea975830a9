//! Tells the daemon of processes that may have come into its selection: those that fork, exec, are
//! renamed or change their cgroup. It sends a pid and keeps nothing.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::RawTracePointContext;

use crate::kernel::{local_id, read};
use crate::maps::{self, config, count};
use crate::report::NO_WAKEUP;

#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// For the tracepoints whose first argument is the task.
#[raw_tracepoint]
fn notice_task(ctx: RawTracePointContext) -> u32 {
    notice(ctx.arg(0));
    0
}

#[raw_tracepoint]
fn notice_move(ctx: RawTracePointContext) -> u32 {
    notice(ctx.arg(2));
    0
}

/// For a task outside the agent's PID namespace the number means nothing. It is only a hint.
#[inline(always)]
fn notice(task: u64) -> Option<()> {
    if read::<u32>(task, config!(offsets.task_pid)) != read::<u32>(task, config!(offsets.task_tgid))
    {
        return None;
    }
    let shared = maps::shared()?;
    let pid = local_id(task, shared.namespace_level);
    if pid != 0 && NOTICES.output::<u32>(pid, NO_WAKEUP).is_err() {
        count(&mut shared.lost_notices);
    }
    Some(())
}
