//! The system call tracepoints. They fire for every process on the host.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::account::{Account, State};
use loopscope_common::call::{EAGAIN, Family, Site, Wait, WaitKind, was_interrupted};
use loopscope_common::edge::Edge;
use loopscope_common::own_wait::Verdict;
use loopscope_common::thread::{Call, Thread};
use loopscope_common::x86_64::family;

use crate::kernel::{now, read_user, registers};
use crate::maps::{self, WAITED_ON};
use crate::report::{Ring, step};

#[raw_tracepoint]
fn sys_enter(ctx: RawTracePointContext) -> u32 {
    enter(ctx.arg(0), ctx.arg(1));
    0
}

#[raw_tracepoint]
fn sys_exit(ctx: RawTracePointContext) -> u32 {
    exit(ctx.arg(1));
    0
}

#[inline(always)]
fn enter(saved: u64, number: i64) -> Option<()> {
    let family = family(number);
    if !matches!(
        family,
        Family::Wait | Family::Restart | Family::Receive | Family::Send | Family::Close
    ) {
        return None;
    }
    let thread = maps::current()?;
    let registers = registers(saved);
    let fd = registers.first_argument() as u32;
    thread.call = Call { family: Family::Other, fd, sp: registers.sp };
    let wait = match family {
        Family::Wait => registers.wait(is_zero)?,
        Family::Restart => resumed_wait(thread, registers.sp)?,
        Family::Close => return closed(thread, fd),
        _ => {
            thread.call.family = family;
            return None;
        }
    };
    enter_wait(thread, &wait)?;
    thread.call.family = Family::Wait;
    Some(())
}

#[inline(always)]
fn exit(result: i64) -> Option<()> {
    let thread = maps::current()?;
    match core::mem::replace(&mut thread.call.family, Family::Other) {
        Family::Wait => step(thread, Edge::WaitLeft { result }),
        Family::Receive => {
            let io = &mut thread.io;
            io.receives = io.receives.wrapping_add(1);
            io.futile_receives = io.futile_receives.wrapping_add((result == -EAGAIN).into());
            if result > 0 {
                step(thread, Edge::Received);
            }
        }
        Family::Send => step(thread, Edge::Sent { found_room: result != -EAGAIN }),
        _ => {}
    }
    Some(())
}

#[inline(always)]
fn is_zero(timeout: u64) -> bool {
    read_user::<[u64; 2]>(timeout).is_some_and(|[seconds, fraction]| seconds | fraction == 0)
}

/// The own `poll`, if that is what `restart_syscall` resumes.
#[inline(always)]
fn resumed_wait(thread: &Thread, sp: u64) -> Option<Wait> {
    let result = maps::account(thread.account)?.head.stretch.result;
    (thread.own.site.kind == WaitKind::Poll && was_interrupted(result.into())).then_some(Wait {
        site: Site { sp, ..thread.own.site },
        can_block: true,
        nfds: 0,
    })
}

#[inline(always)]
fn closed(thread: &mut Thread, fd: u32) -> Option<()> {
    if thread.own.site.kind.has_fd() && thread.own.site.fd == fd {
        step(thread, Edge::Ended);
        thread.own.forget();
        thread.run_frame = 0;
    }
    None
}

/// Reports a wait as an edge, if it is the thread's own.
#[inline(always)]
pub fn enter_wait(thread: &mut Thread, wait: &Wait) -> Option<()> {
    let verdict = thread.own.judge(wait, &thread.rules);
    if verdict == Verdict::Nested {
        return None;
    }
    let now = now();
    if verdict == Verdict::New || thread.account == 0 {
        join(thread, &wait.site, now);
    }
    let edge = Edge::WaitEntered { can_block: wait.can_block };
    maps::account(thread.account)?.step(thread, edge, now, &mut Ring);
    Some(())
}

/// Finds the account for a new own wait: that of the threads which wait on the same fd, else the
/// one that the thread had, else a new one.
#[inline(always)]
fn join(thread: &mut Thread, site: &Site, now: u64) -> Option<()> {
    let is_live = |account: &&mut Account| {
        let head = &account.head;
        head.pid == thread.pid
            && head.site.same_object(site)
            && head.state as u32 > State::Ended as u32
    };
    let shared = if site.kind.has_fd() { maps::waited_on(thread.pid, site.fd) } else { None };
    let shared = shared.filter(is_live).filter(|account| account.head.slot != thread.account);
    let mine = maps::account(thread.account).filter(|account| account.head.holder == thread.slot);
    if let Some(mine) = mine {
        mine.step(thread, Edge::Replaced, now, &mut Ring);
        if shared.is_some() {
            mine.head.stretch.began = 0;
            mine.head.state = State::Ended;
        }
    } else if shared.is_none() {
        maps::new_account(thread, now)?;
    }
    if let Some(shared) = shared {
        thread.account = shared.head.slot;
    } else if site.kind.has_fd() {
        // Without the entry, the next thread on this fd shows as a loop of its own.
        let _ = WAITED_ON.insert([thread.pid, site.fd], thread.account, 0);
    }
    Some(())
}
