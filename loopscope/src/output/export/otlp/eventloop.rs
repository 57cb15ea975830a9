//! The `nodejs.eventloop.*` metrics of the semantic conventions, from the `interval` Records of the
//! main loops of Node processes. The delay is their lag, over one export period.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::analysis::{buckets, lag};
use crate::locked;
use crate::output::export::metrics::model::{Family, Kind, Series, Source, Value};
use crate::record::{Bucket, Figures, Interval, LoopId, Runtime};

/// These bound what a very long period gathers from short-lived processes.
const MOST_SOURCES: usize = 4096;
const MOST_OPEN: usize = 1024;

/// In the order of `Period::delays_ns`.
const DELAYS: [(&str, &str); 7] = [
    ("nodejs.eventloop.delay.min", "The least lag of the main loops."),
    ("nodejs.eventloop.delay.max", "The greatest lag of the main loops."),
    ("nodejs.eventloop.delay.mean", "The mean lag of the main loops."),
    ("nodejs.eventloop.delay.stddev", "The standard deviation of the lag of the main loops."),
    ("nodejs.eventloop.delay.p50", "The median lag of the main loops."),
    ("nodejs.eventloop.delay.p90", "The 90th percentile of the lag of the main loops."),
    ("nodejs.eventloop.delay.p99", "The 99th percentile of the lag of the main loops."),
];
const UTILIZATION: (&str, &str) =
    ("nodejs.eventloop.utilization", "The share of their time for which the main loops were busy.");
const TIME: (&str, &str) = ("nodejs.eventloop.time", "The time of the main loops in each state.");

/// What each source has done since the last export. The exporter locks it only to swap it.
#[derive(Clone, Default)]
pub struct Periods(Arc<Mutex<BTreeMap<Arc<Source>, Period>>>);

impl Periods {
    pub fn note(&self, interval: &Interval, source: &Arc<Source>) {
        if source.runtime == Runtime::Node && interval.of.tid == interval.of.pid.main_thread() {
            let mut all = locked(&self.0);
            if all.len() < MOST_SOURCES || all.contains_key(source) {
                all.entry(source.clone()).or_default().add(interval.of.id, &interval.figures);
            }
        }
    }
}

#[derive(Default)]
struct Period {
    busy_ns: u64,
    poll_wait_ns: u64,
    /// The time for which lag was measured.
    window_ns: u64,
    longest_ns: u64,
    stretches: Vec<Bucket>,
    /// The stretches that had not ended in their loops' last intervals.
    open_ns: BTreeMap<LoopId, u64>,
}

impl Period {
    fn add(&mut self, id: LoopId, figures: &Figures) {
        self.busy_ns += figures.busy_ns;
        self.poll_wait_ns += figures.poll_wait_ns;
        let Some(lag) = figures.lag_ns else { return };
        self.window_ns += figures.duration_ns;
        self.longest_ns = self.longest_ns.max(lag.max);
        buckets::add(&mut self.stretches, &figures.stretches);
        // A lag that no bucket can hold is that of a stretch that goes on.
        self.open_ns.remove(&id);
        if figures.stretches.iter().all(|it| it.2 < lag.max) && self.open_ns.len() < MOST_OPEN {
            self.open_ns.insert(id, lag.max);
        }
    }

    /// A stretch counts whole, so the window reaches back by those that were open at its start.
    fn delays_ns(&self, carried_ns: u64) -> Option<[f64; DELAYS.len()]> {
        let open = self.open_ns.values().map(|&ns| Bucket(0, 1, ns));
        let all: Vec<_> = self.stretches.iter().copied().chain(open).collect();
        let all_ns = buckets::sum_ns(&all);
        let window_ns = (self.window_ns > 0).then(|| all_ns.max(self.window_ns + carried_ns))?;
        // Over a stretch the lag falls evenly from its length to zero.
        let moment = |power: i32| {
            let of = |it: &Bucket| it.2 as f64 * (it.2 as f64 / it.1.max(1) as f64).powi(power);
            all.iter().map(of).sum::<f64>() / f64::from(power + 1) / window_ns as f64
        };
        let (mean, stddev) = (moment(1), (moment(2) - moment(1).powi(2)).max(0.0).sqrt());
        let lag = lag::percentiles(&all, self.longest_ns, window_ns);
        // The worst tenth of the window is the worst hundredth of one that is ten times as long.
        let p90 = lag::percentiles(&all, self.longest_ns, window_ns.saturating_mul(10)).p99;
        Some([0.0, lag.max as f64, mean, stddev, lag.p50 as f64, p90 as f64, lag.p99 as f64])
    }
}

/// What is kept of each source from one export to the next.
pub struct EventLoopMetrics {
    totals: BTreeMap<Arc<Source>, Totals>,
    period_began: Timestamp,
}

#[derive(Default)]
struct Totals {
    since: Timestamp,
    busy_ns: u64,
    poll_wait_ns: u64,
    open_ns: u64,
}

impl EventLoopMetrics {
    pub fn new() -> Self {
        Self { totals: BTreeMap::new(), period_began: Timestamp::now() }
    }

    /// The metrics of the period that ends now. A source expires with its series in `others`.
    pub fn close_period(&mut self, periods: &Periods, others: &[Family]) -> Vec<Family> {
        let mut periods = mem::take(&mut *locked(&periods.0));
        let since = mem::replace(&mut self.period_began, Timestamp::now());
        for source in periods.keys() {
            self.totals.entry(source.clone()).or_insert(Totals { since, ..Totals::default() });
        }
        let live: BTreeSet<_> =
            others.iter().flat_map(|it| &it.series).flat_map(|it| &it.source).collect();
        self.totals.retain(|source, _| live.contains(source));

        let family = |(name, help), kind| Family { name, help, kind, series: Vec::new() };
        let mut delays = DELAYS.map(|delay| family(delay, Kind::Gauge));
        let mut utilization = family(UTILIZATION, Kind::Gauge);
        let mut time = family(TIME, Kind::Counter);
        for (source, totals) in &mut self.totals {
            let (period, since) = (periods.remove(source).unwrap_or_default(), totals.since);
            let series = |labels, value| Series {
                source: Some(source.clone()),
                labels,
                since,
                value: Value::Number(value),
            };
            let delays_ns = period.delays_ns(totals.open_ns).into_iter().flatten();
            for (family, ns) in delays.iter_mut().zip(delays_ns) {
                family.series.push(series(vec![], ns / 1e9));
            }
            if let whole_ns @ 1.. = period.busy_ns + period.poll_wait_ns {
                utilization.series.push(series(vec![], period.busy_ns as f64 / whole_ns as f64));
                totals.open_ns = period.open_ns.values().sum();
            }
            totals.busy_ns += period.busy_ns;
            totals.poll_wait_ns += period.poll_wait_ns;
            for (state, ns) in [("active", totals.busy_ns), ("idle", totals.poll_wait_ns)] {
                let labels = vec![("nodejs.eventloop.state", state.into())];
                time.series.push(series(labels, ns as f64 / 1e9));
            }
        }
        delays.into_iter().chain([utilization, time]).collect()
    }
}

#[cfg(test)]
mod tests {
    use loopscope_common::histogram::{index, lower_bound};
    use proptest::prelude::*;

    use super::*;
    use crate::record::Percentiles;

    const MS: u64 = 1_000_000;

    fn figures(poll_wait_ns: u64, busy_ns: u64, max: u64, stretches: Vec<Bucket>) -> Figures {
        let (duration_ns, lag_ns) =
            (poll_wait_ns + busy_ns, Some(Percentiles { max, p50: 0, p99: 0 }));
        Figures { duration_ns, poll_wait_ns, busy_ns, lag_ns, stretches, ..Figures::default() }
    }

    #[test]
    fn a_loop_that_hangs_has_a_delay_and_its_stretch_counts_once() {
        let mut period = Period::default();
        for ns in [1000 * MS, 2000 * MS] {
            period.add(LoopId(1), &figures(0, 1000 * MS, ns, vec![]));
        }
        let [_, max, mean, _, p50, ..] = period.delays_ns(0).unwrap();
        assert_eq!([max, mean, p50], [2e9, 1e9, 1e9]);
        period.add(LoopId(1), &figures(2000 * MS, 0, 2000 * MS, vec![Bucket(0, 1, 2000 * MS)]));
        assert_eq!(period.delays_ns(0).unwrap()[2], 0.5e9);
    }

    #[test]
    fn time_adds_up_over_periods_and_gauges_last_for_one() {
        let source = Arc::new(Source { runtime: Runtime::Node, ..Source::default() });
        let (since, value) = (Timestamp::UNIX_EPOCH, Value::Number(1.0));
        let series = vec![Series { source: Some(source.clone()), labels: vec![], since, value }];
        let others = [Family { name: "a", help: "", kind: Kind::Gauge, series }];
        let (periods, mut event_loop) = (Periods::default(), EventLoopMetrics::new());
        let mut close = |busy_ms: Option<u64>, others: &[Family]| {
            if let Some(ms) = busy_ms {
                let figures = figures((1000 - ms) * MS, ms * MS, 0, vec![]);
                periods.note(&Interval { figures, ..Interval::default() }, &source);
            }
            let families = event_loop.close_period(&periods, others).into_iter();
            Vec::from_iter(families.skip(DELAYS.len()).flat_map(|it| it.series).map(|it| it.value))
        };
        assert_eq!(close(Some(250), &others), [0.25, 0.25, 0.75].map(Value::Number));
        assert_eq!(close(Some(500), &others), [0.5, 0.75, 1.25].map(Value::Number));
        assert_eq!(close(None, &others), [0.75, 1.25].map(Value::Number));
        assert_eq!(close(None, &[]), []);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn delays_agree_with_an_event_at_every_instant(
            passes in prop::collection::vec((0..300u64, 1..400u64), 20..40),
        ) {
            let (mut period, mut lags) = (Period::default(), Vec::new());
            for &(wait, stretch) in &passes {
                lags.extend((0..wait).map(|_| 0).chain(1..=stretch).map(|ms| (ms * MS) as f64));
                let ns = stretch * MS;
                let bucket = Bucket(lower_bound(index(ns)), 1, ns);
                period.add(LoopId(1), &figures(wait * MS, ns, ns, vec![bucket]));
            }
            lags.sort_by(f64::total_cmp);
            let count = lags.len() as f64;
            let mean = lags.iter().sum::<f64>() / count;
            let stddev = (lags.iter().map(|lag| (lag - mean).powi(2)).sum::<f64>() / count).sqrt();
            let at = |percent: usize| lags[(lags.len() - 1) * percent / 100];
            let exact = [at(0), at(100), mean, stddev, at(50), at(90), at(99)];
            for (found, exact) in period.delays_ns(0).unwrap().into_iter().zip(exact) {
                prop_assert!((found - exact).abs() <= exact * 0.1 + MS as f64, "{found} {exact}");
            }
        }
    }
}
