//! Finds the loops that hung before the trace, and so pass no probe. Such a loop leaves an epoll fd
//! that no thread waits on, and its thread is told by its stack or by its library's habits.

use std::collections::BTreeMap;

use loopscope_common::account::Off;
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::{Life, Thread};

use super::adopt::{Claim, adopt_again};
use super::detail;
use super::target::Target;
use super::tracer::Tracer;
use crate::probe::{Probes, Task};
use crate::process::procfs::epoll::{own_epoll_fds, watched_by};
use crate::record::{LimitKind, Runtime, Tid};
use crate::runtime::drivers::{self, Search};

/// A loop that is only busy has been back to its wait by then.
pub const SEARCH_AFTER_NS: u64 = 75_000_000;
/// For as long as a port is found unserved, it is looked at again this often.
const SEARCH_GAP_NS: u64 = 1_000_000_000;
const MOST_THREADS: usize = 256;
const WAS_UNSERVED: &str = "Some stalls may be missed: as the trace began no thread waited on an \
                            epoll fd with a listening socket, and the thread to blame was not found.";

/// A thread that has no loop.
struct Candidate {
    slot: u32,
    tid: Tid,
    task: Task,
}

impl Tracer {
    pub fn search_for_hung_loops(&mut self) {
        let now = self.probes.now();
        for target in self.targets.values_mut().filter(|it| it.search_due.is_some()) {
            if !target.has_unserved_port() {
                self.pace.unsettle(now);
            }
            if target.search_due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let probes = &mut self.probes;
            let fds = unserved_fds(probes, target).into_iter();
            let mut fds: Vec<_> = fds.map(|fd| (fd, port_of(probes, target, fd))).collect();
            fds.sort_by_key(|(_, port)| port.is_none());
            let port = fds.first().and_then(|(_, port)| port.clone());
            let was_unserved = target.has_unserved_port();
            let mut threads = Vec::new();
            if !fds.is_empty() && !was_unserved {
                let has_loop =
                    self.watches.values().any(|it| it.pid == target.pid && it.has_waited);
                let is_firm;
                (threads, is_firm) = inside_loops(probes, target, has_loop, port.is_some());
                // Beside a loop that runs, an fd may well be idle, and the threads be that loop's.
                fds.retain(|(_, port)| is_firm || !has_loop || port.is_some());
            }
            for (&slot, &(fd, _)) in threads.iter().zip(&fds) {
                adopt_again(probes, target, slot, Claim { fd, is_sure: fds.len() == 1 });
            }
            target.limits.retain(|limit| limit.kind != LimitKind::UnservedWait);
            if let Some(port) = port.filter(|_| threads.is_empty()) {
                let sentence = format!(
                    "A loop may have hung before the trace: no thread waits on the epoll fd that \
                     watches {port}, and none shows signs of being inside a loop."
                );
                target.limit(LimitKind::UnservedWait, sentence);
                target.search_due = Some(now + SEARCH_GAP_NS);
            } else if was_unserved {
                target.limit(LimitKind::StallsMissed, WAS_UNSERVED);
            }
            if target.announced.is_some() || target.may_hide_stalls() {
                target.announce(&mut self.journal, now);
            }
        }
    }
}

impl Target {
    fn has_unserved_port(&self) -> bool {
        self.limits.iter().any(|limit| limit.kind == LimitKind::UnservedWait)
    }
}

/// The lowest fd of each epoll instance that nothing waits on, and that has no known loop.
fn unserved_fds(probes: &Probes, target: &Target) -> Vec<u32> {
    let mut copies = BTreeMap::<u64, Vec<u32>>::new();
    for fd in own_epoll_fds(target.pid) {
        if let Some(epoll) = probes.object_of(target.pid.main_thread(), fd) {
            copies.entry(epoll).or_default().push(fd);
        }
    }
    copies.retain(|&epoll, fds| {
        probes.is_awaited(epoll) == Some(false)
            && !fds.iter().any(|&fd| probes.has_loop_on(target.pid.0, fd))
    });
    let mut fds: Vec<_> = copies.into_values().map(|fds| fds[0]).collect();
    fds.sort_unstable();
    fds
}

/// The address of a listening socket that an epoll fd watches.
fn port_of(probes: &Probes, target: &Target, fd: u32) -> Option<String> {
    let watched = watched_by(target.pid, fd).into_iter();
    let mut sockets = watched.map(|fd| detail::of_fd(probes, target.pid.main_thread(), fd));
    sockets.find(|it| it.state.as_deref() == Some("listen"))?.local
}

/// The slots of the threads that seem to be inside loops, by the best sign that any has; and whether
/// that sign shows each to have a loop of its own.
fn inside_loops(
    probes: &Probes,
    target: &Target,
    has_loop: bool,
    has_port: bool,
) -> (Vec<u32>, bool) {
    let Some((image, handle)) = target.image.as_ref().zip(target.handle.as_ref()) else {
        return (Vec::new(), false);
    };
    let candidate = |thread: Thread| {
        // One `poll` or `select` may be the very call in which a callback hangs.
        let is_free = thread.own.site.kind == WaitKind::None
            || (!thread.own.site.kind.has_fd() && thread.own.certainty == Certainty::Provisional);
        let (slot, tid) = (thread.slot, Tid(thread.tid));
        let task = (is_free && thread.life == Life::Traced).then(|| probes.task(tid))??;
        Some(Candidate { slot, tid, task })
    };
    let threads = target.threads.slots().map(|&slot| probes.threads.slots.read(slot));
    let mut candidates: Vec<_> = threads.filter_map(candidate).take(MOST_THREADS).collect();

    // A JVM has many threads and selectors, and no loop in native code.
    let stacks = candidates.iter().filter(|_| target.runtime() != Runtime::Jvm);
    let stacks: Vec<_> = stacks.map(|it| (it.slot, it.task.registers.sp)).collect();
    let by_stack = image.ask(move |modules, memory| {
        let mut search = Search::new(modules, memory);
        let is_inside = |&(_, sp): &_| search.is_inside_loop(sp) == Some(true);
        stacks.into_iter().filter(is_inside).map(|(slot, _)| slot).collect::<Vec<_>>()
    });
    if let Some(slots) = by_stack.filter(|slots| !slots.is_empty()) {
        return (slots, image.profile.library.as_ref().is_none_or(|it| it.name != "tokio"));
    }
    if target.runtime() == Runtime::Python {
        let is_loop = has_port || drivers::has_gevent(&image.modules);
        candidates.retain(|it| is_loop && it.tid == target.pid.main_thread());
        return (candidates.iter().map(|it| it.slot).collect(), false);
    }
    candidates.retain(|it| {
        handle.thread_name(it.tid).is_some_and(|name| drivers::is_named_like_a_loop(&name))
    });
    // Workers without work sleep on a lock, all at one depth of their stacks.
    let depth = |it: &Candidate| {
        let sp = it.task.registers.sp;
        image.modules.mapping_at(sp).map_or(0, |stack| stack.end - sp)
    };
    let idle_depth = candidates.iter().filter(|it| it.task.off == Off::Lock).map(depth).min();
    candidates.retain(|it| it.task.off != Off::Lock || (!has_loop && Some(depth(it)) > idle_depth));
    candidates.sort_by_key(|it| (it.task.off == Off::Lock, it.tid));
    (candidates.iter().map(|it| it.slot).collect(), false)
}
