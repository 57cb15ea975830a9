//! The system call tracepoints. They fire for every process on the host.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::account::{Account, State};
use loopscope_common::activity::SPIN_PASSES;
use loopscope_common::call::{EAGAIN, Family, Site, Wait, WaitKind, was_interrupted};
use loopscope_common::edge::Edge;
use loopscope_common::own_wait::Verdict;
use loopscope_common::thread::{Call, Thread};
use loopscope_common::x86_64::{family, is_accept};

use crate::fd_sets;
use crate::kernel::{now, read_user, registers};
use crate::maps::{self, WAITED_ON};
use crate::passes::end_if_void;
use crate::report::{Ring, step};

/// A spin's ready fd is looked up once in this many passes.
const CLUE_PASSES: u32 = 4096;

#[raw_tracepoint]
fn sys_enter(ctx: RawTracePointContext) -> u32 {
    enter(ctx.arg(0), ctx.arg(1));
    0
}

#[raw_tracepoint]
fn sys_exit(ctx: RawTracePointContext) -> u32 {
    exit(ctx.arg(0), ctx.arg(1));
    0
}

#[inline(always)]
fn enter(saved: u64, number: i64) -> Option<()> {
    use Family::{Close, OnFd, Receive, Restart, Send};
    let hits = maps::hits()?;
    hits.calls = hits.calls.wrapping_add(1);
    let family = family(number);
    if !matches!(family, Family::Wait | Restart | Receive | Send | Close | OnFd) {
        return None;
    }
    let thread = maps::current().filter(|_| maps::sees_calls())?;
    let registers = registers(saved);
    let fd = registers.first_argument() as u32;
    thread.call = Call {
        family: Family::Other,
        number: number as u32,
        is_own: 0,
        is_peek: 0,
        fd,
        sp: registers.sp,
    };
    let wait = match family {
        Family::Wait => registers.wait(is_zero)?,
        Restart => resumed_wait(thread, registers.sp)?,
        Close => return closed(thread, fd),
        OnFd => {
            thread.activity.moved();
            return None;
        }
        _ => {
            thread.call.family = family;
            return None;
        }
    };
    let now = now();
    (thread.call.family, thread.call.is_peek) = (Family::Wait, (!wait.can_block).into());
    thread.activity.clue.wait_call = number as u32;
    thread.activity.wait_entered(&wait, fd_sets::count(&wait, &registers), now);
    thread.call.is_own =
        enter_wait(thread, &wait, Edge::WaitEntered { can_block: wait.can_block }, now)
            .is_some()
            .into();
    Some(())
}

#[inline(always)]
fn exit(saved: u64, result: i64) -> Option<()> {
    let thread = maps::current()?;
    let family = core::mem::replace(&mut thread.call.family, Family::Other);
    if family == Family::Other {
        return None;
    }
    let (now, activity) = (now(), &mut thread.activity);
    if family == Family::Wait {
        activity.wait_left(result, now);
        if result > 0 && activity.streak % CLUE_PASSES == SPIN_PASSES {
            fd_sets::note_ready(&mut activity.clue, &registers(saved));
        }
        if core::mem::take(&mut thread.call.is_own) != 0 {
            step(thread, Edge::WaitLeft { result }, now);
        }
        return Some(());
    }
    let has_moved = result > 0 || (result == 0 && is_accept(thread.call.number));
    activity.transferred(family, result, has_moved, now);
    if result == -EAGAIN {
        (activity.clue.futile_fd, activity.clue.futile_call) = (thread.call.fd, thread.call.number);
    }
    if family == Family::Send {
        step(thread, Edge::Sent { found_room: result != -EAGAIN }, now);
    } else if has_moved {
        step(thread, Edge::Received, now);
    }
    Some(())
}

#[inline(always)]
pub fn is_zero(timeout: u64) -> bool {
    read_user::<[u64; 2]>(timeout).is_some_and(|[seconds, fraction]| seconds | fraction == 0)
}

/// The own `poll`, if that is what `restart_syscall` resumes.
#[inline(always)]
pub fn resumed_wait(thread: &Thread, sp: u64) -> Option<Wait> {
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
        step(thread, Edge::Ended, now());
        thread.own.forget();
        thread.run_frame = 0;
    }
    None
}

/// Gives the thread's loop the edge, if the wait is its own.
#[inline(always)]
pub fn enter_wait(thread: &mut Thread, wait: &Wait, edge: Edge, now: u64) -> Option<()> {
    if let Some(account) = maps::account(thread.account) {
        end_if_void(thread, account, now);
    }
    let verdict = thread.judge(wait);
    if verdict == Verdict::Nested {
        return None;
    }
    if verdict == Verdict::New || thread.account == 0 {
        join(thread, &wait.site, now);
    }
    let account = maps::account(thread.account)?;
    (account.head.site, account.head.standing) = (thread.own.site, thread.own.standing);
    account.step(thread, edge, now, &mut Ring);
    Some(())
}

/// Takes the thread off a loop that other threads serve too. Otherwise gives the account back.
#[inline(always)]
pub fn leave_to_others<'a>(
    thread: &mut Thread,
    account: &'a mut Account,
) -> Option<&'a mut Account> {
    let head = &mut account.head;
    let Some(others) = head.joined.checked_sub(1) else { return Some(account) };
    (head.joined, thread.account) = (others, 0);
    if head.holder == thread.slot {
        head.holder = 0;
    }
    None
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
    let mine = maps::account(thread.account).and_then(|account| leave_to_others(thread, account));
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
        shared.head.joined = shared.head.joined.wrapping_add(1);
    } else if site.kind.has_fd() {
        // Without the entry, the next thread on this fd shows as a loop of its own.
        let _ = WAITED_ON.insert([thread.pid, site.fd], thread.account, 0);
    }
    Some(())
}
