//! The traced threads: which row each one counts in, and what each has done.

use std::collections::BTreeSet;

use loopscope_common::activity::{Activity, Counts};
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::Thread;

use super::detail;
use super::group::{Group, GroupKey, MOST_NAMES, folded};
use super::row::Row;
use super::tracer::Tracer;
use crate::analysis::waste;
use crate::probe::governor::Ticks;
use crate::probe::slots::field;
use crate::record::{Model, Pid, Runtime, Tid};

/// A thread's model follows what it did in about this long.
const MODEL_WINDOW_NS: u64 = 2_000_000_000;

/// The slots of one process's threads.
#[derive(Default)]
pub struct Threads {
    slots: BTreeSet<u32>,
    /// One has come, gone or execed since the process's pool was last read.
    pub have_changed: bool,
}

impl Threads {
    pub fn slots(&self) -> impl Iterator<Item = &u32> {
        self.slots.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn add(&mut self, slot: u32) {
        self.have_changed |= self.slots.insert(slot);
    }

    pub fn remove(&mut self, slot: u32) {
        self.have_changed |= self.slots.remove(&slot);
    }
}

/// The agent's note of a thread's slot.
pub struct Member {
    pub pid: Pid,
    pub tid: Tid,
    pub execs: u32,
    pub account: u32,
    pub loop_slot: u32,
    pub is_gone: bool,
    /// Its count of switches, if surveys have nothing to do until it runs again.
    pub asleep_at: Option<u64>,
    group: Option<GroupKey>,
    ticks: Ticks,
    /// Its counts at the last survey, and when that was.
    surveyed: (Counts, u64),
    /// The same for when its model's window opened, and for when its counts last went into a row.
    window: (Counts, u64),
    booked: (Counts, u64),
}

impl Member {
    pub fn new(pid: Pid, tid: Tid, now: u64) -> Self {
        let start = (Counts::default(), now);
        Self {
            pid,
            tid,
            execs: 0,
            account: 0,
            loop_slot: 0,
            is_gone: false,
            asleep_at: None,
            group: None,
            ticks: Ticks::default(),
            surveyed: start,
            window: start,
            booked: start,
        }
    }

    /// Moves its times on as if it had been in the surveys that it slept through, up to `last`.
    fn wake(&mut self, last: u64) {
        if self.asleep_at.take().is_none() || last <= self.surveyed.1 {
            return;
        }
        self.ticks.add(&Counts::default(), last - self.surveyed.1);
        if self.booked.1 == self.surveyed.1 {
            self.booked.1 = last;
        }
        self.surveyed.1 = last;
        let age_ns = last.saturating_sub(self.window.1);
        if age_ns >= MODEL_WINDOW_NS {
            self.window = (self.surveyed.0, last - age_ns % MODEL_WINDOW_NS);
        }
    }
}

impl Tracer {
    /// Adds what threads have done to their rows, and looks into any waste.
    pub fn survey(&mut self) {
        let (threads, now) = (&self.probes.threads.slots, self.probes.now());
        let has_run = |&(&slot, member): &(&u32, &Member)| {
            member.asleep_at != Some(threads.get(slot, field!(Thread, activity.counts.switches)))
                || threads.get(slot, field!(Thread, activity.running_since)) != 0
        };
        let slots: Vec<_> = self.members.iter().filter(has_run).map(|(&slot, _)| slot).collect();
        self.survey_these(&slots);
        self.surveyed_at = now;
    }

    /// Has the next survey take in all threads of a process, whether or not they have run.
    pub fn wake_threads(&mut self, pid: Pid) -> Option<()> {
        for slot in self.targets.get(&pid)?.threads.slots() {
            self.members.get_mut(slot)?.wake(self.surveyed_at);
        }
        Some(())
    }

    pub fn survey_these(&mut self, slots: &[u32]) {
        for &slot in slots {
            self.survey_one(slot);
        }
        for group in self.groups.values_mut() {
            group.introduce(&mut self.journal);
        }
    }

    fn survey_one(&mut self, slot: u32) -> Option<()> {
        let activity = self.probes.threads.slots.get(slot, field!(Thread, activity));
        let exited_at = self.probes.threads.slots.get(slot, field!(Thread, exited_at));
        let now = if exited_at == 0 { self.probes.now() } else { exited_at };
        self.end_old_hunt(slot, now);
        let member = self.members.get_mut(&slot)?;
        member.wake(self.surveyed_at);
        let counts = Counts { cpu_ns: activity.cpu_ns(now), ..activity.counts }
            .zip(member.surveyed.0, u64::max);
        let (before, then) = std::mem::replace(&mut member.surveyed, (counts, now));
        let recent = counts.since(before);
        self.levels.suspicion =
            self.levels.suspicion.max(member.ticks.add(&recent, now.saturating_sub(then)));
        let (opening, opened) = member.window;
        if recent == Counts::default()
            && !member.ticks.is_suspect()
            && !self.hunts.contains_key(&slot)
            && waste::model(&counts.since(opening), now.saturating_sub(opened)).is_none()
        {
            member.asleep_at = Some(counts.switches);
        }
        if let Some(target) = self.targets.get_mut(&member.pid) {
            target.gear.usage = target.gear.usage.plus(recent);
        }
        if self.watches.get(&member.loop_slot).is_some_and(|watch| watch.row.shown.is_some()) {
            self.leave_group(slot);
        } else {
            self.classify(slot, &activity, now);
        }
        let booked = self.members.get(&slot)?.booked.0;
        let row = self.row_of(slot)?;
        row.counts = row.counts.plus(counts.since(booked));
        self.members.get_mut(&slot)?.booked = (counts, now);
        // All waste is in calls.
        if recent.waits + recent.receives + recent.sends + recent.scan_ns == 0 {
            return Some(());
        }
        let found = waste::findings(&recent, now.saturating_sub(then));
        self.look_into(slot, &found, &activity.waste_fds, now)
    }

    pub fn row_of(&mut self, slot: u32) -> Option<&mut Row> {
        let member = self.members.get(&slot)?;
        match &member.group {
            Some(key) => self.groups.get_mut(key).map(|group| &mut group.row),
            None => self
                .watches
                .get_mut(&member.loop_slot)
                .map(|watch| &mut watch.row)
                .filter(|row| row.shown.is_some()),
        }
    }

    pub fn leave_group(&mut self, slot: u32) -> Option<()> {
        let key = self.members.get_mut(&slot)?.group.take()?;
        self.groups.get_mut(&key)?.threads -= 1;
        Some(())
    }

    /// Puts a thread that has no loop in the group for its model.
    fn classify(&mut self, slot: u32, activity: &Activity, now: u64) -> Option<()> {
        let member = self.members.get_mut(&slot)?;
        let (counts, (opening, opened)) = (member.surveyed.0, member.window);
        let model = waste::model(&counts.since(opening), now.saturating_sub(opened));
        let is_window_over = now >= opened + MODEL_WINDOW_NS;
        if is_window_over {
            member.window = (counts, now);
        }
        let model =
            model.filter(|&model| member.group.as_ref().is_none_or(|key| key.model != model))?;
        // A thread that spins on its own wait is a loop, though that may not have been shown yet.
        let own = self.probes.threads.slots.get(slot, field!(Thread, own));
        if model == Model::BusyPoll
            && matches!(own.certainty, Certainty::Confirmed | Certainty::Known)
            && (own.site.kind.has_fd() || counts.since(opening).spin_passes != [0, 0])
        {
            return None;
        }
        let (pid, tid, began) = (member.pid, member.tid, member.booked.1);
        let target = self.targets.get_mut(&pid)?;
        if target.image.is_none() {
            target.look_again(now);
        }
        if !target.is_settled() && model == Model::Blocking
            || target.image.is_none() && !target.is_named
        {
            return None;
        }
        if model == Model::Blocking {
            // Nearly every program reads a pipe now and then. That is its model only if it has no other.
            let fd_type =
                detail::of_fd(&self.probes, pid.main_thread(), activity.waste_fds.blocked_fd)
                    .fd_type;
            let is_socket = matches!(fd_type.as_deref(), Some("tcp" | "udp" | "unix" | "socket"));
            let is_socket = is_socket
                || loopscope_common::x86_64::needs_socket(activity.waste_fds.blocked_call);
            let has_loop =
                || self.watches.values().any(|watch| watch.pid == pid && watch.row.shown.is_some());
            if target.runtime() == Runtime::Node
                || !(is_socket || (is_window_over && target.is_named && !has_loop()))
            {
                return None;
            }
        }
        let name = match target.handle.as_ref().and_then(|handle| handle.thread_name(tid)) {
            Some(name) => folded(&name),
            // It has exited, as the thread of a short connection does.
            None => (self.groups.keys().find(|key| (key.pid, key.model) == (pid, model)))
                .map_or("*".into(), |key| key.name.clone()),
        };
        let mut key = GroupKey { pid, model, name };
        if !self.groups.contains_key(&key)
            && self.groups.keys().filter(|key| key.pid == pid).count() >= MOST_NAMES
        {
            key.name = "*".into();
        }
        let began = began.max(now.saturating_sub(MODEL_WINDOW_NS));
        self.groups
            .entry(key.clone())
            .or_insert_with(|| Group::new(&key, tid, began, target, &mut self.journal))
            .join();
        self.leave_group(slot);
        self.members.get_mut(&slot)?.group = Some(key);
        Some(())
    }
}
