//! Estimates the figures that only `full` measures, between bursts of it.

use loopscope_common::account::{Phase, Totals};
use loopscope_common::activity::Counts;
use loopscope_common::wire::CLOCK_PERIOD_NS;

use super::evidence::share;
use super::ledger::Coverage;
use super::waste::{self, SECOND_NS};
use crate::record::Waste;

/// Waste and phases are judged from this much of a burst.
const LEAST_COVERED_NS: u64 = 20_000_000;
/// Phases are carried over to the time between bursts from this much busy time in one, at least.
const LEAST_PHASES_NS: u64 = 2_000_000;
/// And for at most this many times as long as they were measured.
const PHASES_REACH: u64 = 200;
/// A spin is over once the clock has not found it polling in this much CPU time.
const QUIET_CPU_NS: u64 = 400_000_000;

#[derive(Default)]
pub struct Estimates {
    /// Time in the wait that the clock has found, and that has not been moved out of busy time yet.
    owed_ns: u64,
    /// The phases as they were last measured.
    shares: [u64; Phase::ALL.len()],
    /// The counts that have not been judged for waste yet, over how long, and how much of that was covered.
    pending: (Counts, u64, u64),
    /// The waste in the last burst, and the CPU time there.
    seen: (Vec<Waste>, u64),
    quiet_cpu_ns: u64,
}

impl Estimates {
    /// Amends what the probes booked in an interval. Time only moves, so it still adds up.
    /// `stretches_ns` are the open stretch and the longest that ended.
    pub fn amend(
        &mut self,
        booked: &mut Totals,
        counts: &Counts,
        coverage: &Coverage,
        stretches_ns: [u64; 2],
    ) {
        let [unknown, _, measured @ ..] = &mut booked.phase_ns;
        // The scheduler sees only the sleep in a wait. Its ticks come in lumps, so they are spread out.
        self.owed_ns = (self.owed_ns + counts.waiting_ticks * CLOCK_PERIOD_NS).min(SECOND_NS);
        // A long stretch has no wait in it, so what is owed from before is not taken from that.
        let long_ns = stretches_ns.iter().map(|ns| ns.saturating_sub(CLOCK_PERIOD_NS)).sum();
        let moved = share(self.owed_ns, coverage.span_ns, coverage.span_ns + SECOND_NS / 4)
            .min(unknown.saturating_sub(long_ns) / 2);
        (self.owed_ns, *unknown, booked.wait_ns) =
            (self.owed_ns - moved, *unknown - moved, booked.wait_ns + moved);

        let covered_ns = coverage.span_ns.saturating_sub(coverage.no_phases_ns);
        let measured_ns: u64 = measured.iter().sum();
        // Beyond the covered time, a phase is that of a stall's stacks, and says nothing of the rest.
        if covered_ns >= LEAST_COVERED_NS && (LEAST_PHASES_NS..=covered_ns).contains(&measured_ns) {
            self.shares[2..].copy_from_slice(measured);
        }
        if coverage.no_phases_ns > 0 && *unknown / PHASES_REACH <= self.shares.iter().sum() {
            let (total, whole) = (*unknown, self.shares.iter().sum());
            let largest =
                self.shares[2..].iter().enumerate().max_by_key(|&(_, ns)| ns).map(|(at, _)| at);
            for (ns, &weight) in measured.iter_mut().zip(&self.shares[2..]) {
                *ns += share(total, weight, whole);
                *unknown -= share(total, weight, whole);
            }
            if let Some(largest) = largest.filter(|_| whole > 0) {
                measured[largest] += std::mem::take(unknown);
            }
        }
    }

    /// The waste in an interval: what a burst found goes on in step with the CPU time, for as long
    /// as the clock finds the thread polling. `None` if nothing is known.
    pub fn waste(
        &mut self,
        counts: &Counts,
        duration_ns: u64,
        coverage: &Coverage,
    ) -> Option<Vec<Waste>> {
        let (pending, span_ns, covered_ns) = &mut self.pending;
        if coverage.no_calls_ns == 0 {
            (*pending, *span_ns, *covered_ns) = Default::default();
            self.seen = (waste::findings(counts, duration_ns), counts.cpu_ns);
            return Some(self.seen.0.clone());
        }
        let more_ns = coverage.span_ns.saturating_sub(coverage.no_calls_ns);
        if more_ns > 0 || *covered_ns > 0 {
            (*pending, *span_ns, *covered_ns) =
                (pending.plus(*counts), *span_ns + coverage.span_ns, *covered_ns + more_ns);
        }
        let is_fresh = *covered_ns >= LEAST_COVERED_NS;
        if is_fresh {
            // CPU time is counted at every level.
            let cpu_ns = share(pending.cpu_ns, *covered_ns, *span_ns);
            let found = waste::findings(&Counts { cpu_ns, ..*pending }, *covered_ns);
            let waste_ns = found.iter().map(|waste| waste.waste_ns).sum();
            self.seen = (found, cpu_ns.max(waste_ns));
        }
        if is_fresh || more_ns == 0 {
            self.pending = Default::default();
        }
        let is_polling = counts.polling_ticks > counts.sending_ticks;
        self.quiet_cpu_ns =
            if is_fresh || is_polling { 0 } else { self.quiet_cpu_ns + counts.cpu_ns };
        if self.quiet_cpu_ns >= QUIET_CPU_NS {
            self.seen.0.clear();
        }
        let scale = |count: u64| share(count, counts.cpu_ns, self.seen.1);
        let scaled = self.seen.0.iter().map(|waste| Waste {
            duration_ns,
            calls: scale(waste.calls),
            waste_ns: scale(waste.waste_ns),
            fds_scanned: waste.fds_scanned.map(scale),
            fds_ready: waste.fds_ready.map(scale),
            coverage: Some(coverage.of(coverage.no_calls_ns)),
            ..waste.clone()
        });
        let found: Vec<_> =
            scaled.filter(|waste| waste::is_worth_reporting(waste.waste_ns, duration_ns)).collect();
        (is_fresh || !found.is_empty()).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const MS: u64 = 1_000_000;

    fn second(covered_ms: u64) -> Coverage {
        let gap = (1000 - covered_ms) * MS;
        Coverage { span_ns: 1000 * MS, no_calls_ns: gap, no_phases_ns: gap, ..Coverage::default() }
    }

    /// Amends a second in which a burst found three parts of `poll` to one of `check`.
    fn phases(estimates: &mut Estimates, covered_ms: u64, busy_ms: [u64; 2]) -> [u64; 3] {
        let (mut booked, [unknown, measured]) = (Totals::zeroed(), busy_ms.map(|ms| ms * MS));
        let at = [Phase::Unknown, Phase::Poll, Phase::Check].map(|phase| phase as usize);
        for (at, ns) in at.into_iter().zip([unknown, measured / 4 * 3, measured / 4]) {
            booked.phase_ns[at] = ns;
        }
        estimates.amend(&mut booked, &Counts::default(), &second(covered_ms), [0; 2]);
        at.map(|at| booked.phase_ns[at] / MS)
    }

    #[test]
    fn busy_time_is_shared_out_as_the_last_burst_found_it() {
        let mut estimates = Estimates::default();
        assert_eq!(phases(&mut estimates, 100, [900, 100]), [0, 750, 250]);
        assert_eq!(phases(&mut estimates, 0, [400, 0]), [0, 300, 100]);
    }

    #[test]
    fn time_in_the_wait_is_not_taken_from_a_later_stall() {
        let mut estimates = Estimates::default();
        let mut wait_ms = |waiting_ticks, stretches_ms: [u64; 2]| {
            let (mut booked, counts) =
                (Totals::zeroed(), Counts { waiting_ticks, ..Counts::default() });
            booked.phase_ns[Phase::Unknown as usize] = 1000 * MS;
            estimates.amend(&mut booked, &counts, &second(0), stretches_ms.map(|ms| ms * MS));
            booked.wait_ns / MS
        };
        // 100 ticks are 497 ms, and a second takes four fifths of what is owed.
        assert_eq!(wait_ms(100, [1, 1]), 397);
        assert_eq!(wait_ms(0, [1010, 0]), 0);
        assert_eq!(wait_ms(0, [300, 1700]), 0);
        assert_eq!(wait_ms(0, [1, 1]), 79);
    }

    #[test]
    fn a_short_measurement_of_the_phases_leaves_the_rest_unknown() {
        for (covered_ms, measured_ms) in [(2, 2), (100, 1), (100, 4), (20, 100)] {
            let [unknown, ..] = phases(&mut Estimates::default(), covered_ms, [900, measured_ms]);
            assert_eq!(unknown, 900, "{measured_ms} ms in {covered_ms} ms");
        }
    }

    #[test]
    fn a_spin_is_carried_on_between_bursts_until_the_polling_stops() {
        let mut estimates = Estimates::default();
        let spinning = Counts { cpu_ns: 1000 * MS, polling_ticks: 50, ..Counts::default() };
        let burst =
            Counts { waits: 1000, spin_passes: [1000, 0], spin_ns: [90 * MS, 0], ..spinning };
        for (counts, covered_ms) in [(burst, 100), (spinning, 0)] {
            let found = estimates.waste(&counts, 1000 * MS, &second(covered_ms)).unwrap();
            assert_eq!(
                (found[0].waste_ns, found[0].coverage),
                (900 * MS, Some(covered_ms as f64 / 1000.0))
            );
        }
        let working = Counts { polling_ticks: 0, ..spinning };
        assert_eq!(estimates.waste(&working, 1000 * MS, &second(0)), None);
    }
}
