//! The agent's loop: from what the probes gathered to Records, one tick at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use loopscope_common::sync_io::FirstCall;

use super::group::{Group, GroupKey};
use super::journal::Journal;
use super::levels::Levels;
use super::members::Member;
use super::pace::Pace;
use super::sampling::AT_ONCE;
use super::target::Target;
use super::waste::Hunt;
use super::watch::{Watch, rules_of};
use super::{SAMPLE_AFTER, Settings, heap};
use crate::analysis;
use crate::failure::Failure;
use crate::probe::{Event, Lost, Probes};
use crate::process::{ElfCache, Handle};
use crate::record::{Body, LimitKind, Pid};

pub struct Tracer {
    pub probes: Probes,
    pub journal: Journal,
    pub settings: Settings,
    pub binaries: ElfCache,
    pub targets: BTreeMap<Pid, Target>,
    /// By the slot of their loop.
    pub watches: BTreeMap<u32, Watch>,
    pub sample_after_ns: u64,
    /// By their slot.
    pub members: BTreeMap<u32, Member>,
    pub hunts: BTreeMap<u32, Hunt>,
    pub groups: BTreeMap<GroupKey, Group>,
    pub levels: Levels,
    /// Drained in the middle of a tick, before their loops were found.
    pub early_calls: Vec<FirstCall>,
    /// When the last survey of all threads began.
    pub surveyed_at: u64,
    pub pace: Pace,
    pub interval_due: Option<u64>,
    deadline: Option<u64>,
    trimmed_at: Option<u64>,
    /// As of the last interval.
    lost: Lost,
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
            early_calls: Vec::new(),
            surveyed_at: 0,
            pace: Pace::default(),
            interval_due: None,
            deadline: None,
            trimmed_at: None,
            lost: Lost::default(),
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
            self.read_urgent_calls();
            self.levels.end_interval();
            if self.settings.is_daemon {
                self.binaries.close_unused(Instant::now());
            }
            if now >= *self.trimmed_at.get_or_insert(now) + heap::TRIM_GAP_NS {
                heap::return_free_memory();
                self.trimmed_at = Some(now);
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
        let first_calls = self.drain_first_calls();
        self.note_silence();
        self.find_new(is_last);
        if self.pace.is_thorough {
            self.let_go_of_released();
            self.look_at_targets();
            self.search_for_hung_loops();
        }
        let now = self.probes.now();
        let head_of = |&slot: &u32| {
            let mut head = self.probes.head(slot);
            if head.stretch.began != 0 && head.is_fd_closed(&rules_of(&self.probes, &head)) {
                head.end_at_stretch_start();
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
        for sample in &samples {
            // A spin may be inside a callback, and so a stall as well.
            self.take_waste_sample(sample);
            if sample.head.stretch != 0 {
                self.take_sample(sample);
            }
        }
        for event in &events {
            match event {
                Event::Stall(stall) => {
                    self.stall_ended(stall);
                    self.read_urgent_calls();
                }
                Event::Iteration(iteration) => {
                    if let Some(of) =
                        self.watches.get(&iteration.loop_slot).and_then(|watch| watch.row.of())
                        && let record = analysis::iteration(of, iteration)
                        && self.journal.admits(record.duration_ns)
                    {
                        self.journal.write(iteration.iteration.began, Body::Iteration(record));
                    }
                }
            }
        }
        for head in heads {
            self.scan(head, now, is_last);
            self.read_urgent_calls();
        }
    }

    fn write_intervals(&mut self) {
        for target in self.targets.values_mut() {
            target.write_pool(&self.probes, &mut self.journal);
        }
        for watch in self.watches.values_mut() {
            watch.write_interval(
                &mut self.probes,
                &self.levels,
                self.targets.get_mut(&watch.pid),
                &mut self.journal,
            );
        }
        let (now, lost) = (self.probes.now(), self.journal.lost(&self.probes));
        self.state_losses(lost, now);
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

    /// The probes cannot tell whose threads or stalls they had no room for, so each process says it.
    fn state_losses(&mut self, lost: Lost, now: u64) {
        let before = std::mem::replace(&mut self.lost, lost);
        let stalls = "Some stalls may be missed: the probes' messages came faster than they were \
                      read; trace fewer processes, or raise --threshold.";
        let limits = [
            (lost.slots > before.slots).then(|| self.probes.room.limit()),
            (lost.stalls > before.stalls).then(|| LimitKind::StallsMissed.because(stalls)),
        ];
        for limit in limits.into_iter().flatten() {
            for target in self.targets.values_mut().filter(|target| target.announced.is_some()) {
                target.limit(limit.kind, limit.text.clone());
                target.announce(&mut self.journal, now);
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
