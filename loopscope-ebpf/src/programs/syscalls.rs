//! The system call tracepoints. They fire for every process on the host.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::activity::SPIN_PASSES;
use loopscope_common::call::{EAGAIN, Family, Site, Wait, WaitKind, was_interrupted};
use loopscope_common::cpu::{Registers, family, is_accept};
use loopscope_common::edge::Edge;
use loopscope_common::opaque;
use loopscope_common::own_wait::WaitRole;
use loopscope_common::thread::{Call, Thread};

use super::passes::end_if_fd_closed;
use crate::kernel::{now, read_user, user_registers};
use crate::membership::{join, remove_from_waited_on};
use crate::report::{Ring, step};
use crate::{fd_sets, files, maps};

/// A spin's ready fd is looked up once in this many passes.
const READY_FD_PASSES: u32 = 4096;

#[raw_tracepoint]
fn sys_enter(ctx: RawTracePointContext) -> u32 {
    enter(ctx.arg(1));
    0
}

#[raw_tracepoint]
fn sys_exit(ctx: RawTracePointContext) -> u32 {
    exit(ctx.arg(1));
    0
}

#[inline(always)]
fn enter(number: i64) -> Option<()> {
    use Family::{Close, OnFd, Receive, Restart, Send};
    let hits = maps::hits()?;
    hits.calls = hits.calls.wrapping_add(1);
    let family = family(number);
    if !matches!(family, Family::Wait | Restart | Receive | Send | Close | OnFd) {
        return None;
    }
    let thread = maps::current().filter(|_| maps::sees_calls())?;
    let registers = user_registers();
    let fd = registers.first_argument() as u32;
    thread.call =
        Call { family: Family::Other, number: number as u32, is_own: 0, fd, sp: registers.sp };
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
    thread.call.family = Family::Wait;
    thread.activity.waste_fds.wait_call = number as u32;
    thread.activity.wait_entered(&wait, fd_sets::count(&wait, registers), now);
    let is_timeout = is_socket_timeout(thread, &wait, registers);
    let edge = Edge::WaitEntered { can_block: wait.can_block };
    thread.call.is_own = enter_wait(thread, &wait, is_timeout, edge, now).is_some().into();
    Some(())
}

#[inline(always)]
fn exit(result: i64) -> Option<()> {
    let thread = maps::current()?;
    let family = core::mem::replace(&mut thread.call.family, Family::Other);
    if family == Family::Other {
        return None;
    }
    let (now, activity) = (now(), &mut thread.activity);
    if family == Family::Wait {
        activity.wait_left(result, now);
        if result > 0 && activity.idle_passes % READY_FD_PASSES == SPIN_PASSES {
            fd_sets::note_ready(&mut activity.waste_fds, user_registers());
        }
        if core::mem::take(&mut thread.call.is_own) != 0 {
            step(thread, Edge::WaitLeft { result }, now);
        }
        return Some(());
    }
    let has_moved = result > 0 || (result == 0 && is_accept(thread.call.number));
    activity.transferred(family, result, has_moved, now);
    let has_failed_again = activity.failing.note(thread.call.number, thread.call.fd, result);
    let failures = &mut activity.counts.repeated_failures;
    *failures = failures.wrapping_add(opaque(has_failed_again.into()));
    if opaque(result as u64) as i64 == -EAGAIN {
        (activity.waste_fds.futile_fd, activity.waste_fds.futile_call) =
            (thread.call.fd, thread.call.number);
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
        remove_from_waited_on(maps::account(thread.account)?);
    }
    None
}

/// Gives the thread's loop the edge, if the wait is its own.
#[inline(always)]
pub fn enter_wait(
    thread: &mut Thread,
    wait: &Wait,
    is_socket_timeout: bool,
    edge: Edge,
    now: u64,
) -> Option<()> {
    if let Some(account) = maps::account(thread.account) {
        end_if_fd_closed(thread, account, now);
    }
    let role = thread.classify(wait, is_socket_timeout);
    if role == WaitRole::Nested {
        return None;
    }
    if role == WaitRole::New || thread.account == 0 {
        join(thread, &wait.site, now);
    }
    let account = maps::account(thread.account)?;
    (account.head.site, account.head.certainty) = (thread.own.site, thread.own.certainty);
    account.step(thread, edge, now, &mut Ring);
    Some(())
}

/// Looks at the fd of the current thread's wait, where that matters.
#[inline(always)]
pub fn is_socket_timeout(thread: &Thread, wait: &Wait, registers: &Registers) -> bool {
    let is_connection = || read_user(registers.first_argument()).is_none_or(files::is_connection);
    opaque(thread.is_socket_timeout(wait, is_connection).into()) != 0
}
