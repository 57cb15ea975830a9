//! What one loop did in the time that is judged. Stretches too short for a stall Record come from
//! the histogram. Longer ones come from their Records, as only those say whose time it was.

use loopscope_common::histogram::{index, lower_bound};

use crate::analysis::{buckets, lag};
use crate::record::{Bucket, Figures, Percentiles, Phase};

const LEAST_PASSES: u64 = 10;
const MOST_PREPARE_MEANS: usize = 1000;

/// A figure as it is judged, and by the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Both<T> {
    pub judged: T,
    pub wall: T,
}

/// Adds stretches of which only the sum is known, by their mean length.
fn add(stretches: &mut Vec<Bucket>, count: u64, sum_ns: u64) {
    buckets::add(stretches, &[Bucket(sum_ns / count.max(1), count, sum_ns)]);
}

#[derive(Default)]
pub struct Usage {
    threshold_ns: u64,
    stretches: Both<Vec<Bucket>>,
    watched_ns: u64,
    apart_ns: u64,
    /// Busy time less the stretches, which is what no stretch accounts for.
    unaccounted_ns: i128,
    /// Whether the histogram leaves out the time for which the thread was held.
    pub excludes_held: bool,
    /// False for threads that have no wait to loop on.
    pub has_stretches: bool,
    pub events: u64,
    pub iterations: u64,
    /// For some intervals, the mean length of the prepare phase.
    pub prepare_means_ns: Vec<f64>,
    pub waste_ns: Option<u64>,
    /// The longest stretch that has no Record.
    pub longest_short: Both<u64>,
}

impl Usage {
    pub fn new(threshold_ns: u64) -> Self {
        Self { threshold_ns, ..Self::default() }
    }

    /// The end of the bucket that holds the threshold. Every stretch from there on has a Record.
    fn cut_ns(&self) -> u64 {
        lower_bound(index(self.threshold_ns) + 1)
    }

    pub fn add_interval(&mut self, figures: &Figures, judges_held: bool) {
        let net = figures.own_stretches.as_ref().zip(figures.own_lag_ns).filter(|_| !judges_held);
        let wall = (&figures.stretches, figures.lag_ns.unwrap_or_default());
        self.excludes_held |= net.is_some();
        self.has_stretches |= figures.lag_ns.is_some();
        let cut_ns = self.cut_ns();
        for ((buckets, lag), stretches, longest) in [
            (net.unwrap_or(wall), &mut self.stretches.judged, &mut self.longest_short.judged),
            (wall, &mut self.stretches.wall, &mut self.longest_short.wall),
        ] {
            let short = buckets.iter().filter(|bucket| bucket.0 < cut_ns);
            short.clone().for_each(|&Bucket(_, count, sum_ns)| add(stretches, count, sum_ns));
            // The longest of an interval may be the beginning of a stall that is set apart.
            let top_end = short.clone().map(|bucket| lower_bound(index(bucket.0) + 1)).max();
            let exact = Some(lag.max).filter(|&max| Some(max) < top_end);
            let means = short.filter_map(|bucket| bucket.2.checked_div(bucket.1));
            *longest =
                means.chain(exact).filter(|&ns| ns < self.threshold_ns).fold(*longest, u64::max);
        }
        let stretched_ns: i128 = figures.stretches.iter().map(|it| i128::from(it.2)).sum();
        self.unaccounted_ns += i128::from(figures.busy_ns) - stretched_ns;
        self.watched_ns = self.watched_ns.saturating_add(figures.duration_ns);
        self.events = self.events.saturating_add(figures.calls.map_or(0, |calls| calls.events));
        let iterations = figures.iterations.unwrap_or(0);
        self.iterations = self.iterations.saturating_add(iterations);
        let prepare_ns =
            figures.phases_ns.map(|phases| phases.of(Phase::Prepare)).filter(|&ns| ns > 0);
        if iterations >= LEAST_PASSES
            && figures.sampled.is_empty()
            && self.prepare_means_ns.len() < MOST_PREPARE_MEANS
        {
            self.prepare_means_ns.extend(prepare_ns.map(|ns| ns as f64 / iterations as f64));
        }
        if let Some(ns) = figures.waste_ns {
            self.waste_ns = Some(self.waste_ns.unwrap_or(0).saturating_add(ns));
        }
    }

    /// `whole` is the stall, and `part` what counts of it.
    pub fn add_stall(&mut self, whole: Both<u64>, part: Both<u64>, ongoing: bool) {
        self.unaccounted_ns -= if ongoing { whole.wall.into() } else { 0 };
        let booked_ns = if self.excludes_held { whole.judged } else { whole.wall };
        if booked_ns >= self.cut_ns() || ongoing {
            add(&mut self.stretches.judged, 1, part.judged);
        }
        if whole.wall >= self.cut_ns() || ongoing {
            add(&mut self.stretches.wall, 1, part.wall);
        }
    }

    pub fn set_apart(&mut self, ns: u64) {
        self.apart_ns = self.apart_ns.saturating_add(ns);
    }

    /// The probes drop a stretch that turns out to have followed a wait that was not the loop's.
    pub fn unexplained_ns(&self) -> u64 {
        self.unaccounted_ns.try_into().unwrap_or(0)
    }

    pub fn was_watched(&self) -> bool {
        self.watched_ns > 0
    }

    pub fn window_ns(&self) -> u64 {
        self.watched_ns.saturating_sub(self.apart_ns).max(buckets::sum_ns(&self.stretches.wall))
    }

    pub fn busy_ns(&self) -> Both<u64> {
        let Both { judged, wall } = &self.stretches;
        Both { judged: buckets::sum_ns(judged), wall: buckets::sum_ns(wall) }
    }

    pub fn lag(&self, window_ns: u64) -> Both<Percentiles> {
        let lag = |stretches| lag::percentiles(stretches, 0, window_ns);
        Both { judged: lag(&self.stretches.judged), wall: lag(&self.stretches.wall) }
    }
}
