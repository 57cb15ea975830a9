//! Carries out the governor's decisions, and keeps track of what was attached when.

use std::collections::BTreeMap;
use std::ops::Range;

use loopscope_common::account::{Account, Head, Off, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Thread;

use super::Settings;
use super::detail;
use super::sampling::holder;
use super::stalls::OpenStretch;
use super::tracer::Tracer;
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

pub struct Levels {
    pub governor: Governor,
    pub suspicion: Suspicion,
    /// Stretches that began before this were not followed throughout.
    pub resumed_at: u64,
    calls: Gaps,
    phases: Gaps,
    window_began: u64,
    /// The governor's windows since the last interval, and what they cost.
    spent: (u64, f64),
    overhead: Option<f64>,
}

impl Levels {
    pub fn new(settings: &Settings, now: u64) -> Self {
        let governor = Governor::new(settings.level, settings.overhead);
        let mut levels = Self {
            governor,
            suspicion: Suspicion::None,
            resumed_at: 0,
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
        let mut passes = BTreeMap::<Pid, u64>::new();
        for watch in self.watches.values_mut() {
            let iterations =
                self.probes.accounts.slots.get(watch.slot, field!(Account, head.totals.iterations));
            *passes.entry(watch.pid).or_default() += iterations
                .saturating_sub(std::mem::replace(&mut watch.governed_iterations, iterations));
        }
        let (governor, hits) = (&self.levels.governor, self.probes.take_hits());
        let budget = (self.settings.level != crate::record::Level::Full).then_some(governor.budget);
        let host = hits.into_iter().map(|hits| prices::host(hits, window_ns)).fold(0.0, f64::max);
        let targets = self.targets.values_mut().map(|target| {
            let passes = passes.get(&target.pid).copied().unwrap_or(0);
            target.settle_costs(&mut self.probes, &mut self.journal, passes, window_ns, budget)
        });
        let overhead = (host + targets.fold(0.0, f64::max)).min(1.0);
        let levels = &mut self.levels;
        let before = levels.governor.mode();
        levels.governor.observe(window_ns, overhead, std::mem::take(&mut levels.suspicion));
        let is_bursting = before == Mode::Light && levels.governor.mode() != Mode::Light;
        let cost_ns =
            overhead * window_ns as f64 + if is_bursting { prices::BURST as f64 } else { 0.0 };
        levels.spent = (levels.spent.0 + window_ns, levels.spent.1 + cost_ns);
        self.equip();
    }

    /// Makes what is attached fit the mode. New probes come before old ones go, so no pass is missed.
    pub fn equip(&mut self) {
        let mode = self.levels.governor.mode();
        self.probes.mode = mode;
        let heads: Vec<_> = (self.watches.values().filter(|watch| watch.row.shown.is_some()))
            .map(|watch| {
                let slots = &self.probes.accounts.slots;
                let kind = slots.get(watch.slot, field!(Account, head.site.kind));
                let is_libuv = slots.get(watch.slot, field!(Account, head.uv_loop)) != 0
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
            let waits =
                (mode != Mode::Full).then(|| waits.get(&target.pid).map_or(&[][..], Vec::as_slice));
            changed.extend(
                target.equip(&mut self.probes, mode.has_phases(), waits).then_some(target.pid),
            );
            if let Some(error) = &refusal {
                target.limit(format!(
                    "System calls were missed: the kernel refused their probes ({error:#})."
                ));
            }
        }
        for (&slot, _) in self.members.iter().filter(|(_, member)| changed.contains(&member.pid)) {
            self.apply_rules(slot);
        }
        if !mode.sees_calls() {
            // Detaching cannot fail.
            let _ = self.probes.see_calls(false);
        }
        let now = self.probes.now();
        self.levels.note(now);
        for (slot, pid, is_libuv, kind) in heads {
            let Some((watch, target)) = self.watches.get_mut(&slot).zip(self.targets.get(&pid))
            else {
                continue;
            };
            let is_marked = mode.sees_calls() || target.gear.marks(is_libuv, kind);
            watch.unmarked.set(is_marked, now);
            watch.unseen.set(is_marked || (is_libuv && target.counts_passes()), now);
        }
    }

    /// Finds out what it takes to trust a long stretch that no system call probe is watching.
    pub fn verify(&mut self, head: &Head, age_ns: u64, now: u64) -> Option<()> {
        if self.levels.governor.mode().sees_calls() {
            return None;
        }
        let stretch = &head.stretch;
        let (watch, tid) = (self.watches.get_mut(&head.slot)?, holder(&self.probes, head));
        if head.site.kind.has_fd() && watch.checked_stretch != stretch.began {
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
            let is_stall = age_ns >= self.settings.threshold.as_nanos() as u64;
            watch.checked_stretch = if is_stall { stretch.began } else { 0 };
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
        self.survey(|_| true);
        self.govern();
        self.probes.detach_base();
        for target in self.targets.values_mut() {
            target.equip(&mut self.probes, false, None);
        }
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        self.probes.attach_base()?;
        self.equip();
        for &slot in self.members.keys() {
            self.apply_rules(slot);
        }
        self.levels.window_began = self.probes.now();
        self.levels.resumed_at = self.levels.window_began;
        Ok(())
    }
}
