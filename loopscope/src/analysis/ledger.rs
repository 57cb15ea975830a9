//! A loop's running totals, cut into intervals.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use loopscope_common::account::{self, Phase};
use loopscope_common::activity::Counts;
use loopscope_common::histogram::{self, Histogram};

use super::{lag, waste};
use crate::record::{self, Bucket, Calls, Figures, Level, Totals, Waste};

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
    pub has_phases: bool,
    pub lost: u64,
}

impl Reading {
    /// A reading books the time since the last edge to the state that it finds, and an edge that
    /// was on its way may then book a few microseconds of it otherwise. Totals never go back.
    fn not_below(mut self, earlier: &Reading) -> Self {
        let (totals, before) = (&mut self.totals, &earlier.totals);
        totals.wait_ns = totals.wait_ns.max(before.wait_ns);
        for (ns, &before) in totals.phase_ns.iter_mut().zip(&before.phase_ns) {
            *ns = before.max(*ns);
        }
        self.has_phases |= earlier.has_phases;
        self
    }

    fn since(&self, earlier: &Reading, level: Level) -> Figures {
        let (totals, before) = (&self.totals, &earlier.totals);
        let phases: BTreeMap<record::Phase, u64> = (Phase::ALL.into_iter().zip(0..))
            .map(|(phase, at): (Phase, usize)| {
                (phase.into(), totals.phase_ns[at] - before.phase_ns[at])
            })
            .filter(|&(_, ns)| ns > 0)
            .collect();
        let busy_ns: u64 = phases.values().sum();
        let poll_wait_ns = totals.wait_ns - before.wait_ns;
        let duration_ns = busy_ns + poll_wait_ns;
        let stretches: Vec<_> = (self.stretches.0.iter().zip(&earlier.stretches.0).enumerate())
            .filter(|(_, (now, before))| now.count > before.count)
            .map(|(index, (now, before))| {
                let sum_ns = now.sum_ns.saturating_sub(before.sum_ns);
                Bucket(histogram::lower_bound(index), now.count - before.count, sum_ns)
            })
            .collect();
        // A stretch counts whole, so the window reaches back to the start of one that was open.
        let with_open = [&stretches[..], &[Bucket(0, 1, self.open_ns)]].concat();
        let lag = lag::percentiles(&with_open, self.longest_ns, duration_ns + earlier.open_ns);
        let counts = self.counts.since(earlier.counts);
        Figures {
            duration_ns,
            iterations: self
                .has_stretches
                .then_some(totals.iterations.saturating_sub(before.iterations)),
            poll_wait_ns,
            busy_ns,
            utilization: busy_ns as f64 / duration_ns.max(1) as f64,
            phases_ns: self.has_phases.then_some(phases),
            lag_ns: self.has_stretches.then_some(lag),
            stretches,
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
            waste_ns: None,
            level,
            lost: self.lost.saturating_sub(earlier.lost),
        }
    }
}

pub struct Ledger {
    last: Reading,
    longest_ns: u64,
    waste_ns: u64,
    pub stalls: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { last: Reading::zeroed(), longest_ns: 0, waste_ns: 0, stalls: 0 }
    }
}

impl Ledger {
    /// What happened since the last reading; `None` if the loop did not exist in that time.
    pub fn interval(
        &mut self,
        reading: Reading,
        level: Level,
    ) -> Option<(Figures, Totals, Vec<Waste>)> {
        let reading = reading.not_below(&self.last);
        let mut figures = reading.since(&self.last, level);
        if figures.duration_ns == 0 {
            return None;
        }
        let wastes = waste::findings(&reading.counts.since(self.last.counts), figures.duration_ns);
        self.waste_ns += *figures.waste_ns.insert(wastes.iter().map(|waste| waste.waste_ns).sum());
        self.last = reading;
        self.longest_ns = self.longest_ns.max(reading.longest_ns);
        let Figures {
            duration_ns,
            iterations,
            poll_wait_ns,
            busy_ns,
            phases_ns,
            cpu_ns,
            waste_ns,
            lost,
            ..
        } = self.whole(level);
        let stalls = self.stalls;
        let totals = Totals {
            duration_ns,
            iterations,
            poll_wait_ns,
            busy_ns,
            phases_ns,
            stalls,
            cpu_ns,
            waste_ns,
            lost,
        };
        Some((figures, totals, wastes))
    }

    /// All the intervals so far, as one.
    pub fn whole(&self, level: Level) -> Figures {
        let whole =
            Reading { longest_ns: self.longest_ns, ..self.last }.since(&Reading::zeroed(), level);
        Figures { waste_ns: Some(self.waste_ns), ..whole }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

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
            let (figures, totals, _) = ledger.interval(hung, Level::Full).unwrap();
            assert_eq!((figures.duration_ns, figures.utilization), (SECOND, 1.0));
            assert_eq!(figures.lag_ns.unwrap().max, second * SECOND);
            assert_eq!(figures.lag_ns.unwrap().p50, second * SECOND / 2);
            assert_eq!(totals.busy_ns, second * SECOND);
        }
    }

    #[test]
    fn a_total_that_steps_back_is_held() {
        let mut ledger = Ledger::default();
        ledger.interval(reading(SECOND, 0, 0), Level::Full).unwrap();
        let (figures, ..) = ledger.interval(reading(SECOND - 5, SECOND, 0), Level::Full).unwrap();
        assert_eq!((figures.poll_wait_ns, figures.busy_ns), (0, SECOND));
    }

    #[test]
    fn an_ended_loop_has_no_interval() {
        let mut ledger = Ledger::default();
        ledger.interval(reading(SECOND, 0, 0), Level::Full).unwrap();
        assert_eq!(ledger.interval(reading(SECOND, 0, 0), Level::Full), None);
    }
}
