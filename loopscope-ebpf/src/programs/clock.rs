//! The clock on each CPU. It takes a stack only from a loop whose stretch is getting long, or from a
//! thread that wastes CPU.
//!
//! Some kernels take a lock to copy user memory, which the code that a tick interrupted may hold.
//! On those, each read of user memory here depends on `may_read`.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Zeroable;
use loopscope_common::call::{Family, Site, Wait, WaitKind};
use loopscope_common::cpu::{Registers, family};
use loopscope_common::edge::Edge;
use loopscope_common::opaque;
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::{Rules, Thread};
use loopscope_common::wire::{CLOCK_PERIOD_NS, PAGE_SIZE, STACK_PAGES, Sample, sample_gap};

use super::passes::read_pass_count;
use super::scheduler::found_running;
use super::syscalls::{enter_wait, is_zero};
use crate::kernel::{copy_registers, now, user_registers, user_registers_address};
use crate::maps::{self, SAMPLES, config, count};
use crate::report::{NO_WAKEUP, step};
use crate::stacks::{copy_stack, save_frames};

/// A wait counts as polling if the thread has not slept for this long, or if it has this many fds.
const SLEEPLESS_NS: u64 = 200_000;
const MANY_FDS: u32 = 100;
/// A running thread that misses this many ticks has had its virtual CPU taken away.
const MISSED_TICKS: u64 = 4;

#[perf_event]
fn clock(ctx: PerfEventContext) -> u32 {
    tick(may_read_user(&ctx));
    0
}

/// Not 0 if this tick may read user memory.
#[inline(always)]
pub fn may_read_user(ctx: &PerfEventContext) -> u64 {
    // SAFETY: the context begins with the registers that the tick interrupted.
    let mode = unsafe { ctx.ctx.byte_add(Registers::MODE_OFFSET).cast::<u64>().read_volatile() };
    opaque((config!(guards_ticks) == 0 || Registers::is_user_mode(mode)).into())
}

#[inline(always)]
fn tick(may_read: u64) -> Option<()> {
    let thread = maps::current()?;
    let now = now();
    if thread.activity.running_since == 0 {
        found_running(thread, now);
        return None;
    }
    let registers = user_registers();
    let gap_ns = now.saturating_sub(
        core::mem::replace(&mut thread.ticked_at, now).max(thread.activity.running_since),
    );
    if gap_ns > MISSED_TICKS * CLOCK_PERIOD_NS {
        step(thread, Edge::Stolen(gap_ns - CLOCK_PERIOD_NS), now);
    }
    sample_system_call(thread, registers, may_read, now);
    let is_wasting = thread.rules.wants_stacks != 0 && may_be_wasting(thread, registers, now);
    let stretch = match long_stretch(thread, now) {
        Some(began) if now >= thread.sample_due => {
            thread.sample_due = now.wrapping_add(sample_gap(now.saturating_sub(began)));
            began
        }
        // A thread that retries and never waits is in one endless stretch.
        _ if is_wasting => 0,
        _ => return None,
    };

    let sample = maps::scratch()?;
    (sample.head.thread, sample.head.loop_slot) = (thread.slot, maps::loop_of(thread));
    (sample.head.time, sample.head.stretch) = (now, stretch);
    copy_registers(&mut sample.head.registers, user_registers_address());
    sample.head.is_wasting = is_wasting.into();
    sample.head.spin_pass = if maps::sees_calls() { thread.activity.spin_pass(now) } else { 0 };
    thread.activity.counts.samples = thread.activity.counts.samples.wrapping_add(1);
    (sample.head.frames_len, sample.head.stack_len) = (0, 0);
    let mut pages = 0;
    // A sample without a stack still counts, so that the code in the other samples is not given too
    // large a share.
    if opaque(may_read) != 0 {
        if thread.rules.v8_shared != 0 {
            save_frames(sample, registers.fp, thread.rules.v8_shared.into());
        }
        pages = copy_stack(sample);
    }

    let bytes = bytemuck::bytes_of(sample);
    let len =
        size_of::<Sample>().wrapping_sub(STACK_PAGES.wrapping_sub(pages).wrapping_mul(PAGE_SIZE));
    if SAMPLES.output::<[u8]>(bytes.get(..len)?, NO_WAKEUP).is_err() {
        count(&mut maps::shared()?.lost_samples);
    }
    Some(())
}

/// Learns what it can from the system call that the thread is in, which matters where no probe sees
/// those calls.
#[inline(always)]
fn sample_system_call(
    thread: &mut Thread,
    registers: &Registers,
    may_read: u64,
    now: u64,
) -> Option<()> {
    // Not an `Option`: the compiler would spill its undefined fields, which the verifier refuses.
    let no_wait = Wait { site: Site::zeroed(), can_block: false, nfds: 0 };
    let is_zero = |timeout| opaque(may_read) != 0 && is_zero(timeout);
    let (family, wait) = (family(registers.call()), registers.wait(is_zero).unwrap_or(no_wait));
    let is_wait = wait.site.kind != WaitKind::None;
    let has_not_slept = now.saturating_sub(thread.activity.running_since) > SLEEPLESS_NS;
    let is_polling =
        family == Family::Receive || (is_wait && (has_not_slept || wait.nfds >= MANY_FDS));
    let counts = &mut thread.activity.counts;
    counts.polling_ticks = counts.polling_ticks.wrapping_add(is_polling.into());
    counts.sending_ticks = counts.sending_ticks.wrapping_add((family == Family::Send).into());

    let is_own = is_wait && thread.own.is_at(&wait.site, &thread.rules);
    let is_counted = thread.rules.has_all(Rules::COUNTED);
    if let Some(account) = maps::account(thread.account).filter(|_| opaque(may_read) != 0) {
        read_pass_count(thread, account, false, now);
    }
    if !is_wait || maps::sees_calls() || thread.call.is_own != 0 {
        return None;
    }
    let counts = &mut thread.activity.counts;
    counts.waiting_ticks = counts.waiting_ticks.wrapping_add((is_own && wait.can_block).into());
    // A loop that never sleeps can only be found here, and without a marker only be followed here.
    if !is_own
        || thread.own.certainty == Certainty::Provisional
        || (thread.rules.has(Rules::NO_MARKER) && !is_counted)
    {
        // A `poll` on one fd shows whether it is a loop when it sleeps.
        let is_timeout = thread.is_socket_timeout(&wait, || true);
        enter_wait(thread, &wait, is_timeout, Edge::Polled { passes: 1, within_ns: 0 }, now);
    }
    Some(())
}

/// While the system call probes are off, only the call that the thread is in shows this. A spin in
/// JavaScript is named by the samples that have the user's code, which are outside any call.
#[inline(always)]
fn may_be_wasting(thread: &Thread, registers: &Registers, now: u64) -> bool {
    let is_polling = matches!(family(registers.call()), Family::Wait | Family::Receive);
    thread.activity.may_be_wasting(now)
        || (!maps::sees_calls() && (is_polling || thread.rules.v8_shared != 0))
}

/// When the thread's stretch began, if it is old enough for stacks.
#[inline(always)]
fn long_stretch(thread: &Thread, now: u64) -> Option<u64> {
    let head = &maps::account_if_stretch_owner(thread)?.head;
    (!head.is_fd_closed(&thread.rules) && head.stretch_age(now)? >= config!(sample_after_ns))
        .then_some(head.stretch.began)
}
