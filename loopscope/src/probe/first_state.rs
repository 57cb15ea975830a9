//! The state in which the probes take on a thread that runs already. It is somewhere when the tool
//! comes, asleep in its wait or deep in a stall, and may never pass a probe.

use bytemuck::Zeroable;
use loopscope_common::account::{Head, Off, Phase, State, Stretch};
use loopscope_common::call::{EINTR, Family, Site, Wait, WaitKind};
use loopscope_common::cpu::family;
use loopscope_common::own_wait::{Certainty, WaitRole};
use loopscope_common::thread::{Life, Rules, Thread};

use super::ThreadSlot;
use crate::reader::ThreadStart;
use crate::record::Pid;
use crate::runtime::MainLoop;

pub struct Arrival<'a> {
    pub pid: Pid,
    pub start: &'a ThreadStart,
    pub rules: Rules,
    /// What an epoll fd in the process says about this thread.
    pub main_loop: MainLoop,
    /// The runtime marks its loops, so that uprobes on its libuv tell their phases.
    pub marks_loops: bool,
    pub has_phases: bool,
    pub claim: Option<Claim>,
    /// It is followed even if it has moved since it was read.
    pub is_last_try: bool,
}

/// The epoll fd that a thread is taken to serve, though it was not seen to wait on it.
#[derive(Clone, Copy)]
pub struct Claim {
    pub fd: u32,
    /// There is no other that it could be.
    pub is_sure: bool,
    /// The thread as it has been followed so far.
    pub replaces: Option<ThreadSlot>,
}

/// The thread, and the head of its account if it has a loop.
pub fn of(arrival: &Arrival, slot: ThreadSlot, now: u64) -> (Thread, Option<Head>) {
    let Arrival { pid, start, rules, main_loop, has_phases, claim, .. } = *arrival;
    let ThreadStart { tid, task, ref position, polled, epoll_fd } = *start;
    let (registers, is_stopped) = (task.registers, task.is_stopped_in_call());
    let mut thread = Thread {
        life: Life::Traced,
        slot: slot.0,
        pid: pid.0,
        tid: tid.0,
        host_tid: task.host_tid,
        rules: Rules { floor: position.floor.unwrap_or(0), ..rules },
        ..Thread::zeroed()
    };
    let epoll = |fd| Site { kind: WaitKind::Epoll, fd, sp: 0 };
    if let Some(found) = position.uv_loop {
        thread.own.set(epoll(found.backend_fd as u32), Certainty::Known);
    }
    // Where the loop is known to be epoll, any other wait is inside a callback.
    let may_be_own = |wait: &Wait| {
        wait.site.kind == WaitKind::Epoll
            || (claim.is_none() && (main_loop != MainLoop::Yes || epoll_fd.is_none()))
    };
    let is_connection = || polled.is_none_or(|(_, is_connection)| is_connection);
    let is_timeout = task.wait().is_some_and(|wait| thread.is_socket_timeout(&wait, is_connection));
    let is_waiting = (task.wait().filter(may_be_own))
        .is_some_and(|wait| thread.classify(&wait, is_timeout) != WaitRole::Nested);
    let own_fd = claim.map(|it| it.fd).or(epoll_fd.filter(|_| main_loop != MainLoop::No));
    let unserved = own_fd.filter(|_| !is_waiting);
    if let Some(fd) = unserved {
        thread.own.set(epoll(fd), Certainty::Provisional);
    }
    if task.off == Off::No {
        thread.activity.running_since = if task.is_on_cpu { now } else { 0 };
    } else if family(registers.call()) == Family::Receive {
        thread.activity.slept_receiving(registers.call(), registers.first_argument() as u32);
    } else if !is_waiting && is_timeout {
        thread.activity.slept_receiving(registers.call(), polled.map_or(u32::MAX, |(fd, _)| fd));
    }
    // A child that Redis forks to save its data runs the same program, and has no loop.
    let is_expected =
        tid == pid.main_thread() && main_loop != MainLoop::Yes && rules.has(Rules::EXPECTS_LOOP);
    let marked = position.uv_loop.filter(|_| arrival.marks_loops);
    let is_inside = unserved.is_some() || position.library.is_some();
    if !(is_waiting || marked.is_some() || is_inside || is_expected) {
        return (thread, None);
    }

    let mut head = Head::zeroed();
    (head.pid, head.holder, head.created, head.booked) = (pid.0, slot.0, now, now);
    (head.site, head.certainty) = (thread.own.site, thread.own.certainty);
    head.uv_loop = marked.map_or(0, |found| found.address);
    head.has_phases = (marked.is_some() && has_phases).into();
    if is_waiting && head.has_phases != 0 {
        head.phase = Phase::Poll;
    }
    (head.stretch.off, head.stretch.off_since) = (task.off, now);
    if is_waiting && !is_stopped {
        head.state = State::Waiting;
        (thread.call.family, thread.call.is_own) = (Family::Wait, 1);
        head.totals.blocking_waits = 1;
        return (thread, Some(head));
    }
    (head.stretch.began, head.stretch.flags) = (now, Stretch::BEFORE_TRACE);
    head.stretch.returned = if is_waiting { 0 } else { now };
    head.state = if is_waiting { State::StoppedInWait } else { State::Busy };
    if is_waiting {
        head.stretch.result = -EINTR as i32;
    } else if marked.map_or(has_phases && !is_inside, |found| !found.has_polled) {
        head.stretch.flags |= Stretch::STARTUP;
    }
    (thread, Some(head))
}
