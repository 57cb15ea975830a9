//! A loop's running totals, cut into intervals.

use bytemuck::Zeroable;
use loopscope_common::account::{self, OwnStretches, Phase};
use loopscope_common::activity::Counts;
use loopscope_common::histogram::Histogram;

use super::estimates::Estimates;
use super::recording::merge;
use super::{buckets, lag};
use crate::record::{self, Calls, Figures, Level, PhaseTimes, Totals, Waste};

/// An account at one instant.
#[derive(Clone, Copy, Debug, Zeroable)]
pub struct Reading {
    pub totals: account::Totals,
    pub stretches: Histogram,
    pub counts: Counts,
    /// False for threads that have no wait to loop on.
    pub has_stretches: bool,
    /// The age of the stretch under way; 0 if there is none.
    pub open_ns: u64,
    /// The longest stretch that ended since the last reading.
    pub longest_ns: u64,
    /// The same three without the time kept waiting, if that was asked for.
    pub has_own: bool,
    pub own: OwnStretches,
    pub own_open_ns: u64,
    pub has_phases: bool,
    pub lost: u64,
    pub lost_samples: u64,
}

/// For how much of a span each kind of probe was missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub span_ns: u64,
    pub no_calls_ns: u64,
    pub no_phases_ns: u64,
    /// Nothing saw the passes that did not sleep.
    pub no_passes_ns: u64,
    /// The estimate for the trace as a whole.
    pub overhead: Option<f64>,
}

impl Coverage {
    pub fn of(&self, missing_ns: u64) -> f64 {
        self.span_ns.saturating_sub(missing_ns) as f64 / self.span_ns.max(1) as f64
    }

    fn add(&mut self, more: &Coverage) {
        let weighted = |of: &Coverage| of.overhead.unwrap_or(0.0) * of.span_ns as f64;
        let mean = (weighted(self) + weighted(more)) / (self.span_ns + more.span_ns).max(1) as f64;
        self.overhead = self.overhead.or(more.overhead).map(|_| mean);
        self.span_ns += more.span_ns;
        self.no_calls_ns += more.no_calls_ns;
        self.no_phases_ns += more.no_phases_ns;
        self.no_passes_ns += more.no_passes_ns;
    }

    /// Marks the figures that were sampled, and takes out those that were not seen at all.
    fn mark(&self, figures: &mut Figures) {
        figures.overhead = self.overhead;
        figures.level = if self.no_calls_ns == 0 { Level::Full } else { Level::Light };
        if self.no_calls_ns >= self.span_ns {
            figures.calls = None;
        }
        if self.no_passes_ns >= self.span_ns {
            figures.iterations = None;
        }
        let is_all_unknown =
            |phases: &PhaseTimes| phases.iter().map(|it| it.0).eq([record::Phase::Unknown]);
        figures.phases_ns.take_if(|phases| self.no_phases_ns > 0 && is_all_unknown(phases));
        for (field, missing_ns) in [
            ("calls", self.no_calls_ns),
            ("waste_ns", self.no_calls_ns),
            ("phases_ns", self.no_phases_ns),
            ("iterations", self.no_passes_ns),
            ("lag_ns", self.no_passes_ns),
            ("own_lag_ns", self.no_passes_ns),
        ] {
            if missing_ns > 0 && figures.coverage(field).is_some() {
                figures.sampled.insert(field.into(), self.of(missing_ns));
            }
        }
    }
}

/// What was booked since `before`. A reading books the time since the last edge to the state that
/// it finds, and the next edge may book it otherwise. No total goes back for that: what was counted
/// once already is left out of the largest gain.
fn gains(now: &account::Totals, before: &account::Totals) -> account::Totals {
    let flat = |totals: &account::Totals| [&totals.phase_ns[..], &[totals.wait_ns]].concat();
    let (after, before) = (flat(now), flat(before));
    let mut gains: Vec<_> =
        after.iter().zip(&before).map(|(after, before)| after.saturating_sub(*before)).collect();
    let mut excess: u64 =
        after.iter().zip(&before).map(|(after, before)| before.saturating_sub(*after)).sum();
    while let Some(largest) = gains.iter_mut().max().filter(|largest| **largest > 0 && excess > 0) {
        let taken = excess.min(*largest);
        (*largest, excess) = (*largest - taken, excess - taken);
    }
    account::Totals {
        phase_ns: std::array::from_fn(|at| gains[at]),
        wait_ns: gains[Phase::ALL.len()],
        ..*now
    }
}

/// `times` added to those of `to`, with the counts of `times`.
fn added(to: &account::Totals, times: &account::Totals) -> account::Totals {
    let phase_ns = std::array::from_fn(|at| to.phase_ns[at] + times.phase_ns[at]);
    account::Totals { phase_ns, wait_ns: to.wait_ns + times.wait_ns, ..*times }
}

impl Reading {
    fn since(&self, earlier: &Reading) -> Figures {
        let (totals, before) = (&self.totals, &earlier.totals);
        let gain = |at: Phase| totals.phase_ns[at as usize] - before.phase_ns[at as usize];
        let gains = Phase::ALL.map(|phase| (phase.into(), gain(phase)));
        let phases: PhaseTimes = gains.into_iter().filter(|&(_, ns)| ns > 0).collect();
        let busy_ns: u64 = phases.iter().map(|(_, ns)| ns).sum();
        let poll_wait_ns = totals.wait_ns - before.wait_ns;
        let duration_ns = busy_ns + poll_wait_ns;
        let stretches = buckets::since(&self.stretches, &earlier.stretches);
        let own = self.has_own.then(|| buckets::since(&self.own.lengths, &earlier.own.lengths));
        // A stretch counts whole, so the window reaches back to the start of one that was open.
        let window_ns = duration_ns + earlier.open_ns;
        let lag = lag::with_open(&stretches, self.open_ns, self.longest_ns, window_ns);
        let own_lag_ns = (own.as_ref())
            .map(|own| lag::with_open(own, self.own_open_ns, self.own.longest_ns, window_ns));
        let counts = self.counts.since(earlier.counts);
        let iterations = totals.iterations.saturating_sub(before.iterations);
        Figures {
            duration_ns,
            iterations: self.has_stretches.then_some(iterations),
            poll_wait_ns,
            busy_ns,
            utilization: busy_ns as f64 / duration_ns.max(1) as f64,
            phases_ns: self.has_phases.then_some(phases),
            lag_ns: self.has_stretches.then_some(lag),
            stretches,
            own_lag_ns,
            own_stretches: own,
            calls: Some(Calls {
                waits: totals.waits.saturating_sub(before.waits),
                empty_waits: totals.empty_waits.saturating_sub(before.empty_waits),
                events: totals.events.saturating_sub(before.events),
                receives: counts.receives,
                futile_receives: counts.futile_receives,
                sends: counts.sends,
                fds_scanned: counts.fds_scanned,
                fds_ready: counts.fds_ready,
            }),
            cpu_ns: Some(counts.cpu_ns),
            lost: self.lost.saturating_sub(earlier.lost),
            lost_samples: self.lost_samples.saturating_sub(earlier.lost_samples),
            ..Figures::default()
        }
    }
}

pub struct Ledger {
    /// The last reading, with its times as they were reported and the longest stretches of all.
    last: Reading,
    /// Its times as the probes booked them.
    booked: account::Totals,
    coverage: Coverage,
    estimates: Estimates,
    waste_ns: Option<u64>,
    pub stalls: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            last: Reading::zeroed(),
            booked: Zeroable::zeroed(),
            coverage: Coverage::default(),
            estimates: Estimates::default(),
            waste_ns: None,
            stalls: 0,
        }
    }
}

impl Ledger {
    /// What happened since the last reading; `None` if the loop did not exist in that time.
    pub fn interval(
        &mut self,
        mut reading: Reading,
        coverage: Coverage,
    ) -> Option<(Figures, Totals, Vec<Waste>)> {
        let mut times = gains(&reading.totals, &self.booked);
        if times.wait_ns == 0 && times.phase_ns == [0; Phase::ALL.len()] {
            return None;
        }
        self.booked = added(&self.booked, &times);
        let counts = reading.counts.since(self.last.counts);
        self.estimates.amend(&mut times, &counts, &coverage, [reading.open_ns, reading.longest_ns]);
        reading.totals = added(&self.last.totals, &times);
        reading.has_phases |= self.last.has_phases;

        let mut figures = reading.since(&self.last);
        let wastes = self.estimates.waste(&counts, figures.duration_ns, &coverage);
        figures.waste_ns =
            wastes.as_ref().map(|wastes| wastes.iter().map(|waste| waste.waste_ns).sum());
        if let Some(ns) = figures.waste_ns {
            *self.waste_ns.get_or_insert(0) += ns;
        }
        coverage.mark(&mut figures);
        self.coverage.add(&coverage);
        reading.longest_ns = reading.longest_ns.max(self.last.longest_ns);
        reading.own.longest_ns = reading.own.longest_ns.max(self.last.own.longest_ns);
        self.last = reading;
        let mut totals = Totals { stalls: self.stalls, ..Totals::default() };
        merge::totals(&mut totals, &self.whole());
        Some((figures, totals, wastes.unwrap_or_default()))
    }

    /// All the intervals so far, as one.
    pub fn whole(&self) -> Figures {
        let mut whole = self.last.since(&Reading::zeroed());
        whole.waste_ns = self.waste_ns;
        self.coverage.mark(&mut whole);
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    const FULL: Coverage = Coverage {
        span_ns: SECOND,
        no_calls_ns: 0,
        no_phases_ns: 0,
        no_passes_ns: 0,
        overhead: None,
    };

    fn reading(wait_ns: u64, timers_ns: u64, open_ns: u64) -> Reading {
        let mut reading =
            Reading { open_ns, has_phases: true, has_stretches: true, ..Reading::zeroed() };
        reading.totals.wait_ns = wait_ns;
        reading.totals.phase_ns[Phase::Timers as usize] = timers_ns;
        reading
    }

    #[test]
    fn a_hang_shows_in_the_lag_of_every_interval_that_it_spans() {
        let mut ledger = Ledger::default();
        for second in 1..=3 {
            let hung = reading(0, second * SECOND, second * SECOND);
            let (figures, totals, _) = ledger.interval(hung, FULL).unwrap();
            assert_eq!((figures.duration_ns, figures.utilization), (SECOND, 1.0));
            assert_eq!(figures.lag_ns.unwrap().max, second * SECOND);
            assert_eq!(figures.lag_ns.unwrap().p50, second * SECOND / 2);
            assert_eq!(totals.busy_ns, second * SECOND);
        }
    }

    #[test]
    fn time_that_is_booked_anew_is_not_counted_twice() {
        let mut ledger = Ledger::default();
        ledger.interval(reading(SECOND, 0, 0), FULL).unwrap();
        let (figures, ..) = ledger.interval(reading(SECOND - 5, SECOND, 0), FULL).unwrap();
        assert_eq!((figures.poll_wait_ns, figures.busy_ns), (0, SECOND - 5));
    }

    #[test]
    fn an_ended_loop_has_no_interval() {
        let mut ledger = Ledger::default();
        ledger.interval(reading(SECOND, 0, 0), FULL).unwrap();
        assert_eq!(ledger.interval(reading(SECOND, 0, 0), FULL), None);
    }
}
