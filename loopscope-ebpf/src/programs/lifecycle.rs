//! Threads that start, exec and exit. A new one is traced before it first runs.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{raw_tracepoint, uprobe};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use bytemuck::Zeroable;
use loopscope_common::account::State;
use loopscope_common::edge::Edge;
use loopscope_common::thread::{Life, Rules, Thread};

use super::passes::end_if_fd_closed;
use crate::kernel::{current_task, local_id, now, read, read_user};
use crate::maps::{self, TRACED, config};
use crate::membership::leave;
use crate::report::{Ring, step, wake_agent};

const CLONE_THREAD: u64 = 0x10000;

#[raw_tracepoint]
fn task_newtask(ctx: RawTracePointContext) -> u32 {
    task_created(ctx.arg(0), ctx.arg::<u64>(1) & CLONE_THREAD != 0);
    0
}

#[raw_tracepoint]
fn sched_process_exec(ctx: RawTracePointContext) -> u32 {
    execed(ctx.arg::<u64>(1) as u32);
    0
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> u32 {
    exited();
    0
}

/// On Node's handler for a failed allocation. Its second argument says whether that was in V8's heap:
/// in Node 18 as a truth value, and later in the first byte of a struct.
#[uprobe]
fn out_of_memory(ctx: ProbeContext) -> u32 {
    let details: u64 = ctx.arg(1).unwrap_or(0);
    if let Some(thread) = maps::current() {
        thread.is_out_of_heap = read_user::<u8>(details).unwrap_or(details as u8).into();
    }
    0
}

#[inline(always)]
fn task_created(task: u64, is_thread: bool) -> Option<()> {
    let parent = maps::current()?;
    if !is_thread && config!(children) == 0 {
        return None;
    }
    // A descendant of a task in the agent's PID namespace has a number there too.
    let tid = local_id(task, maps::shared()?.namespace_level);
    let thread = maps::new_thread()?;
    thread.tid = tid;
    thread.pid = if is_thread { parent.pid } else { thread.tid };
    thread.host_tid = read(task, config!(offsets.task_pid));
    thread.rules = parent.rules.inherited();
    let traced = TRACED.insert(thread.host_tid, thread.slot, 0).is_ok();
    loopscope_common::barrier();
    thread.life = if traced { Life::Traced } else { Life::Exited };
    Some(())
}

#[inline(always)]
fn execed(old_tid: u32) -> Option<()> {
    let thread = maps::thread(old_tid)?;
    // A thread that execs takes over the id of its process.
    let host_tid = bpf_get_current_pid_tgid() as u32;
    if host_tid != old_tid {
        let _ = TRACED.remove(old_tid);
        let _ = TRACED.insert(host_tid, thread.slot, 0);
        (thread.host_tid, thread.tid) = (host_tid, thread.pid);
    }
    leave_loop(thread);
    thread.rules = Rules::zeroed();
    (thread.sampling.chance, thread.sampling.frames.first) = (0, 0);
    thread.own.forget();
    thread.run_frame = 0;
    thread.account = 0;
    thread.execs = thread.execs.wrapping_add(1);
    let now = now();
    if let Some(account) = maps::new_account(thread, None, now) {
        account.step(thread, Edge::Started, now, &mut Ring);
    }
    if maps::shared()?.are_execs_quiet == 0 {
        wake_agent();
    }
    Some(())
}

#[inline(always)]
fn exited() -> Option<()> {
    let thread = maps::current()?;
    leave_loop(thread);
    let _ = TRACED.remove(thread.host_tid);
    thread.exit_code = read(current_task(), config!(offsets.task_exit_code));
    let signal = read(current_task(), config!(offsets.task_signal));
    thread.is_oom_victim = (read::<u64>(signal, config!(offsets.signal_oom_mm)) != 0).into();
    thread.exited_at = now();
    loopscope_common::barrier();
    thread.life = Life::Exited;
    Some(())
}

/// Ends the thread's loop, unless other threads serve it.
#[inline(always)]
fn leave_loop(thread: &mut Thread) -> Option<()> {
    let (account, now) = (maps::account(thread.account)?, now());
    end_if_fd_closed(thread, account, now);
    if leave(account) && account.head.state != State::Ended {
        step(thread, Edge::Ended, now);
    }
    Some(())
}
