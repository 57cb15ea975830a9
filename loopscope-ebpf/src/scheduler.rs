//! The scheduler's tracepoints: when a loop's thread is off its CPU, and why. Both run under the
//! lock of that thread's run queue, so they never race with each other.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::account::Off;
use loopscope_common::call::Family;
use loopscope_common::edge::Edge;
use loopscope_common::thread::Thread;
use loopscope_common::x86_64::family;

use crate::kernel::{now, read, read_user, registers, user_registers};
use crate::maps::{self, config};
use crate::report::step;
use crate::syscalls::enter_wait;

#[raw_tracepoint]
fn sched_switch(ctx: RawTracePointContext) -> u32 {
    let (preempted, previous, next): (u64, u64, u64) = (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    if let Some(thread) = maps::current() {
        switched_out(thread, previous, preempted as u8 != 0);
    }
    if let Some(thread) = thread_of(next) {
        let now = now();
        thread.activity.switched_in(now);
        step(thread, Edge::SwitchedIn, now);
    }
    0
}

#[raw_tracepoint]
fn sched_wakeup(ctx: RawTracePointContext) -> u32 {
    let task: u64 = ctx.arg(0);
    if let Some(thread) = thread_of(task).filter(|thread| thread.account != 0) {
        step(thread, Edge::Woken(why_runnable(task)), now());
    }
    0
}

#[inline(always)]
fn thread_of(task: u64) -> Option<&'static mut Thread> {
    maps::thread(read(task, config!(offsets.task_pid)))
}

#[inline(always)]
fn switched_out(thread: &mut Thread, task: u64, preempted: bool) {
    let now = now();
    let state: u32 = if preempted { 0 } else { read(task, config!(offsets.task_state)) };
    let off = if state == 0 { why_runnable(task) } else { why_asleep(thread, task, state, now) };
    thread.activity.switched_out(off, now);
    step(thread, Edge::SwitchedOut(off), now);
}

#[inline(always)]
fn why_asleep(thread: &mut Thread, task: u64, state: u32, now: u64) -> Off {
    let registers = registers(user_registers());
    let off = Off::asleep(state, read(task, config!(offsets.task_jobctl)), &registers);
    if off == Off::Io && family(registers.call) == Family::Receive {
        thread.activity.slept_receiving(registers.call, registers.first_argument() as u32);
    } else if off == Off::Wait
        && thread.call.is_own == 0
        && let Some(wait) = registers.wait(|_| false)
    {
        // A wait whose entry no probe saw shows itself when the thread sleeps in it.
        if thread.call.family != Family::Wait && enter_wait(thread, &wait, now).is_some() {
            (thread.call.family, thread.call.is_own) = (Family::Wait, 1);
        } else if thread.is_socket_timeout(&wait) {
            thread.activity.slept_receiving(
                registers.call,
                read_user(registers.first_argument()).unwrap_or(u32::MAX),
            );
        }
    }
    off
}

/// Since Linux 6.18 a quota throttles each task; before, the group's run queue.
#[inline(always)]
fn why_runnable(task: u64) -> Off {
    let throttled = match (config!(offsets.task_throttled), config!(offsets.cfs_rq_throttle_count))
    {
        (0, 0) => false,
        (0, count) => read::<u32>(read(task, config!(offsets.task_cfs_rq)), count) != 0,
        (flag, _) => read::<u8>(task, flag) != 0,
    };
    if throttled { Off::Throttled } else { Off::Preempted }
}
