//! One loop over time, in little memory: its latest intervals and iterations, and its lag.

use std::collections::VecDeque;
use std::ops::Range;

use crate::output::words::share;
use crate::record::{Bucket, Figures, Iteration, Phase};

const INTERVALS_KEPT: usize = 256;
pub const ITERATIONS_KEPT: usize = 32;
/// Where each bar of the lag histogram begins.
pub const LAG_BOUNDS_NS: [u64; 6] = [0, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// One interval.
#[derive(Clone)]
pub struct IntervalShares {
    pub span: Range<u64>,
    pub utilization: f32,
    /// For each of `Phase::KNOWN`, its share in 255ths.
    phases: Option<[u8; Phase::KNOWN.len()]>,
    pub stalled: bool,
    pub longest_lag_ns: Option<u64>,
}

impl IntervalShares {
    pub fn share_of(&self, phase: Phase) -> Option<f64> {
        Some(f64::from(self.phases?[Phase::KNOWN.iter().position(|&it| it == phase)?]) / 255.0)
    }
}

/// The oldest first.
#[derive(Clone, Default)]
pub struct Trend {
    pub intervals: VecDeque<IntervalShares>,
    /// Each with its offset.
    pub iterations: VecDeque<(u64, Iteration)>,
    stalled_until_ns: u64,
    /// For how long the lag of a new event would have been in each bar, and out of how long.
    lag_ns: [f64; LAG_BOUNDS_NS.len()],
    pub lag_span_ns: u64,
    pub lag_is_sampled: bool,
}

impl Trend {
    pub fn note_interval(&mut self, span: Range<u64>, figures: &Figures) {
        let phases = figures.phases_ns.as_ref().map(|phases| {
            let share_of = |phase| share(phases.of(phase), figures.duration_ns);
            std::array::from_fn(|at| (share_of(Phase::KNOWN[at]) * 255.0).ceil() as u8)
        });
        if self.intervals.len() == INTERVALS_KEPT {
            self.intervals.pop_front();
        }
        let (stalled, utilization) =
            (self.stalled_until_ns > span.start, figures.utilization as f32);
        let longest_lag_ns = figures.lag_ns.map(|lag| lag.max);
        self.intervals.push_back(IntervalShares {
            span,
            utilization,
            phases,
            stalled,
            longest_lag_ns,
        });
        if figures.lag_ns.is_some() {
            self.note_lag(figures);
        }
    }

    /// An event that arrives in a stretch of length L waits anything from 0 to L.
    fn note_lag(&mut self, figures: &Figures) {
        self.lag_span_ns = self.lag_span_ns.saturating_add(figures.duration_ns);
        self.lag_is_sampled |= figures.sampled.contains_key("lag_ns");
        for &Bucket(_, count, sum) in figures.stretches.iter().filter(|it| it.1 > 0) {
            let below =
                |bar: usize| LAG_BOUNDS_NS.get(bar).map_or(sum / count, |&ns| ns.min(sum / count));
            for (bar, ns) in self.lag_ns.iter_mut().enumerate() {
                *ns += (below(bar + 1) - below(bar)) as f64 * count as f64;
            }
        }
    }

    /// The share of all instants in each bar. Those in poll wait are in the first.
    pub fn lag_shares(&self) -> Option<[f64; LAG_BOUNDS_NS.len()]> {
        let whole = self.lag_ns.iter().sum::<f64>().max(self.lag_span_ns as f64);
        let mut shares = self.lag_ns.map(|ns| ns / whole);
        shares[0] = 1.0 - shares[1..].iter().sum::<f64>();
        (self.lag_span_ns > 0).then_some(shares)
    }

    pub fn note_stall(&mut self, span: Range<u64>) {
        self.stalled_until_ns = self.stalled_until_ns.max(span.end);
        for interval in self.intervals.iter_mut().rev().take_while(|it| it.span.end > span.start) {
            interval.stalled |= interval.span.start < span.end;
        }
    }

    pub fn note_iteration(&mut self, offset_ns: u64, iteration: &Iteration) {
        if self.iterations.back().is_some_and(|&(last, _)| last >= offset_ns) {
            return;
        }
        if self.iterations.len() == ITERATIONS_KEPT {
            self.iterations.pop_front();
        }
        self.iterations.push_back((offset_ns, iteration.clone()));
    }

    /// The last `most` intervals.
    pub fn latest(&self, most: usize) -> impl Iterator<Item = &IntervalShares> + Clone {
        self.intervals.iter().skip(self.intervals.len().saturating_sub(most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stretch_of_200_ms_in_a_second_spreads_over_the_lags_up_to_it() {
        let figures = Figures {
            duration_ns: 1_000_000_000,
            lag_ns: Some(Default::default()),
            stretches: vec![Bucket(0, 1, 200_000_000)],
            ..Figures::default()
        };
        let mut trend = Trend::default();
        assert_eq!(trend.lag_shares(), None);
        trend.note_interval(0..1_000_000_000, &figures);
        let shares = trend.lag_shares().unwrap().map(|share| (share * 1e4).round() as u32);
        assert_eq!(shares, [8001, 9, 90, 900, 1000, 0]);
    }

    #[test]
    fn a_stall_marks_the_intervals_that_it_touches_whichever_is_reported_first() {
        let mut trend = Trend::default();
        for at in 0..5 {
            if at == 3 {
                trend.note_stall(15..35);
            }
            trend.note_interval(at * 10..at * 10 + 10, &Figures::default());
        }
        let marks: Vec<_> = trend.intervals.iter().map(|it| it.stalled).collect();
        assert_eq!(marks, [false, true, true, true, false]);
    }
}
