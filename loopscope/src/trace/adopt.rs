//! Taking on processes that are running already. Each thread is somewhere when the tool comes,
//! asleep in its wait or deep in a stall, and may never pass a probe; so its first state is read
//! from the kernel. Threads that start later are taken on by the probes.

use std::collections::{BTreeSet, HashMap};

use bytemuck::Zeroable;
use loopscope_common::account::{Account, Off, Phase, State, Stretch};
use loopscope_common::call::{EINTR, Family, Site, Wait, WaitKind, was_interrupted};
use loopscope_common::own_wait::{Standing, Verdict};
use loopscope_common::thread::{Life, Rules, Thread};
use loopscope_common::x86_64::{POLL, family};

use super::python;
use super::target::Target;
use super::tracer::Tracer;
use crate::failure::Failure;
use crate::probe::slots::field;
use crate::probe::{Probes, Task};
use crate::process::epoll::own_epoll_fd;
use crate::process::{Handle, Launch, Memory, Tid, binaries_of};
use crate::record::Runtime;
use crate::runtime::{MainLoop, redis};

/// How often to start over with a thread that moves while it is being read.
const TRIES: usize = 5;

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
        if let Some(elf) = binaries.find(|elf| elf.symbol("uv_run").is_some()) {
            target.probe_libuv(&mut self.probes, &elf);
        }
        self.targets.insert(pid, target);
        Ok(())
    }
}

/// Returns whether any thread is traced.
fn adopt_threads(probes: &mut Probes, target: &mut Target) -> bool {
    let mut seen = BTreeSet::new();
    let mut shared = HashMap::new();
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
                any |= adopt_thread(probes, target, tid, slot, &mut shared);
            } else {
                target.limit(format!(
                    "Some threads are not traced: there is room for {}.",
                    probes.room.threads
                ));
            }
        }
    }
    any
}

/// `shared` holds the account of each wait fd met so far in the process.
fn adopt_thread(
    probes: &mut Probes,
    target: &Target,
    tid: Tid,
    slot: u32,
    shared: &mut HashMap<u32, u32>,
) -> bool {
    let blank =
        Thread { slot, pid: target.pid.0, tid: tid.0, life: Life::Traced, ..Thread::zeroed() };
    let is_ours = |task: &Task| {
        !task.is_exiting && target.handle.as_ref().is_some_and(|handle| handle.has_thread(tid))
    };
    let mut claimed = None;
    for tries_left in (0..TRIES).rev() {
        let Some(task) = probes.task(tid).filter(is_ours) else { break };
        let mut thread = Thread { host_tid: task.host_tid, rules: target.rules(), ..blank };
        let account = first_state(target, &mut thread, &task, probes.now());
        let site = thread.own.site;
        let joined = shared.get(&site.fd).copied().filter(|_| site.kind.has_fd());
        if account.is_some() && joined.is_none() {
            claimed = claimed.or_else(|| probes.accounts.claim());
        }
        if let Some(slot) = claimed {
            // A slot that an earlier try took has to be used, if only to be given back.
            let mut account = account.unwrap_or_else(Account::zeroed);
            account.head.state =
                if account.head.state == State::Free { State::Ended } else { account.head.state };
            (account.head.slot, account.head.pid) = (slot, thread.pid);
            probes.accounts.slots.write(slot, account);
        }
        thread.account = joined.or(claimed).unwrap_or(0);
        probes.threads.slots.write(slot, thread);
        if !probes.follow(&thread) {
            break;
        }
        let later = probes.task(tid).filter(is_ours);
        let current = probes.threads.slots.read(slot);
        let has_edges = current.account != thread.account
            || (joined.is_none()
                && probes.accounts.slots.get(thread.account, field!(Account, sequence)) != 0);
        let stayed = later.is_some_and(|later| {
            task.slept_until(&later) || (task.off == Off::No && later.off == Off::No)
        });
        if later.is_some() && (stayed || has_edges || tries_left == 0) {
            if let Some(slot) = joined {
                let waiters = probes.accounts.slots.get(slot, field!(Account, head.waiters));
                probes.accounts.slots.set(slot, field!(Account, head.waiters), waiters + 1);
                let others = probes.accounts.slots.get(slot, field!(Account, head.joined));
                probes.accounts.slots.set(slot, field!(Account, head.joined), others + 1);
            } else if site.kind.has_fd() {
                shared.insert(site.fd, thread.account);
            }
            return true;
        }
        probes.unfollow(task.host_tid);
    }
    probes.threads.slots.write(slot, Thread { life: Life::Exited, ..blank });
    false
}

/// Fills in a thread's own wait, and gives the account of its loop if it has one.
fn first_state(target: &Target, thread: &mut Thread, task: &Task, now: u64) -> Option<Account> {
    let tid = Tid(thread.tid);
    let node_loop = target.node_loop(tid, task.registers.sp);
    if let Some(found) = &node_loop {
        let site = Site { kind: WaitKind::Epoll, fd: found.backend_fd as u32, sp: 0 };
        thread.own.set(site, Standing::Known);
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
    // Where the loop is known to be epoll, any other wait is inside a callback.
    let may_be_own = |wait: &Wait| {
        main_loop != MainLoop::Yes
            || wait.site.kind == WaitKind::Epoll
            || own_epoll_fd(target.pid).is_none()
    };
    let is_waiting =
        wait.filter(may_be_own).is_some_and(|wait| thread.judge(&wait) != Verdict::Nested);
    let unserved =
        (!is_waiting && main_loop != MainLoop::No).then(|| own_epoll_fd(target.pid)).flatten();
    if let Some(fd) = unserved {
        thread.own.set(Site { kind: WaitKind::Epoll, fd, sp: 0 }, Standing::Provisional);
    }
    if task.off == Off::No {
        thread.activity.running_since = if task.is_on_cpu { now } else { 0 };
    } else if family(registers.call) == Family::Receive {
        thread.activity.slept_receiving(registers.call, registers.first_argument() as u32);
    } else if !is_waiting && wait.is_some_and(|wait| thread.is_socket_timeout(&wait)) {
        let fd =
            target.image.as_ref().and_then(|image| image.memory.u32(registers.first_argument()));
        thread.activity.slept_receiving(registers.call, fd.unwrap_or(u32::MAX));
    }
    // A child that Redis forks to save its data runs the same program, and has no loop.
    let is_expected =
        is_main && main_loop != MainLoop::Yes && thread.rules.has(Rules::EXPECTS_LOOP);
    if !is_waiting && node_loop.is_none() && unserved.is_none() && !is_expected && !in_python_loop {
        return None;
    }

    let mut account = Account::zeroed();
    let head = &mut account.head;
    (head.holder, head.created, head.booked) = (thread.slot, now, now);
    (head.site, head.standing) = (thread.own.site, thread.own.standing);
    head.uv_loop = node_loop.map_or(0, |found| found.address);
    head.has_phases = (node_loop.is_some() && target.has_phases()).into();
    if is_waiting && head.has_phases != 0 {
        head.phase = Phase::Poll;
    }
    (head.stretch.off, head.stretch.off_since) = (task.off, now);
    if is_waiting && !is_held {
        (head.state, head.waiters) = (State::Waiting, 1);
        (thread.call.family, thread.call.is_own) = (Family::Wait, 1);
        head.totals.blocking_waits = 1;
        return Some(account);
    }
    (head.stretch.began, head.stretch.flags) = (now, Stretch::BEFORE_TRACE);
    head.state = if is_waiting { State::Held } else { State::Busy };
    if is_waiting {
        head.stretch.result = -EINTR as i32;
    } else if node_loop
        .map_or(target.has_phases() && unserved.is_none() && !in_python_loop, |found| {
            !found.has_polled
        })
    {
        head.stretch.flags |= Stretch::STARTUP;
    }
    Some(account)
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
