//! Taking on processes that are running already. Each thread is somewhere when the tool comes,
//! asleep in its wait or deep in a stall, and may never pass a probe; so its first state is read
//! from the kernel. Threads that start later are taken on by the probes.

use std::collections::BTreeSet;

use bytemuck::Zeroable;
use loopscope_common::account::{Head, Off, Phase, State, Stretch};
use loopscope_common::call::{EINTR, Family, Site, Wait, WaitKind, was_interrupted};
use loopscope_common::own_wait::{Certainty, WaitRole};
use loopscope_common::thread::{Life, Rules, Thread};
use loopscope_common::x86_64::{POLL, family};

use super::target::Target;
use super::tracer::Tracer;
use super::unserved::SEARCH_AFTER_NS;
use super::{detail, python};
use crate::failure::Failure;
use crate::probe::slots::field;
use crate::probe::{Probes, Task};
use crate::process::procfs::epoll::own_epoll_fds;
use crate::process::{Handle, Launch, Memory, binaries_of};
use crate::record::{Runtime, Tid};
use crate::runtime::{MainLoop, libuv, redis};

/// How often to start over with a thread that moves while it is being read.
const TRIES: usize = 5;

/// The epoll fd that a thread is taken to serve, though it was not seen to wait on it.
#[derive(Clone, Copy)]
pub struct Claim {
    pub fd: u32,
    /// There is no other that it could be.
    pub is_sure: bool,
}

impl Tracer {
    pub fn adopt_all(&mut self, handles: Vec<Handle>) -> Result<(), Failure> {
        let mut waiting: Vec<_> = handles.into_iter().rev().map(|handle| (handle, true)).collect();
        while let Some((handle, is_named)) = waiting.pop() {
            let pid = handle.pid();
            if self.targets.contains_key(&pid) {
                continue;
            }
            let mut target = Target::new(pid, Some(handle), is_named, &self.settings.source_maps);
            let now = self.probes.now();
            target.look(&mut self.probes, &mut self.binaries, now);
            if !adopt_threads(&mut self.probes, &mut target) {
                if is_named {
                    return Err(Failure::Usage(format!(
                        "process {pid} ended before it could be traced; see `loopscope list` for those that run"
                    )));
                }
                continue;
            }
            target.ruled_since = Some(now);
            // Node's loops are known from its memory.
            target.search_due =
                (target.runtime() != Runtime::Node).then(|| self.probes.now() + SEARCH_AFTER_NS);
            if self.settings.children {
                let children = target.handle.iter().flat_map(Handle::children);
                waiting.extend(children.filter_map(|pid| Some((Handle::open(pid).ok()?, false))));
            }
            self.targets.insert(pid, target);
        }
        Ok(())
    }

    /// Takes on a command that has not execed yet. Uprobes set now are in place from its first
    /// instruction.
    pub fn adopt_launched(&mut self, launch: &Launch) -> Result<(), Failure> {
        let pid = launch.pid();
        let mut target =
            Target::new(pid, Some(Handle::open(pid)?), true, &self.settings.source_maps);
        target.name = launch.program().display().to_string();
        if !adopt_threads(&mut self.probes, &mut target) {
            return Err(Failure::Trace(
                "the command was ended before it could start; try again".into(),
            ));
        }
        let files = binaries_of(launch.program());
        let mut binaries = files.iter().filter_map(|file| self.binaries.open(file).ok());
        if let Some(elf) = binaries.find(|elf| libuv::is_in(elf)) {
            target.probe_libuv(&mut self.probes, &elf);
        }
        self.targets.insert(pid, target);
        Ok(())
    }
}

/// Returns whether any thread is traced.
fn adopt_threads(probes: &mut Probes, target: &mut Target) -> bool {
    let mut seen = BTreeSet::new();
    let mut any = false;
    // A thread may be started by one that is not traced yet, so list them until none is new.
    for _ in 0..TRIES {
        let threads = target.handle.iter().flat_map(Handle::threads);
        let new: Vec<_> = threads.filter(|&tid| seen.insert(tid)).collect();
        if new.is_empty() {
            break;
        }
        for tid in new {
            let Some(task) = probes.task(tid).filter(|task| !task.is_exiting) else { continue };
            if probes.follows(task.host_tid) {
                any = true;
            } else if let Some(slot) = probes.threads.claim() {
                let (pid, life) = (target.pid.0, Life::Traced);
                let blank = Thread { slot, pid, tid: tid.0, life, ..Thread::zeroed() };
                any |= adopt_thread(probes, target, blank, None);
            } else {
                let limit = probes.room.limit();
                target.limit(limit.kind, limit.text);
            }
        }
    }
    any
}

/// Takes on a thread that is followed already once more, now as the one that serves a loop.
pub fn adopt_again(probes: &mut Probes, target: &Target, slot: u32, claim: Claim) {
    probes.unfollow(probes.threads.slots.get(slot, field!(Thread, host_tid)));
    let known = probes.threads.slots.read(slot);
    probes.close_account(known.account);
    let blank = Thread { own: Zeroable::zeroed(), call: Zeroable::zeroed(), account: 0, ..known };
    adopt_thread(probes, target, blank, Some(claim));
}

fn adopt_thread(probes: &mut Probes, target: &Target, blank: Thread, claim: Option<Claim>) -> bool {
    let (slot, tid) = (blank.slot, Tid(blank.tid));
    let is_ours = |task: &Task| {
        !task.is_exiting && target.handle.as_ref().is_some_and(|handle| handle.has_thread(tid))
    };
    for tries_left in (0..TRIES).rev() {
        let Some(task) = probes.task(tid).filter(is_ours) else { break };
        let mut thread = Thread { host_tid: task.host_tid, rules: target.rules(), ..blank };
        let head = first_state(probes, target, &mut thread, &task, claim);
        let is_sure_of_fd = |head: &Head| head.site.sp != 0 || claim.is_none_or(|it| it.is_sure);
        let opened = head.and_then(|head| probes.open_account(head, is_sure_of_fd(&head)));
        thread.account = opened.unwrap_or(0);
        probes.threads.slots.write(slot, thread);
        if !probes.follow(&thread) {
            probes.close_account(thread.account);
            break;
        }
        let later = probes.task(tid).filter(is_ours);
        let account = |probes: &Probes| probes.threads.slots.get(slot, field!(Thread, account));
        let has_edges = account(probes) != thread.account || probes.has_edges(thread.account);
        let stayed = later.is_some_and(|later| {
            task.slept_until(&later) || (task.off == Off::No && later.off == Off::No)
        });
        if later.is_some() && (stayed || has_edges || tries_left == 0) {
            return true;
        }
        probes.unfollow(task.host_tid);
        probes.close_account(account(probes));
    }
    probes.threads.slots.write(slot, Thread { life: Life::Exited, ..blank });
    false
}

/// Fills in a thread's own wait, and gives the head of its account if it has a loop.
fn first_state(
    probes: &Probes,
    target: &Target,
    thread: &mut Thread,
    task: &Task,
    claim: Option<Claim>,
) -> Option<Head> {
    let tid = Tid(thread.tid);
    let node_loop = target.node_loop(tid, task.registers.sp);
    if let Some(found) = &node_loop {
        let site = Site { kind: WaitKind::Epoll, fd: found.backend_fd as u32, sp: 0 };
        thread.own.set(site, Certainty::Known);
    }
    let mut registers = task.registers;
    if task.resumes_poll(tid) {
        registers.call = POLL;
    }
    let is_held = task.off == Off::Stopped && was_interrupted(registers.ax as i64);
    let wait = registers.wait(|_| false).filter(|_| task.off.is_voluntary() || is_held);
    let is_main = tid == target.pid.main_thread();
    let main_loop = if is_main { main_loop(target) } else { MainLoop::No };
    if is_main {
        thread.rules.floor = floor(target, registers.sp).unwrap_or(0);
    }
    let in_python_loop = python::adopt(target, thread, registers.sp, wait.is_some());
    let first_fd = || own_epoll_fds(target.pid).next();
    // Where the loop is known to be epoll, any other wait is inside a callback.
    let may_be_own = |wait: &Wait| {
        wait.site.kind == WaitKind::Epoll
            || (claim.is_none() && (main_loop != MainLoop::Yes || first_fd().is_none()))
    };
    let polled_fd = || target.image.as_ref()?.memory.u32(registers.first_argument());
    let is_connection =
        || polled_fd().is_none_or(|fd| detail::of_fd(probes, tid, fd).peer.is_some());
    let is_timeout = wait.is_some_and(|wait| thread.is_socket_timeout(&wait, is_connection));
    let is_waiting = (wait.filter(may_be_own))
        .is_some_and(|wait| thread.classify(&wait, is_timeout) != WaitRole::Nested);
    let own_fd = || claim.map(|it| it.fd).or_else(|| (main_loop != MainLoop::No).then(first_fd)?);
    let unserved = (!is_waiting).then(own_fd).flatten();
    let now = probes.now();
    if let Some(fd) = unserved {
        thread.own.set(Site { kind: WaitKind::Epoll, fd, sp: 0 }, Certainty::Provisional);
    }
    if task.off == Off::No {
        thread.activity.running_since = if task.is_on_cpu { now } else { 0 };
    } else if family(registers.call) == Family::Receive {
        thread.activity.slept_receiving(registers.call, registers.first_argument() as u32);
    } else if !is_waiting && is_timeout {
        thread.activity.slept_receiving(registers.call, polled_fd().unwrap_or(u32::MAX));
    }
    // A child that Redis forks to save its data runs the same program, and has no loop.
    let is_expected =
        is_main && main_loop != MainLoop::Yes && thread.rules.has(Rules::EXPECTS_LOOP);
    if !is_waiting && node_loop.is_none() && unserved.is_none() && !is_expected && !in_python_loop {
        return None;
    }

    let mut head = Head::zeroed();
    (head.pid, head.holder, head.created, head.booked) = (thread.pid, thread.slot, now, now);
    (head.site, head.certainty) = (thread.own.site, thread.own.certainty);
    head.uv_loop = node_loop.map_or(0, |found| found.address);
    head.has_phases = (node_loop.is_some() && target.has_phases()).into();
    if is_waiting && head.has_phases != 0 {
        head.phase = Phase::Poll;
    }
    (head.stretch.off, head.stretch.off_since) = (task.off, now);
    if is_waiting && !is_held {
        head.state = State::Waiting;
        (thread.call.family, thread.call.is_own) = (Family::Wait, 1);
        head.totals.blocking_waits = 1;
        return Some(head);
    }
    (head.stretch.began, head.stretch.flags) = (now, Stretch::BEFORE_TRACE);
    head.stretch.returned = if is_waiting { 0 } else { now };
    head.state = if is_waiting { State::StoppedInWait } else { State::Busy };
    if is_waiting {
        head.stretch.result = -EINTR as i32;
    } else if node_loop
        .map_or(target.has_phases() && unserved.is_none() && !in_python_loop, |found| {
            !found.has_polled
        })
    {
        head.stretch.flags |= Stretch::STARTUP;
    }
    Some(head)
}

/// What an epoll fd in the process says about its main thread, given its other threads.
fn main_loop(target: &Target) -> MainLoop {
    let is_alone = || target.handle.as_ref().is_some_and(|handle| handle.threads().len() == 1);
    match target.image.as_ref().map(|image| image.profile.main_loop) {
        Some(MainLoop::IfAlone) if is_alone() => MainLoop::IfAlone,
        Some(MainLoop::Yes) => MainLoop::Yes,
        _ => MainLoop::No,
    }
}

/// The depth at and below which the main thread's waits are inside a callback.
fn floor(target: &Target, sp: u64) -> Option<u64> {
    let image = target.image.as_ref().filter(|image| image.profile.runtime == Runtime::Redis)?;
    image.ask(move |modules, memory| redis::command_depth(modules, memory, sp))?
}
