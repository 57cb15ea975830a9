//! Uprobes on libuv's phases. There are no return probes: they rewrite the target's stack. A phase
//! ends where the next one begins.

use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use loopscope_common::account::{Phase, State};
use loopscope_common::call::{Site, WaitKind};
use loopscope_common::cpu::{RETURN_ADDRESS_SIZE, Registers};
use loopscope_common::edge::Edge;
use loopscope_common::libuv::{BACKEND_FD, INTERNAL_FIELDS, UV_METRICS_IDLE_TIME};
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::{Rules, Thread};
use loopscope_common::wire::cookie;

use super::passes::marker_hit;
use crate::kernel::{now, read_user};
use crate::maps;
use crate::report::step;

#[uprobe]
fn libuv_phase(ctx: ProbeContext) -> u32 {
    // SAFETY: the context of a uprobe is the thread's saved registers.
    let (registers, cookie) =
        unsafe { (&*ctx.regs.cast::<Registers>(), bpf_get_attach_cookie(ctx.regs.cast())) };
    hit(cookie, registers.sp, registers.first_parameter());
    0
}

#[inline(always)]
fn hit(cookie: u64, sp: u64, uv_loop: u64) -> Option<()> {
    let thread = maps::current()?;
    let place = cookie & !cookie::PHASE;
    let counts = &mut thread.activity.counts;
    let is_phase = place == cookie::ENTRY || place == cookie::INSIDE;
    counts.marker_hits = counts.marker_hits.wrapping_add((!is_phase).into());
    counts.phase_hits = counts.phase_hits.wrapping_add(is_phase.into());
    let is_entry = place == cookie::ENTRY || place == cookie::MARKER;
    let frame = if is_entry { sp.wrapping_add(RETURN_ADDRESS_SIZE) } else { sp };
    // A deeper `uv_run` is nested in a callback, and its phases are not the loop's.
    if frame < thread.run_frame {
        return None;
    }
    if place == cookie::RUN_ENTRY {
        // This is how a loop is found where no other uprobe is on.
        if thread.own.certainty != Certainty::Known {
            set_own_loop(thread, uv_loop)?;
            if thread.rules.has(Rules::NO_PHASES)
                && maps::account(thread.account)?.head.state == State::Ended
            {
                step(thread, Edge::Polled { passes: 1, within_ns: 0 }, now());
            }
        }
        return Some(());
    } else if place == cookie::RUN_RETURN {
        if thread.run_frame == 0 {
            return None;
        }
        (thread.run_frame, thread.own.site.sp) = (0, 0);
    } else if frame != thread.run_frame {
        if !is_entry {
            return None;
        }
        set_own_loop(thread, uv_loop)?;
        thread.run_frame = frame;
    }
    match (place == cookie::MARKER, thread.rules.has(Rules::NO_PHASES)) {
        (true, true) => marker_hit(thread, maps::account(thread.account)?),
        (false, false) => {
            step(thread, Edge::PhaseEntered(Phase::from_number(cookie & cookie::PHASE)), now())
        }
        _ => {}
    }
    Some(())
}

/// Makes a `uv_loop_t` the thread's own loop, if it can be.
#[inline(always)]
fn set_own_loop(thread: &mut Thread, uv_loop: u64) -> Option<()> {
    let fd: u32 = read_user(uv_loop.wrapping_add(BACKEND_FD))?;
    let site = Site { kind: WaitKind::Epoll, fd, sp: 0 };
    if thread.rules.has(Rules::NAMED_LOOPS_ONLY) {
        // Node turns idle-time metrics on for the main loop and for workers, and for no other.
        let flags: u32 = read_user(read_user(uv_loop.wrapping_add(INTERNAL_FIELDS))?)?;
        if flags & UV_METRICS_IDLE_TIME == 0 {
            return None;
        }
    } else if thread.own.certainty as u32 >= Certainty::Confirmed as u32
        && !site.same_object(&thread.own.site)
    {
        return None;
    }
    thread.own.set(site, Certainty::Known);
    let account = match maps::account(thread.account) {
        Some(account) => account,
        None => maps::new_account(thread, None, now())?,
    };
    (account.head.site, account.head.certainty) = (site, Certainty::Known);
    (account.head.uv_loop, account.head.passes_seen) = (uv_loop, 0);
    Some(())
}
