//! Carries out the governor's decisions, and keeps track of what was attached when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use loopscope_common::account::{Account, Head, Off, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Thread;

use super::Settings;
use super::detail;
use super::sampling::holder;
use super::stalls::OpenStretch;
use super::tracer::Tracer;
use super::turns::{self, Turns};
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Coverage;
use crate::probe::governor::{Governor, Mode, Suspicion};
use crate::probe::prices;
use crate::probe::slots::field;
use crate::process::Pid;
use crate::record::Runtime;

/// A stretch that sleeps this long on a lock or a clock may be retrying a send, if it has done so
/// before or if its stack speaks of writing.
const RETRY_NS: u64 = 5_000_000;
const FD_CHECK_GAP_NS: u64 = 25_000_000;

pub struct Levels {
    pub governor: Governor,
    pub suspicion: Suspicion,
    /// Stretches that began before this were not followed throughout.
    pub resumed_at: u64,
    /// Something has changed that bears on what should be attached.
    pub is_stale: bool,
    /// Whether some loop may make passes that nothing sees.
    pub has_unseen: bool,
    /// `None` where all processes have their phase uprobes together.
    turns: Option<Turns>,
    /// The process that the last routine burst was for.
    chosen: Option<Pid>,
    calls: Gaps,
    phases: Gaps,
    window_began: u64,
    /// The governor's windows since the last interval, and what they cost.
    spent: (u64, f64),
    overhead: Option<f64>,
}

impl Levels {
    pub fn new(settings: &Settings, now: u64) -> Self {
        let takes_turns = settings.takes_turns();
        let new = if takes_turns { Governor::for_daemon } else { Governor::new };
        let governor = new(settings.level, settings.overhead);
        let mut levels = Self {
            governor,
            suspicion: Suspicion::None,
            resumed_at: 0,
            is_stale: true,
            has_unseen: false,
            turns: takes_turns.then(Turns::default),
            chosen: None,
            calls: Gaps::default(),
            phases: Gaps::default(),
            window_began: now,
            spent: (0, 0.0),
            overhead: None,
        };
        levels.note(0);
        levels
    }

    fn note(&mut self, now: u64) {
        self.calls.set(self.governor.mode().sees_calls(), now);
        self.phases.set(self.governor.mode().has_phases(), now);
        if let Some(turns) = &mut self.turns {
            turns.set(self.chosen.filter(|_| self.governor.mode().has_phases()), now);
        }
    }

    fn gives_phases(&self, pid: Pid) -> bool {
        self.governor.mode().has_phases() && (self.turns.is_none() || self.chosen == Some(pid))
    }

    pub fn window_due(&self) -> u64 {
        self.window_began + self.governor.window_ns()
    }

    pub fn end_interval(&mut self) {
        (self.overhead, self.spent) = (self.overhead(), (0, 0.0));
    }

    /// In this interval so far, or else in the last.
    fn overhead(&self) -> Option<f64> {
        let (window_ns, cost_ns) = self.spent;
        (window_ns > 0).then(|| cost_ns / window_ns as f64).or(self.overhead)
    }

    pub fn coverage_of(&self, pid: Pid, span: Range<u64>, passes: &Gaps) -> Coverage {
        let mut coverage = self.coverage(span.clone(), passes);
        if let Some(turns) = &self.turns {
            coverage.no_phases_ns = coverage.span_ns.saturating_sub(turns.within(pid, &span));
        }
        coverage
    }

    /// Its phases count as covered while any process has their uprobes.
    pub fn coverage(&self, span: Range<u64>, passes: &Gaps) -> Coverage {
        Coverage {
            span_ns: span.end.saturating_sub(span.start),
            no_calls_ns: self.calls.within(span.clone()),
            no_phases_ns: self.phases.within(span.clone()),
            no_passes_ns: passes.within(span),
            overhead: self.overhead(),
        }
    }
}

impl Tracer {
    /// Ends the governor's window. The threads have just been surveyed.
    pub fn govern(&mut self) {
        let now = self.probes.now();
        let window_ns = now - std::mem::replace(&mut self.levels.window_began, now);
        for watch in self.watches.values_mut() {
            let iterations =
                self.probes.accounts.slots.get(watch.slot, field!(Account, head.totals.iterations));
            let before = std::mem::replace(&mut watch.governed_iterations, iterations);
            if let Some(target) = self.targets.get_mut(&watch.pid) {
                target.gear.passes += iterations.saturating_sub(before);
            }
        }
        let (governor, hits) = (&self.levels.governor, self.probes.take_hits());
        let budget = (self.settings.level != crate::record::Level::Full).then_some(governor.budget);
        let host = hits.into_iter().map(|hits| prices::host(hits, window_ns)).fold(0.0, f64::max);
        let targets = self.targets.values_mut().map(|target| {
            let before = target.gear.verdicts();
            let share = target.settle_costs(&mut self.probes, &mut self.journal, window_ns, budget);
            self.levels.is_stale |= target.gear.verdicts() != before;
            share
        });
        let overhead = (host + targets.fold(0.0, f64::max)).min(1.0);
        let levels = &mut self.levels;
        let before = levels.governor.mode();
        levels.governor.observe(window_ns, overhead, std::mem::take(&mut levels.suspicion));
        let mode = levels.governor.mode();
        let burst_ns = match (before, mode) {
            (Mode::Light, Mode::Burst { has_phases: true }) => self.give_turn(),
            (Mode::Light, Mode::Burst { has_phases: false }) => prices::burst(0),
            _ => 0,
        };
        let levels = &mut self.levels;
        let cost_ns = overhead * window_ns as f64 + burst_ns as f64;
        levels.spent = (levels.spent.0 + window_ns, levels.spent.1 + cost_ns);
        // A probe that the kernel refused is tried again in each window.
        if levels.is_stale || mode != before || mode.sees_calls() {
            self.equip();
        }
    }

    /// Chooses the process for the routine burst that begins, and returns that burst's price.
    fn give_turn(&mut self) -> u64 {
        if self.settings.is_daemon {
            let candidates = self.targets.values().filter(|target| target.has_phases());
            self.levels.chosen = turns::next(candidates.map(|it| (it.pid, it.gear.unsampled_ns)));
        }
        let others = self.levels.chosen.and_then(|pid| self.targets.get_mut(&pid)).map(|target| {
            target.gear.unsampled_ns = 0;
            target.gear.others
        });
        self.levels.governor.burst_price_ns = prices::burst(others.unwrap_or(0));
        self.levels.governor.burst_price_ns
    }

    /// Tells each process how many others make its uprobes dearer.
    fn count_others(&mut self) {
        let mut counts = HashMap::<usize, u64>::new();
        for file in self.targets.values().filter_map(|target| target.probed_file()) {
            *counts.entry(file).or_default() += 1;
        }
        for target in self.targets.values_mut() {
            target.gear.others = target.probed_file().map_or(0, |file| counts[&file] - 1);
        }
    }

    /// Makes what is attached fit the mode. New probes come before old ones go, so no pass is missed.
    pub fn equip(&mut self) {
        let mode = self.levels.governor.mode();
        self.probes.mode = mode;
        if std::mem::take(&mut self.levels.is_stale) {
            self.count_others();
        }
        // The processes with a loop whose count of passes has not been found.
        let mut uncounted = BTreeSet::new();
        let heads: Vec<_> = (self.watches.values().filter(|watch| watch.row.shown.is_some()))
            .map(|watch| {
                let slots = &self.probes.accounts.slots;
                let kind = slots.get(watch.slot, field!(Account, head.site.kind));
                let is_found = slots.get(watch.slot, field!(Account, head.uv_loop)) != 0;
                uncounted.extend((!is_found).then_some(watch.pid));
                let is_libuv = is_found
                    || self.targets.get(&watch.pid).is_some_and(|target| {
                        target.runtime() == Runtime::Node && target.has_phases()
                    });
                (
                    watch.slot,
                    watch.pid,
                    is_libuv,
                    if kind == WaitKind::None { WaitKind::Epoll } else { kind },
                )
            })
            .collect();
        let mut waits = BTreeMap::<Pid, Vec<WaitKind>>::new();
        for &(_, pid, _, kind) in heads.iter().filter(|&&(_, _, is_libuv, _)| !is_libuv) {
            waits.entry(pid).or_default().push(kind);
        }
        let refusal = mode.sees_calls().then(|| self.probes.see_calls(true).err()).flatten();
        let mut changed = Vec::new();
        for target in self.targets.values_mut() {
            // Each marker on a file makes every other one dearer, so the daemon does without if it can.
            let is_counted = self.settings.is_daemon
                && target.counts_passes()
                && !uncounted.contains(&target.pid);
            let waits = (mode != Mode::Full && !is_counted)
                .then(|| waits.get(&target.pid).map_or(&[][..], Vec::as_slice));
            let has_phases = self.levels.gives_phases(target.pid);
            changed.extend(target.equip(&mut self.probes, has_phases, waits).then_some(target.pid));
            if let Some(error) = &refusal {
                target.limit(format!(
                    "System calls were missed: the kernel refused their probes ({error:#})."
                ));
            }
        }
        for &slot in changed.iter().flat_map(|pid| self.targets[pid].threads.slots()) {
            self.apply_rules(slot);
        }
        if !mode.sees_calls() {
            // Detaching cannot fail.
            let _ = self.probes.see_calls(false);
        }
        let now = self.probes.now();
        self.levels.note(now);
        self.levels.has_unseen = false;
        for (slot, pid, is_libuv, kind) in heads {
            let Some((watch, target)) = self.watches.get_mut(&slot).zip(self.targets.get(&pid))
            else {
                continue;
            };
            let is_marked = mode.sees_calls() || target.gear.marks(is_libuv, kind);
            watch.unmarked.set(is_marked, now);
            watch.unseen.set(is_marked || (is_libuv && target.counts_passes()), now);
            self.levels.has_unseen |= watch.unseen.is_open();
        }
    }

    /// Finds out what it takes to trust a long stretch: that its loop is still there, and that it
    /// hides no passes.
    pub fn verify(&mut self, head: &Head, age_ns: u64, now: u64) -> Option<()> {
        let stretch = &head.stretch;
        let (watch, tid) = (self.watches.get_mut(&head.slot)?, holder(&self.probes, head));
        // Even the system call probes miss a close by another thread.
        if head.site.kind.has_fd() && head.holder != 0 && now >= watch.fd_check_due {
            let fd_type = detail::of_fd(&self.probes, tid, head.site.fd).fd_type;
            // A process that cannot be read, or is gone, has no fds to show at all.
            let is_open = matches!(fd_type.as_deref(), Some("eventpoll" | "io_uring"))
                || head.site.kind == WaitKind::IoUring;
            if !is_open && std::fs::read_link(format!("/proc/{tid}/exe")).is_ok() {
                self.probes.threads.slots.set(
                    head.holder,
                    field!(Thread, rules.void_stretch),
                    stretch.began,
                );
                return None;
            }
            watch.fd_check_due = now + (age_ns / 8).min(FD_CHECK_GAP_NS);
        }
        if self.levels.governor.mode().sees_calls() {
            return None;
        }
        let is_doubtful = watch.unseen.is_open()
            && stretch.off == Off::No
            && !stretch.has(Stretch::STARTUP)
            && age_ns >= self.settings.threshold.as_nanos() as u64 / 4;
        let is_writing = || watch.open.get(&stretch.began).is_some_and(OpenStretch::seems_to_write);
        let is_retrying = matches!(stretch.off, Off::Lock | Off::Sleep)
            && now >= stretch.off_since + RETRY_NS
            && (stretch.off_ns[stretch.off as usize] >= RETRY_NS || is_writing());
        if is_doubtful && self.targets.get_mut(&watch.pid)?.gear.demand_marker(now) {
            self.equip();
        } else if (is_doubtful || is_retrying)
            && watch.followed_stretch != stretch.began
            && self.levels.governor.follow()
        {
            watch.followed_stretch = stretch.began;
        }
        Some(())
    }

    /// Detaches all that costs anything. The benchmark compares such slices with their neighbours.
    pub fn suspend(&mut self) {
        self.survey();
        self.govern();
        self.probes.detach_base();
        for target in self.targets.values_mut() {
            target.equip(&mut self.probes, false, None);
        }
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        self.probes.attach_base()?;
        self.equip();
        // For the daemon's many threads that would take longer than a slice.
        for &slot in self.members.keys().filter(|_| !self.settings.is_daemon) {
            self.apply_rules(slot);
        }
        self.levels.window_began = self.probes.now();
        self.levels.resumed_at = self.levels.window_began;
        Ok(())
    }
}
