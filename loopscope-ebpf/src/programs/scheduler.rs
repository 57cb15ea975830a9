//! The scheduler's tracepoints: when a loop's thread is off its CPU, and why. Both run under the
//! lock of that thread's run queue, so they never race with each other.
//!
//! User memory is read only into the probe's own stack. For any other place, some kernels take a
//! lock that must not be taken under the run queue's.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::account::Off;
use loopscope_common::call::{EINTR, Family, Site, Wait, WaitKind};
use loopscope_common::cpu::family;
use loopscope_common::edge::Edge;
use loopscope_common::opaque;
use loopscope_common::recent_runs::LEAST_CPU_WAIT_NS;
use loopscope_common::thread::Thread;

use super::passes::read_pass_count;
use super::profile::go_on_after_switch;
use super::syscalls::{enter_wait, is_socket_timeout, resumed_wait};
use crate::kernel::{now, read, read_user, user_registers};
use crate::maps::{self, config};
use crate::report::step;

/// Only a program's first function may go on to another program.
#[raw_tracepoint]
#[inline(always)]
fn sched_switch(ctx: RawTracePointContext) -> u32 {
    let (preempted, previous, next): (u64, u64, u64) = (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    if let Some(hits) = maps::hits() {
        hits.switches = hits.switches.wrapping_add(1);
    }
    let (mut may_be_sampled, mut preempted_pid) = (0, 0);
    if let Some(thread) = maps::current() {
        let off = switched_out(thread, previous, preempted as u8 != 0);
        let is_outside_wait = off >= Off::PageFault as u64 && thread.call.is_own == 0;
        may_be_sampled = if is_outside_wait { thread.sampling.chance.into() } else { 0 };
        preempted_pid = if off == Off::Preempted as u64 { thread.pid.into() } else { 0 };
    }
    let (mut may_be_sampled, preempted_pid) = (opaque(may_be_sampled), opaque(preempted_pid));
    if let Some(thread) = thread_of(next) {
        // It gives way to a thread of its own process.
        may_be_sampled = opaque(may_be_sampled | u64::from(preempted_pid == thread.pid.into()));
        switched_in(thread, next);
    }
    if opaque(may_be_sampled) != 0 {
        go_on_after_switch(&ctx);
    }
    0
}

#[raw_tracepoint]
fn sched_wakeup(ctx: RawTracePointContext) -> u32 {
    let task: u64 = ctx.arg(0);
    let Some(thread) = thread_of(task) else { return 0 };
    thread.ready_since = now();
    if thread.account != 0 {
        // Where tasks are throttled one by one, that happens only once they run.
        let off =
            if config!(offsets.task_throttled) == 0 { why_runnable(task) } else { Off::Preempted };
        step(thread, Edge::Woken(off), thread.ready_since);
    }
    0
}

#[inline(always)]
fn thread_of(task: u64) -> Option<&'static mut Thread> {
    maps::thread(read(task, config!(offsets.task_pid)))
}

#[inline(always)]
fn switched_in(thread: &mut Thread, task: u64) {
    let now = now();
    let since = Some(core::mem::take(&mut thread.ready_since)).filter(|&it| it != 0).unwrap_or(now);
    let sibling_ns = maps::recent_runs().map_or(0, |runs| runs.ran_ns(thread.pid, since));
    let held_ns = opaque(now.saturating_sub(since).saturating_sub(sibling_ns));
    thread.sampling.wake(now);
    thread.activity.switched_in(now);
    step(thread, Edge::SwitchedIn { sibling_ns }, now);
    add_up_cpu_waits(thread, task, held_ns, now);
    leave_call(thread, now);
}

/// A kernel may leave a switch unreported. The thread is then taken to have got its CPU when a
/// probe first finds it running, which is at most one tick of the clock late.
#[inline(always)]
pub fn found_running(thread: &mut Thread, now: u64) {
    thread.sampling.wake(now);
    thread.activity.switched_in(now);
    (thread.ready_since, thread.all_held_before) = (0, 0);
    step(thread, Edge::FoundRunning, now);
    leave_call(thread, now);
}

#[inline(always)]
fn leave_call(thread: &mut Thread, now: u64) {
    if !maps::sees_calls() {
        // The wait is about to return. If it sleeps again instead, that is seen as a new one.
        thread.call.family = Family::Other;
        if core::mem::take(&mut thread.call.is_own) != 0 {
            step(thread, Edge::CameBack, now);
        }
    }
}

/// A loop's thread that sleeps on a lock may be waiting for threads that are kept from a CPU.
/// Which ones cannot be told, as a wake-up is often carried out on the sleeper's own CPU.
#[inline(always)]
fn add_up_cpu_waits(thread: &mut Thread, task: u64, held_ns: u64, now: u64) -> Option<()> {
    let before = core::mem::take(&mut thread.all_held_before);
    let main = (held_ns >= LEAST_CPU_WAIT_NS || before != 0).then(|| main_thread_of(task))??;
    if before != 0 {
        step(
            thread,
            Edge::SiblingsHeld(main.all_held_ns.saturating_sub(before.wrapping_sub(1))),
            now,
        );
    }
    maps::add(&mut main.all_held_ns, held_ns);
    Some(())
}

#[inline(always)]
fn main_thread_of(task: u64) -> Option<&'static mut Thread> {
    maps::thread(read(task, config!(offsets.task_tgid)))
}

/// Gives why, as an `Off`.
#[inline(always)]
fn switched_out(thread: &mut Thread, task: u64, preempted: bool) -> u64 {
    let now = now();
    if thread.activity.running_since == 0 {
        found_running(thread, now);
    }
    if let Some(runs) = maps::recent_runs() {
        runs.add(thread.pid, thread.activity.running_since, now);
    }
    let state: u32 = if preempted { 0 } else { read(task, config!(offsets.task_state)) };
    let off = if state == 0 {
        count_passes(thread, false, now);
        why_runnable(task)
    } else {
        falls_asleep(thread, task, state, now)
    };
    thread.activity.switched_out(off, now);
    step(thread, Edge::SwitchedOut(off), now);
    let off = opaque(off as u64);
    thread.ready_since = if state == 0 { now } else { 0 };
    if thread.account != 0 && (off == Off::Lock as u64 || off == Off::PageFault as u64) {
        thread.all_held_before =
            main_thread_of(task).map_or(0, |it| it.all_held_ns.wrapping_add(1));
    }
    opaque(off)
}

#[inline(always)]
fn count_passes(thread: &Thread, is_polling: bool, now: u64) -> Option<()> {
    read_pass_count(thread, maps::account(thread.account)?, is_polling, now)
}

#[inline(always)]
fn falls_asleep(thread: &mut Thread, task: u64, state: u32, now: u64) -> Off {
    let registers = user_registers();
    // The freezer takes a thread only on its way back to user mode.
    let jobctl = if registers.is_mid_call() { 0 } else { read(task, config!(offsets.task_jobctl)) };
    let off = Off::asleep(state, jobctl, registers);
    let call =
        opaque(if off == Off::Stopped { registers.broken_call() } else { registers.call() } as u64)
            as i64;
    let family = family(call);
    let wait = if family == Family::Restart {
        resumed_wait(thread, registers.sp)
    } else {
        registers.wait_as(call, |_| false)
    };
    // The fields of a `None` are unset registers, and the verifier lets none be saved for later.
    let none = Site { kind: WaitKind::None, fd: 0, sp: 0 };
    let wait = wait.unwrap_or(Wait { site: none, can_block: false, nfds: 0 });
    let is_wait = wait.site.kind != WaitKind::None;
    let is_polling = is_wait && thread.own.is_at(&wait.site, &thread.rules);
    count_passes(thread, is_polling, now);
    if off == Off::Stopped {
        if is_polling && !maps::sees_calls() {
            step(thread, Edge::WaitLeft { result: -EINTR }, now);
        }
    } else if family == Family::Receive {
        thread.activity.slept_receiving(call, registers.first_argument() as u32);
    } else if is_wait && thread.call.is_own == 0 {
        let is_timeout = is_socket_timeout(thread, &wait, registers);
        // A wait whose entry no probe saw shows itself when the thread sleeps in it.
        if thread.call.family != Family::Wait
            && enter_wait(thread, &wait, is_timeout, Edge::FellAsleep, now).is_some()
        {
            (thread.call.family, thread.call.is_own) = (Family::Wait, 1);
            let activity = &mut thread.activity;
            activity.counts.unseen_waits = activity.counts.unseen_waits.wrapping_add(1);
        } else if is_timeout {
            let fd = read_user(registers.first_argument()).unwrap_or(u32::MAX);
            thread.activity.slept_receiving(call, fd);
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
