//! How a loop's passes are seen without the system call probes. A pass that sleeps shows at the
//! scheduler. One that does not is seen by a marker, which is one uprobe on the wait, or else by
//! libuv's own count of its passes.

use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use loopscope_common::account::{Account, State};
use loopscope_common::call::{Site, WaitKind};
use loopscope_common::cpu::Registers;
use loopscope_common::edge::Edge;
use loopscope_common::libuv::INTERNAL_FIELDS;
use loopscope_common::thread::{Rules, Thread};

use crate::kernel::{now, read_user};
use crate::maps;
use crate::membership::remove_from_waited_on;
use crate::report::Ring;

/// In libuv's internal fields, since 1.45.
const LOOP_COUNT: u64 = 8;
const SHORTEST_PASS_NS: u64 = 64;

/// The marker in libc's wrapper of a wait. The cookie is the kind of wait.
#[uprobe]
fn wait_marker(ctx: ProbeContext) -> u32 {
    // SAFETY: the context of a uprobe is the thread's saved registers.
    let (registers, cookie) =
        unsafe { (&*ctx.regs.cast::<Registers>(), bpf_get_attach_cookie(ctx.regs.cast())) };
    wait_marker_hit(cookie, registers.sp, registers.first_parameter() as u32);
    0
}

#[inline(always)]
fn wait_marker_hit(kind: u64, sp: u64, fd: u32) -> Option<()> {
    let thread = maps::current()?;
    thread.activity.counts.marker_hits = thread.activity.counts.marker_hits.wrapping_add(1);
    let own = thread.own.site.kind;
    let site = Site { kind: own, fd: if own == WaitKind::Epoll { fd } else { 0 }, sp };
    if kind == own as u64 && thread.own.is_at(&site, &thread.rules) && !maps::sees_calls() {
        marker_hit(
            thread,
            maps::account(thread.account).filter(|account| account.head.uv_loop == 0)?,
        );
    }
    Some(())
}

#[inline(always)]
pub fn marker_hit(thread: &mut Thread, account: &mut Account) {
    if !thread.rules.has(Rules::NO_MARKER) {
        let now = now();
        end_if_fd_closed(thread, account, now);
        account.head.passes_seen = 0;
        account.step(thread, Edge::Iterated(1), now, &mut Ring);
        if !maps::sees_calls() {
            account.step(thread, Edge::Polled { passes: 1, within_ns: 0 }, now, &mut Ring);
        }
    }
}

/// Compares libuv's count with its last reading. `is_polling` if the thread is in its own wait,
/// whose pass has then been counted and needs no edge.
#[inline(always)]
pub fn read_pass_count(
    thread: &Thread,
    account: &mut Account,
    is_polling: bool,
    now: u64,
) -> Option<()> {
    let head = &mut account.head;
    if !thread.rules.has_all(Rules::COUNTED) || head.uv_loop == 0 || head.state == State::Ended {
        return None;
    }
    if head.passes_seen == 0 {
        head.uv_fields = read_user(head.uv_loop.wrapping_add(INTERNAL_FIELDS))?;
    }
    let count = read_user::<u64>(head.uv_fields.wrapping_add(LOOP_COUNT))?.wrapping_add(1);
    let before = core::mem::replace(&mut head.passes_seen, count);
    let looked = core::mem::replace(&mut head.passes_seen_at, now);
    let since = looked.max(thread.activity.running_since);
    // The count is in the target's memory, so it is not trusted, and is freed with its loop.
    if before == 0
        || count <= before
        || count - before > now.saturating_sub(looked) / SHORTEST_PASS_NS
    {
        return None;
    }
    account.step(thread, Edge::Iterated(count - before), now, &mut Ring);
    let passes = count - before - u64::from(is_polling);
    if passes != 0 && !maps::sees_calls() {
        account.step(
            thread,
            Edge::Polled { passes, within_ns: now.saturating_sub(since) },
            now,
            &mut Ring,
        );
    }
    Some(())
}

/// No probe sees a loop's fd being closed at this level, so the agent checks and notes it in the
/// rules.
#[inline(always)]
pub fn end_if_fd_closed(thread: &mut Thread, account: &mut Account, now: u64) {
    if account.head.is_fd_closed(&thread.rules) {
        account.step(thread, Edge::FoundClosed, now, &mut Ring);
        remove_from_waited_on(account);
        thread.own.forget();
        thread.run_frame = 0;
    }
}
