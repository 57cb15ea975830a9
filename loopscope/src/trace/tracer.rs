//! The agent's loop: from what the probes gathered to Records, one tick at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use loopscope_common::account::{Account, State};
use loopscope_common::own_wait::Standing;
use loopscope_common::thread::{Life, Thread};

use super::group::{Group, GroupKey};
use super::journal::Journal;
use super::levels::Levels;
use super::members::Member;
use super::pace::Pace;
use super::sampling::AT_ONCE;
use super::target::Target;
use super::waste::Hunt;
use super::watch::{Watch, rules_of};
use super::{SAMPLE_AFTER, Settings};
use crate::analysis;
use crate::failure::Failure;
use crate::probe::slots::field;
use crate::probe::{Event, Probes};
use crate::process::{ElfCache, Handle, Pid, Tid};
use crate::record::{Body, Exit};

pub struct Tracer {
    pub probes: Probes,
    pub journal: Journal,
    pub settings: Settings,
    pub binaries: ElfCache,
    pub targets: BTreeMap<Pid, Target>,
    /// By the slot of their account.
    pub watches: BTreeMap<u32, Watch>,
    pub sample_after_ns: u64,
    /// By their slot.
    pub members: BTreeMap<u32, Member>,
    pub hunts: BTreeMap<u32, Hunt>,
    pub groups: BTreeMap<GroupKey, Group>,
    pub levels: Levels,
    /// How long the last tick spent on stalls and their samples.
    pub last_work: Duration,
    /// When the last survey of all threads began.
    pub surveyed_at: u64,
    pub pace: Pace,
    interval_due: Option<u64>,
    deadline: Option<u64>,
}

impl Tracer {
    pub fn new(probes: Probes, journal: Journal, settings: Settings) -> Self {
        let mut binaries = ElfCache::default();
        if settings.is_daemon {
            binaries.share_among_copies();
        }
        Self {
            levels: Levels::new(&settings, probes.now()),
            probes,
            journal,
            sample_after_ns: SAMPLE_AFTER.min(settings.threshold / 2).as_nanos() as u64,
            settings,
            binaries,
            targets: BTreeMap::new(),
            watches: BTreeMap::new(),
            members: BTreeMap::new(),
            hunts: BTreeMap::new(),
            groups: BTreeMap::new(),
            last_work: Duration::ZERO,
            surveyed_at: 0,
            pace: Pace::default(),
            interval_due: None,
            deadline: None,
        }
    }

    /// Does what is due, and says how long until there is more; `None` once the time is up.
    pub fn tick(&mut self) -> Option<Duration> {
        self.catch_up(false);
        if self.pace.is_thorough {
            self.reap();
        }

        let now = self.probes.now();
        let interval = self.settings.interval.as_nanos() as u64;
        if self.interval_due.is_none() {
            self.deadline = self
                .settings
                .duration
                .map(|duration| now.saturating_add(duration.as_nanos() as u64));
        }
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return None;
        }
        let mut due = *self.interval_due.get_or_insert(now.saturating_add(interval));
        if now >= due.min(self.levels.window_due()) {
            self.survey();
            self.govern();
        } else if !self.probes.mode.sees_calls() {
            // Detaching cannot fail.
            let _ = self.probes.see_calls(false);
        }
        if now >= due {
            self.write_intervals();
            self.levels.end_interval();
            if self.settings.is_daemon {
                self.binaries.close_unused(Instant::now());
            }
            due += ((now - due) / interval + 1) * interval;
            self.interval_due = Some(due);
        }
        if self.pace.is_thorough {
            self.pace.must_read_at_once = self.targets.values().any(Target::must_read_at_once);
            self.pace.next_look = self.targets.values().filter_map(Target::next_look).min();
        }
        // Often enough to take a stack of a thread that sleeps through the shortest stall. Waking up
        // is most of what the agent costs, so it comes by more often only while that matters.
        let mut awake = self.pace.awake.iter().filter_map(|slot| self.watches.get(slot));
        let is_urgent = self.settings.iterations
            || !self.hunts.is_empty()
            || awake.any(|watch| !watch.open.is_empty())
            || self.levels.has_unseen
            || self.pace.must_read_at_once;
        let scan = (self.settings.threshold / if is_urgent { 4 } else { 2 })
            .clamp(Duration::from_millis(2), Duration::from_millis(25));
        let is_at_once = self.pace.must_read_at_once && self.is_reading_at_once();
        let scan = if is_at_once { scan.min(AT_ONCE) } else { scan };
        let has_unread = self.settings.sync_io
            && self.watches.values().any(|watch| watch.call_sites.has_unread());
        let scan = if has_unread { Duration::ZERO } else { scan };
        let looks = self.pace.next_look.into_iter();
        let next = looks.chain(self.deadline).fold(due.min(self.levels.window_due()), u64::min);
        Some(scan.min(Duration::from_nanos(next.saturating_sub(self.probes.now()))))
    }

    /// The order matters. A stall's samples were sent before its end, and its loop and thread were
    /// set up before either, so each is read after what may refer to it.
    fn catch_up(&mut self, is_last: bool) {
        let events = self.probes.drain_events();
        let samples = self.probes.drain_samples();
        let first_calls = self.probes.sync_calls.drain();
        self.find_new(is_last);
        if self.pace.is_thorough {
            self.let_go_of_released();
            self.look_at_targets();
        }
        let now = self.probes.now();
        let head_of = |&slot: &u32| {
            let mut head = self.probes.consistent(slot, || field!(Account, head));
            if head.stretch.began != 0 && head.is_void(&rules_of(&self.probes, &head)) {
                head.void();
            }
            head
        };
        let awake = self.watches.values().filter(|watch| !watch.is_at_rest(&self.probes));
        self.pace.awake = awake.map(|watch| watch.slot).collect();
        let heads: Vec<_> = self.pace.awake.iter().map(head_of).collect();
        let mut with_new_loop = Vec::new();
        for (slot, head) in self.pace.awake.clone().iter().zip(&heads) {
            if let Some(watch) = self.watches.get_mut(slot)
                && let Some(target) = self.targets.get_mut(&watch.pid)
            {
                watch.driver.look(&self.probes, target, head, now);
                let was_shown = watch.row.shown.is_some();
                if watch.update(head, target, &mut self.journal, now) {
                    self.levels.is_stale = true;
                    self.pace.unsettle(now);
                }
                watch.note_rest(head, target);
                with_new_loop.extend((watch.row.shown.is_some() != was_shown).then_some(watch.pid));
            }
        }
        for &pid in &with_new_loop {
            self.wake_threads(pid);
        }
        if !with_new_loop.is_empty() {
            self.equip();
        }
        self.take_first_calls(&first_calls);
        let read_at = self.probes.now();
        for sample in &samples {
            // A spin may be inside a callback, and so a stall as well.
            self.take_waste_sample(sample);
            if sample.head.stretch != 0 {
                self.take_sample(sample);
            }
        }
        for event in &events {
            match event {
                Event::Stall(stall) => self.stall_ended(stall),
                Event::Iteration(iteration) => {
                    if let Some(of) =
                        self.watches.get(&iteration.account).and_then(|watch| watch.row.of())
                    {
                        let body = Body::Iteration(analysis::iteration(of, iteration));
                        self.journal.write(iteration.iteration.began, body);
                    }
                }
            }
        }
        for head in heads {
            self.scan(head, now, is_last);
        }
        self.last_work = Duration::from_nanos(self.probes.now().saturating_sub(read_at));
    }

    fn find_new(&mut self, is_last: bool) {
        let (mut accounts, members) = (Vec::new(), self.members.len());
        while let Some(slot) = self
            .probes
            .accounts
            .next_taken(|slots, slot| slots.get(slot, field!(Account, head.state)) != State::Free)
        {
            accounts.push(slot);
        }
        while let Some(slot) = self
            .probes
            .threads
            .next_taken(|slots, slot| slots.get(slot, field!(Thread, life)) != Life::Free)
        {
            let thread = self.probes.threads.slots.read(slot);
            let (pid, tid) = (Pid(thread.pid), Tid(thread.tid));
            if !self.targets.contains_key(&pid) {
                let handle = Handle::open(pid).ok();
                // If it is still traced, the handle is not on a later owner of its pid.
                let is_ours =
                    self.probes.threads.slots.get(slot, field!(Thread, life)) == Life::Traced;
                let handle = handle.filter(|_| is_ours);
                self.targets
                    .insert(pid, Target::new(pid, handle, false, &self.settings.source_maps));
            }
            self.members.insert(slot, Member::new(pid, tid, self.probes.now()));
            self.targets.entry(pid).and_modify(|target| target.threads.add(slot));
            if self.targets[&pid].image.is_some() {
                self.apply_rules(slot);
            }
        }
        let now = self.probes.now();
        if !accounts.is_empty() || self.members.len() != members {
            self.pace.unsettle(now);
        }
        let survey_due = self.interval_due.unwrap_or(0).min(self.levels.window_due());
        self.pace.begin_tick(!self.settings.is_daemon || is_last || now >= survey_due, now);
        if !self.pace.is_thorough {
            return;
        }
        for (&slot, member) in &mut self.members {
            let slots = &self.probes.threads.slots;
            member.account = slots.get(slot, field!(Thread, account));
            let execs = slots.get(slot, field!(Thread, execs));
            if execs != std::mem::replace(&mut member.execs, execs)
                && let Some(target) = self.targets.get_mut(&member.pid)
            {
                member.tid = member.pid.main_thread();
                target.execed(now);
                target.is_released |= self.settings.is_daemon;
                self.levels.is_stale = true;
            }
        }
        for slot in accounts {
            let head = self.probes.consistent(slot, || field!(Account, head));
            let member = self
                .members
                .get(&head.holder)
                .or_else(|| self.members.values().find(|member| member.account == slot));
            self.watches
                .insert(slot, Watch::new(&head, member.map_or(Tid(head.pid), |member| member.tid)));
        }
    }

    fn look_at_targets(&mut self) {
        let now = self.probes.now();
        for watch in self.watches.values_mut().filter(|watch| !watch.has_waited) {
            let standing =
                self.probes.accounts.slots.get(watch.slot, field!(Account, head.standing));
            watch.has_waited = standing != Standing::None;
            // A new loop's process may have forked without an exec, or loaded its library late.
            if watch.has_waited
                && let Some(target) = self.targets.get_mut(&watch.pid)
            {
                target.look_again(now);
            }
        }
        let mut looked = BTreeSet::new();
        for target in self.targets.values_mut() {
            if target.next_look().is_some_and(|due| due <= now) {
                target.look(&mut self.probes, &mut self.binaries, now);
                looked.insert(target.pid);
            }
            if target.is_named
                && target.is_settled()
                && (target.announced.is_none() || looked.contains(&target.pid))
            {
                target.announce(&mut self.journal, now);
            }
        }
        if looked.is_empty() {
            return;
        }
        self.levels.is_stale = true;
        for &slot in looked.iter().flat_map(|pid| self.targets[pid].threads.slots()) {
            self.apply_rules(slot);
        }
        for watch in self.watches.values_mut().filter(|watch| looked.contains(&watch.pid)) {
            watch.rest = None;
        }
        let now = self.probes.now();
        for target in self.targets.values_mut().filter(|target| looked.contains(&target.pid)) {
            if target.has_phases() && target.is_settled() {
                target.ruled_since.get_or_insert(now);
            }
        }
    }

    pub fn apply_rules(&self, slot: u32) -> Option<()> {
        let member = self.members.get(&slot)?;
        let target = self.targets.get(&member.pid)?;
        let (slots, rules) = (&self.probes.threads.slots, target.rules());
        if slots.get(slot, field!(Thread, execs)) != member.execs {
            return None;
        }
        // The main loop may have passed the uprobes that would name it before they were there.
        if member.tid == member.pid.main_thread()
            && let Some(found) = target.node_loop(member.tid, 0)
        {
            slots.set(
                slot,
                field!(Thread, rules.own_fd),
                (found.backend_fd as u32).wrapping_add(1),
            );
        }
        slots.set(slot, field!(Thread, rules.slack), rules.slack);
        slots.set(slot, field!(Thread, rules.v8_shared), rules.v8_shared);
        slots.set(slot, field!(Thread, rules.flags), rules.flags);
        Some(())
    }

    fn write_intervals(&mut self) {
        for target in self.targets.values_mut() {
            target.write_pool(&self.probes, &mut self.journal);
        }
        for watch in self.watches.values_mut() {
            watch.write_interval(
                &self.probes,
                &self.levels,
                self.targets.get_mut(&watch.pid),
                &mut self.journal,
            );
        }
        let (now, lost) = (self.probes.now(), self.probes.lost() + self.journal.outputs.lost());
        for (key, group) in &mut self.groups {
            group.write_interval(
                now,
                lost,
                &self.levels,
                self.targets.get_mut(&key.pid),
                &mut self.journal,
            );
        }
    }

    /// Gives back the slots of threads and loops that have ended. Each is marked in one tick and
    /// removed in the next, by when its last messages have been read.
    fn reap(&mut self) {
        let exited: Vec<_> = self
            .members
            .iter()
            .filter(|(_, member)| member.is_gone)
            .map(|(&slot, _)| slot)
            .collect();
        self.survey_these(&exited);
        for slot in exited {
            self.end_hunt(slot);
            self.leave_group(slot);
            if let Some(member) = self.members.remove(&slot) {
                self.targets.entry(member.pid).and_modify(|target| target.threads.remove(slot));
            }
            let thread = self.probes.threads.slots.read(slot);
            if let Some(target) = self.targets.get_mut(&Pid(thread.pid))
                && target.exit.is_none_or(|(_, at)| at < thread.exited_at)
            {
                target.exit = Some((thread.exit_code, thread.exited_at));
            }
            self.probes.threads.release(slot);
        }
        let mut ended: Vec<_> = self.watches.extract_if(.., |_, watch| watch.is_orphan).collect();
        let is_gone = |pid| self.targets.get(&pid).is_none_or(|target| target.threads.is_empty());
        let mut disbanded: Vec<_> = self.groups.extract_if(.., |key, _| is_gone(key.pid)).collect();
        if self.members.is_empty() && !self.settings.is_daemon {
            self.journal.begin_ending();
        }
        for (_, watch) in &mut ended {
            watch.call_sites.read_rest(self.targets.get_mut(&watch.pid), &mut self.binaries);
            watch.write_interval(
                &self.probes,
                &self.levels,
                self.targets.get_mut(&watch.pid),
                &mut self.journal,
            );
        }
        for (key, group) in &mut disbanded {
            let target = self.targets.get_mut(&key.pid);
            let until = target.as_ref().and_then(|target| target.exit).map_or(0, |(_, at)| at);
            group.write_interval(
                until,
                self.probes.lost() + self.journal.outputs.lost(),
                &self.levels,
                target,
                &mut self.journal,
            );
        }
        let gone: Vec<_> = self.targets.extract_if(.., |_, it| it.threads.is_empty()).collect();
        self.levels.is_stale |= !gone.is_empty() || !ended.is_empty();
        for (pid, mut target) in gone {
            let (code, at) = target.exit.unwrap_or_default();
            if target.is_named {
                target.announce(&mut self.journal, at);
            }
            target.write_pool(&self.probes, &mut self.journal);
            if target.announced.is_some() && !target.is_released {
                let signal = Some(code & 0x7f).filter(|&signal| signal != 0);
                let status = signal.is_none().then_some(code >> 8 & 0xff);
                self.journal.write(at, Body::Exit(Exit { pid, status, signal }));
            }
        }
        for (slot, watch) in ended {
            watch.row.write_summary(&mut self.journal);
            watch.call_sites.release(&mut self.probes);
            self.probes.release_account(slot);
        }
        for (_, group) in disbanded {
            group.row.write_summary(&mut self.journal);
        }

        let now = self.probes.now();
        self.watches.values_mut().for_each(|watch| watch.is_orphan = true);
        for (&slot, member) in &mut self.members {
            member.is_gone =
                self.probes.threads.slots.get(slot, field!(Thread, life)) == Life::Exited;
            if member.is_gone {
                self.pace.unsettle(now);
            } else if member.account != 0
                && let Some(watch) = self.watches.get_mut(&member.account)
            {
                watch.is_orphan = false;
            }
        }
    }

    /// Gives the targets that are left.
    pub fn finish(mut self, target_ended: bool) -> Result<Vec<Handle>, Failure> {
        self.journal.begin_ending();
        self.catch_up(true);
        for watch in self.watches.values_mut() {
            watch.call_sites.read_rest(self.targets.get_mut(&watch.pid), &mut self.binaries);
        }
        self.survey();
        self.write_intervals();
        let groups = self.groups.values().map(|group| &group.row);
        for row in self.watches.values().map(|watch| &watch.row).chain(groups) {
            row.write_summary(&mut self.journal);
        }
        // The screen may stay up after the trace, and the probes should not.
        let Self { journal, probes, targets, hunts, .. } = self;
        let left = targets.into_values().filter_map(|target| target.handle).collect();
        drop((hunts, probes));
        journal.finish(target_ended).map(|()| left)
    }
}
