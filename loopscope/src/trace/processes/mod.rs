//! The traced processes: takes them on, and hands each what the probes say of it.

mod adoption;
pub mod budget;
mod hung;
mod idle;
mod looks;
mod newcomers;
mod pool;
mod process;
mod program;
mod status;
mod survey;
mod target;
mod threads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::newcomers::Newcomers;
use self::process::TracedProcess;
pub use self::target::Target;
use super::schedule::Needs;
use super::tracer::Context;
use crate::failure::Failure;
use crate::probe::{LoopSlot, LoopWait, Lost, Message, ThreadSlot};
use crate::process::Handle;
use crate::process::handle::is_32_bit;
use crate::reader::Libuv;
use crate::record::{Limit, LimitKind, Pid};

const QUIET_FOR_NS: u64 = 1_000_000_000;
const STALLS_LOST: &str = "Some stalls may be missed: the probes' messages came faster than they \
                           were read; trace fewer processes, or raise --threshold.";

#[derive(Default)]
pub struct Processes {
    all: BTreeMap<Pid, Box<TracedProcess>>,
    /// The daemon has too many to visit each at every tick. One that is not awake is left alone until
    /// the probes tell of it, or one of its loops is no longer in the wait that `resting` has for it.
    awake: BTreeSet<Pid>,
    resting: Vec<(Pid, LoopSlot, LoopWait)>,
    /// Of all that have gone to rest since they were last woken together.
    needs_of_resting: Needs,
    quiet: Quiet,
    newcomers: Newcomers,
    /// The process that each slot was last given to.
    loops: BTreeMap<LoopSlot, Pid>,
    /// Those that were named, and could not be taken on.
    refused: Vec<Pid>,
    /// Whether this tick has asked each thread if it has execed.
    has_listed_threads: bool,
    /// As of the last interval.
    lost: Lost,
}

/// Among many processes, those that use next to no CPU are left out of the governor's windows: until
/// they wake, an interval or a burst is due, or this time has come.
#[derive(Default)]
struct Quiet {
    pids: BTreeSet<Pid>,
    until: u64,
    /// The largest share that tracing took of one, in its last window.
    dearest: f64,
}

impl Processes {
    pub fn iter(&self) -> impl Iterator<Item = &TracedProcess> {
        self.all.values().map(|process| &**process)
    }

    pub fn get(&self, pid: Pid) -> Option<&TracedProcess> {
        Some(self.all.get(&pid)?)
    }

    /// This wakes it.
    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut TracedProcess> {
        self.all.get_mut(&pid).inspect(|_| _ = self.awake.insert(pid)).map(|process| &mut **process)
    }

    fn get_or_add(&mut self, pid: Pid, new: impl FnOnce() -> TracedProcess) -> &mut TracedProcess {
        self.awake.insert(pid);
        self.all.entry(pid).or_insert_with(|| new().into())
    }

    fn each_awake(&mut self, mut visit: impl FnMut(&mut TracedProcess)) {
        self.awake.retain(|pid| self.all.get_mut(pid).map(|process| visit(process)).is_some());
    }

    /// Visits all but the quiet ones, and wakes those for which it gives true.
    fn wake_if(&mut self, mut visit: impl FnMut(&mut TracedProcess) -> bool) {
        let others = self.all.iter_mut().filter(|(pid, _)| !self.quiet.pids.contains(pid));
        self.awake.extend(others.filter_map(|(&pid, process)| visit(process).then_some(pid)));
    }

    pub fn end_quiet(&mut self, now: u64) {
        self.quiet = Quiet { until: now + QUIET_FOR_NS, ..Quiet::default() };
    }

    fn wake_all(&mut self) {
        self.awake = self.all.keys().copied().collect();
        (self.resting, self.needs_of_resting) = Default::default();
    }

    /// Ends a tick: lets those rest that have nothing under way, and says when the next is needed.
    pub fn rest(&mut self) -> Needs {
        let mut needs = self.needs_of_resting;
        if !self.awake.is_empty() {
            self.resting.retain(|(pid, ..)| !self.awake.contains(pid));
        }
        self.awake.retain(|pid| {
            let Some(process) = self.all.get(pid) else { return false };
            let own = process.needs();
            needs = needs.and(own);
            let Some(waits) = process.rest().filter(|_| own.due.is_none() && !own.is_immediate)
            else {
                return true;
            };
            self.resting.extend(waits.map(|(slot, wait)| (*pid, slot, wait)));
            self.needs_of_resting = self.needs_of_resting.and(own);
            false
        });
        needs
    }

    pub fn adopt(&mut self, cx: &mut Context, handle: Handle, is_named: bool) {
        self.get_or_add(handle.pid(), || {
            let mut target = Target::new(cx, handle.pid(), Some(handle), is_named);
            target.look(cx.now());
            let mut process = TracedProcess::adopting(target);
            process.equip(cx);
            process
        });
    }

    pub fn adopt_before_exec(
        &mut self,
        cx: &mut Context,
        handle: Handle,
        name: String,
        libuv: Option<Arc<Libuv>>,
    ) {
        let mut target = Target::new(cx, handle.pid(), Some(handle), true);
        target.status.name = name;
        self.get_or_add(target.pid, || TracedProcess::adopting(target)).set_libuv(cx, libuv);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.newcomers.is_empty()
    }

    pub fn is_adopting(&self) -> bool {
        self.iter().any(TracedProcess::is_adopting)
    }

    pub fn take_refused(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.refused)
    }

    /// Reads the probes, and has each process act on that. The order matters: a message's loop and
    /// that loop's thread were set up before it was sent, so each is read after what may refer to it.
    pub fn observe(&mut self, cx: &mut Context, is_last: bool) {
        self.take_answers(cx);
        let (messages, loops) = (cx.backend.messages(), cx.backend.loops().take_new());
        let (threads, now) = (cx.backend.threads().take_new(), cx.now());
        let loops = self.take_on(cx, threads, loops, is_last);
        let lists_all = is_last || cx.schedule.lists_all_threads(now);
        self.has_listed_threads = lists_all || now >= cx.levels.window_due();
        if lists_all || (self.has_listed_threads && now >= self.quiet.until) {
            self.end_quiet(now);
        }
        if self.has_listed_threads {
            self.wake_if(|process| process.refresh_threads(cx));
        }
        for (pid, slot, first) in loops {
            self.loops.insert(slot, pid);
            match self.get_mut(pid) {
                Some(process) => process.add_loop(slot, first),
                None => cx.backend.loops().release(slot),
            }
        }
        messages.into_iter().for_each(|message| self.deliver(cx, message));
        let probes = cx.backend.loops();
        let moved = self.resting.iter().filter(|(_, slot, wait)| probes.wait(*slot) != *wait);
        self.awake.extend(moved.map(|it| it.0));
        self.awake.iter().for_each(|pid| _ = self.quiet.pids.remove(pid));
        self.each_awake(|process| process.step(cx, now, is_last));
    }

    /// Adds the threads that need not wait, and gives the loops that need not.
    fn take_on(
        &mut self,
        cx: &mut Context,
        threads: Vec<ThreadSlot>,
        loops: Vec<(LoopSlot, ThreadSlot)>,
        is_last: bool,
    ) -> Vec<(Pid, LoopSlot, ThreadSlot)> {
        let now = cx.now();
        let mut threads: Vec<_> =
            threads.into_iter().map(|it| (cx.backend.threads().state(it).pid, it)).collect();
        let mut loops: Vec<_> = loops
            .into_iter()
            .map(|(it, first)| (Pid(cx.backend.loops().head(it).pid), it, first))
            .collect();
        threads.retain(|&(pid, slot)| {
            self.all.contains_key(&pid) || !self.newcomers.holds_thread(pid, slot, now)
        });
        loops.retain(|&(pid, slot, first)| !self.newcomers.holds_loop(pid, slot, first));
        for (pid, newcomer) in self.newcomers.take_due(cx, now, is_last) {
            threads.extend(newcomer.threads.into_iter().map(|slot| (pid, slot)));
            loops.extend(newcomer.loops.into_iter().map(|(slot, first)| (pid, slot, first)));
        }
        if !loops.is_empty() || !threads.is_empty() {
            cx.schedule.note_change(now);
        }
        threads.into_iter().for_each(|(pid, slot)| self.add_thread(cx, pid, slot));
        loops
    }

    fn add_thread(&mut self, cx: &mut Context, pid: Pid, slot: ThreadSlot) {
        let process = self.get_or_add(pid, || {
            let handle = Handle::open(pid);
            // If it is still traced, the handle is not on a later owner of its pid.
            let is_ours = cx.backend.threads().state(slot).exit.is_none();
            let mut target =
                Target::new(cx, pid, handle.as_ref().ok().filter(|_| is_ours).cloned(), false);
            if let Err(Failure::Trace(why)) = handle
                && !is_32_bit(pid)
            {
                target.status.limit(LimitKind::Unreadable, format!("No phases or stacks: {why}."));
            }
            let mut process = TracedProcess::new(target);
            process.equip(cx);
            process
        });
        process.add_thread(cx, slot);
    }

    fn deliver(&mut self, cx: &mut Context, message: Message) {
        let slot = LoopSlot(match &message {
            Message::Sample(sample) => sample.head.loop_slot,
            Message::Profile(sample) => sample.0.loop_slot,
            Message::FirstCall(call) => call.sample.head.loop_slot,
            Message::Stall(stall) => stall.loop_slot,
            Message::Iteration(iteration) => iteration.loop_slot,
        });
        // A spin may be inside a callback, and so a stall as well.
        if let Message::Sample(sample) = &message
            && sample.head.is_wasting != 0
            && let Some(process) =
                self.get_mut(cx.backend.threads().state(ThreadSlot(sample.head.thread)).pid)
        {
            process.add_waste_sample(cx, sample);
        }
        let unclaimed = match self.loops.get(&slot).copied().and_then(|pid| self.get_mut(pid)) {
            Some(process) => process.deliver(cx, slot, message),
            None => Some(message),
        };
        match unclaimed {
            Some(Message::FirstCall(call)) => cx.backend.forget_sync_calls(call.key, call.group),
            Some(Message::Stall(_)) if self.newcomers.has_loop(slot) => cx.journal.lose_stall(),
            _ => {}
        }
    }

    /// Returns whether they call for a tick.
    pub fn take_answers(&mut self, cx: &mut Context) -> bool {
        let (mut needs_tick, mut children) = (false, Vec::new());
        for pid in &self.awake {
            let Some(process) = self.all.get_mut(pid) else { continue };
            let answered = process.take_answers(cx);
            needs_tick |= answered.needs_tick;
            match answered.adopted {
                Some((false, true)) => self.refused.push(*pid),
                Some((true, _)) if cx.settings.children => {
                    children.extend(process.target.handle.iter().flat_map(Handle::children))
                }
                _ => {}
            }
        }
        children.into_iter().flat_map(Handle::open).for_each(|child| self.adopt(cx, child, false));
        needs_tick
    }

    pub fn awaits_answers(&self) -> bool {
        self.iter().any(|it| it.awaits_answers() && it.target.reader.may_have_answers())
    }

    /// Writes the last Records of what has ended, and frees its slots.
    pub fn remove_ended(&mut self, cx: &mut Context) {
        if !self.has_listed_threads {
            return;
        }
        self.each_awake(|process| process.remove_exited_threads(cx));
        if !cx.settings.policy.is_open_ended
            && self.newcomers.is_empty()
            && self.iter().all(TracedProcess::has_exited)
        {
            cx.journal.begin_ending();
        }
        let before = self.all.len();
        self.all.retain(|pid, process| !(self.awake.contains(pid) && process.remove_ended(cx)));
        if self.all.len() < before && self.needs_of_resting.is_urgent {
            self.wake_all();
        }
        cx.backend.tidy();
    }

    pub fn survey(&mut self, cx: &mut Context) {
        self.wake_if(|process| process.survey(cx));
    }

    pub fn write_intervals(&mut self, cx: &mut Context) {
        let quiet = std::mem::take(&mut self.quiet);
        self.wake_if(|process| process.write_intervals(cx));
        self.quiet = quiet;
        // The probes cannot tell whose threads or stalls they had no room for, so each process says it.
        let before = std::mem::replace(&mut self.lost, cx.lost());
        if self.lost.slots > before.slots {
            self.state_limit(cx, &cx.backend.room().limit());
        }
        if self.lost.stalls > before.stalls {
            self.state_limit(cx, &LimitKind::StallsMissed.because(STALLS_LOST));
        }
    }

    fn state_limit(&mut self, cx: &mut Context, limit: &Limit) {
        self.all.values_mut().for_each(|process| process.state_limit(cx, limit));
    }

    /// Gives the processes that are still held.
    pub fn write_summaries(self, cx: &mut Context) -> Vec<Handle> {
        self.all.into_values().filter_map(|process| process.finish(cx)).collect()
    }
}
