//! Carries out the governor's decisions, and keeps track of what was attached when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use loopscope_common::account::Account;
use loopscope_common::call::WaitKind;

use super::Settings;
use super::tracer::Tracer;
use super::turns::{self, Turns};
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Coverage;
use crate::probe::governor::{Governor, Mode, Suspicion};
use crate::probe::prices;
use crate::probe::slots::field;
use crate::record::{LimitKind, Pid, Runtime};

/// A loop that is shown, as far as it bears on its process's marker.
struct Wait {
    slot: u32,
    pid: Pid,
    kind: WaitKind,
    is_libuv: bool,
    /// libuv's count of its passes has been found.
    is_counted: bool,
}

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
            let iterations = self.probes.head(watch.slot).totals.iterations;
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

    fn waits(&self) -> Vec<Wait> {
        let slots = &self.probes.accounts.slots;
        let shown = self.watches.values().filter(|watch| watch.row.shown.is_some());
        shown
            .map(|watch| {
                let (slot, pid) = (watch.slot, watch.pid);
                let kind = match slots.get(slot, field!(Account, head.site.kind)) {
                    WaitKind::None => WaitKind::Epoll,
                    kind => kind,
                };
                let is_counted = slots.get(slot, field!(Account, head.uv_loop)) != 0;
                let is_libuv = is_counted
                    || self.targets.get(&pid).is_some_and(|target| {
                        target.runtime() == Runtime::Node && target.has_phases()
                    });
                Wait { slot, pid, kind, is_libuv, is_counted }
            })
            .collect()
    }

    /// Makes what is attached fit the mode. New probes come before old ones go, so no pass is missed.
    pub fn equip(&mut self) {
        let mode = self.levels.governor.mode();
        self.probes.mode = mode;
        if std::mem::take(&mut self.levels.is_stale) {
            self.count_others();
        }
        let waits = self.waits();
        if mode.sees_calls()
            && let Err(error) = self.probes.see_calls(true)
        {
            for target in self.targets.values_mut() {
                target.limit(
                    LimitKind::CallsMissed,
                    format!(
                        "System calls were missed: the kernel refused their probes ({error:#})."
                    ),
                );
            }
        }
        self.equip_targets(mode, &waits);
        if !mode.sees_calls() {
            // Detaching cannot fail.
            let _ = self.probes.see_calls(false);
        }
        self.note_coverage(mode, &waits);
    }

    fn equip_targets(&mut self, mode: Mode, waits: &[Wait]) {
        let uncounted: BTreeSet<_> =
            waits.iter().filter(|wait| !wait.is_counted).map(|wait| wait.pid).collect();
        let mut kinds = BTreeMap::<Pid, Vec<WaitKind>>::new();
        for wait in waits.iter().filter(|wait| !wait.is_libuv) {
            kinds.entry(wait.pid).or_default().push(wait.kind);
        }
        let mut changed = Vec::new();
        for target in self.targets.values_mut() {
            // Each marker on a file makes every other one dearer, so the daemon does without if it can.
            let is_counted = self.settings.is_daemon
                && target.counts_passes()
                && !uncounted.contains(&target.pid);
            let kinds = (mode != Mode::Full && !is_counted)
                .then(|| kinds.get(&target.pid).map_or(&[][..], Vec::as_slice));
            let has_phases = self.levels.gives_phases(target.pid);
            changed.extend(target.equip(&mut self.probes, has_phases, kinds).then_some(target.pid));
        }
        for &slot in changed.iter().flat_map(|pid| self.targets[pid].threads.slots()) {
            self.apply_rules(slot);
        }
    }

    /// Notes what the probes that are now attached can see of each loop.
    fn note_coverage(&mut self, mode: Mode, waits: &[Wait]) {
        let now = self.probes.now();
        self.levels.note(now);
        self.levels.has_unseen = false;
        for &Wait { slot, pid, kind, is_libuv, .. } in waits {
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
