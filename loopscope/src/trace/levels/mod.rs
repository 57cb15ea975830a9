//! What the governor has decided, and what was attached when.

mod costs;
mod marker;
mod rate;
mod uprobes;

use std::ops::Range;

pub use self::costs::{Costs, Window, next_turn};
use self::rate::Naming;
pub use self::uprobes::{Attachment, Uprobes, Wanted};
use super::Settings;
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Coverage;
use crate::probe::governor::{Governor, Mode, Suspicion};
use crate::probe::prices::Prices;
use crate::record::Pid;

/// What cannot be dropped is judged over so long.
const SPAN_NS: u64 = 1_500_000_000;

pub struct Levels {
    governor: Governor,
    pub prices: Prices,
    pub naming: Naming,
    /// What the probes that no level is without have cost: the mean share in the last whole span of
    /// `light`, and the time and the cost in this one.
    least_share: f64,
    least_spent: (u64, f64),
    suspicion: Suspicion,
    /// Something has changed that bears on what should be attached.
    is_stale: bool,
    takes_turns: bool,
    /// The process that the last routine burst was for.
    chosen: Option<Pid>,
    calls: Gaps,
    window_began: u64,
    /// The governor's windows since the last interval, and what they cost.
    spent: (u64, f64),
    overhead: Option<f64>,
}

impl Levels {
    pub fn new(settings: &Settings, now: u64) -> Self {
        let takes_turns = settings.takes_turns();
        let new = if takes_turns { Governor::staying_light } else { Governor::new };
        let (governor, mut calls) = (new(settings.level, settings.overhead), Gaps::default());
        calls.set(governor.mode().sees_calls(), 0);
        Self {
            governor,
            prices: Prices::default(),
            least_share: 0.0,
            least_spent: (0, 0.0),
            naming: Naming::default(),
            suspicion: Suspicion::None,
            is_stale: true,
            takes_turns,
            chosen: None,
            calls,
            window_began: now,
            spent: (0, 0.0),
            overhead: None,
        }
    }

    pub fn mode(&self) -> Mode {
        self.governor.mode()
    }

    pub fn gives_phases(&self, pid: Pid) -> bool {
        self.mode().has_phases() && (!self.takes_turns || self.chosen == Some(pid))
    }

    /// Whether the system call probes are attached. They outlast their mode until markers are.
    pub fn sees_calls(&self) -> bool {
        !self.calls.is_open()
    }

    pub fn note_calls(&mut self, are_seen: bool, now: u64) {
        self.calls.set(are_seen, now);
    }

    pub fn suspect(&mut self, suspicion: Suspicion) {
        self.suspicion = self.suspicion.max(suspicion);
    }

    /// Asks for a burst, to see what a long stretch is doing. Returns whether there will be one.
    pub fn ask_for_burst(&mut self) -> bool {
        self.governor.follow()
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn take_stale(&mut self) -> bool {
        std::mem::take(&mut self.is_stale)
    }

    pub fn window_due(&self) -> u64 {
        self.window_began + self.governor.window_ns()
    }

    /// Begins the governor's next window, and gives the length of the last.
    pub fn next_window(&mut self, now: u64) -> u64 {
        now - std::mem::replace(&mut self.window_began, now)
    }

    /// Tells the governor what share of a window the probes took. For a routine burst `choose` gives
    /// the process whose turn it is, and how many others run the same file.
    pub fn govern(
        &mut self,
        window_ns: u64,
        overhead: f64,
        choose: impl FnOnce() -> Option<(Pid, u64)>,
    ) {
        let before = self.mode();
        self.governor.observe(window_ns, overhead, std::mem::take(&mut self.suspicion));
        let burst_ns = match (before, self.mode()) {
            (Mode::Light, Mode::Burst { has_phases: true }) => {
                let (chosen, others) = choose().unzip();
                (self.chosen, self.governor.burst_price_ns) =
                    (chosen, self.prices.burst(others.unwrap_or(0)));
                self.governor.burst_price_ns
            }
            (Mode::Light, Mode::Burst { has_phases: false }) => self.prices.burst(0),
            _ => 0,
        };
        let cost_ns = overhead * window_ns as f64 + burst_ns as f64;
        self.spent = (self.spent.0 + window_ns, self.spent.1 + cost_ns);
    }

    /// Takes the share of a window that the probes took which no level is without. At the end of a span
    /// it gives their mean.
    pub fn note_least(&mut self, window_ns: u64, share: f64) -> Option<f64> {
        (self.mode() == Mode::Light).then_some(())?;
        let (span_ns, cost_ns) = &mut self.least_spent;
        (*span_ns, *cost_ns) = (*span_ns + window_ns, *cost_ns + share * window_ns as f64);
        (*span_ns >= SPAN_NS).then_some(())?;
        (self.least_share, self.least_spent) = (*cost_ns / *span_ns as f64, (0, 0.0));
        Some(self.least_share)
    }

    /// The chance with which each tick is to sample a process's busy loops.
    pub fn chance(&self, settings: &Settings, costs: &Costs) -> u32 {
        costs.of_sample.chance(settings, &self.naming, self.least_share)
    }

    pub fn end_interval(&mut self) {
        (self.overhead, self.spent) = (self.overhead(), (0, 0.0));
    }

    /// In this interval so far, or else in the last.
    fn overhead(&self) -> Option<f64> {
        let (window_ns, cost_ns) = self.spent;
        (window_ns > 0).then(|| cost_ns / window_ns as f64).or(self.overhead)
    }

    /// `phases` and `passes` are the gaps in what was seen of one loop.
    pub fn coverage(&self, span: Range<u64>, phases: &Gaps, passes: &Gaps) -> Coverage {
        Coverage {
            span_ns: span.end.saturating_sub(span.start),
            no_calls_ns: self.calls.within(span.clone()),
            no_phases_ns: phases.within(span.clone()),
            no_passes_ns: passes.within(span),
            overhead: self.overhead(),
        }
    }

    pub fn missed_calls(&self, span: Range<u64>) -> bool {
        self.calls.within(span) > 0
    }
}
