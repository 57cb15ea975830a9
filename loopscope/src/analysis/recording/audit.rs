//! Finds what a recording lacks, and rebuilds the `summary` of each loop that has none from the
//! running totals in its last interval.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::analysis::idle::heap;
use crate::analysis::profile::Hot;
use crate::analysis::routes::StalledRoutes;
use crate::analysis::{buckets, lag};
use crate::record::{
    Body, Bucket, FailingCall, Figures, Heap, Interval, Level, LoopId, LoopRef, Model, Percentiles,
    Record, Summary, Totals,
};

/// The fields that can be marked as sampled in a rebuilt summary.
const SAMPLED: [&str; 5] = ["iterations", "lag_ns", "own_lag_ns", "phases_ns", "waste_ns"];

/// What a recording lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missing {
    /// Loops with no `summary`.
    pub summaries: u64,
    /// Loop time that totals count, but no interval shows.
    pub intervals_ns: u64,
    /// Stalls that totals count, but no Record shows.
    pub stalls: u64,
    /// Events and Records that the tracer dropped, other than stack samples.
    pub events: u64,
    pub stack_samples: u64,
    /// There were times when no probe saw the passes that did not sleep.
    pub passes: bool,
}

#[derive(Default)]
pub struct Audit {
    loops: BTreeMap<LoopId, Row>,
    missing: Missing,
}

#[derive(Default)]
struct Row {
    of: LoopRef,
    began: (Timestamp, u64),
    model: Model,
    totals: Totals,
    /// The time in the intervals that were read, and how much of it each of `SAMPLED` missed.
    read_ns: u64,
    unsampled_ns: [f64; SAMPLED.len()],
    is_light: bool,
    stretches: Stretches,
    own_stretches: Stretches,
    /// The id of the latest stall, and whether it goes on.
    stall: Option<(u64, bool)>,
    stalls: u64,
    stalls_read: u64,
    hot: Hot,
    routes: StalledRoutes,
    failing: Option<Box<FailingCall>>,
    heap: Option<Heap>,
}

#[derive(Default)]
struct Stretches {
    buckets: Vec<Bucket>,
    longest_ns: Option<u64>,
    /// The age of the stall that was under way at the end of the last interval.
    open_ns: u64,
}

impl Stretches {
    fn add(&mut self, more: &[Bucket], lag: Option<Percentiles>) {
        buckets::add(&mut self.buckets, more);
        self.longest_ns = self.longest_ns.max(lag.map(|lag| lag.max));
    }

    fn whole(&self, window_ns: u64) -> (Vec<Bucket>, Option<Percentiles>) {
        let buckets = self.buckets.clone();
        let lag = self.longest_ns.map(|max| lag::with_open(&buckets, self.open_ns, max, window_ns));
        (buckets, lag)
    }
}

impl Audit {
    pub fn note(&mut self, record: &Record) {
        match &record.body {
            Body::Loop(found) => self.row(found.of, record).model = found.model,
            Body::Interval(interval) => {
                let Interval { of, figures, totals } = &**interval;
                self.row(*of, record).add(interval);
                self.missing.note_lost(totals.lost, totals.lost_samples);
                self.missing.note_lost(figures.lost, figures.lost_samples);
                self.missing.passes |= figures.sampled.contains_key("lag_ns");
            }
            Body::Stall(stall) => {
                let row = self.row(stall.of, record);
                row.routes.note(stall);
                let latest = row.stall.map(|(id, _)| id);
                if Some(stall.id) > latest {
                    (row.stalls, row.stalls_read) =
                        (row.stalls.saturating_add(1), row.stalls_read + 1);
                }
                if Some(stall.id) >= latest {
                    row.stall = Some((stall.id, stall.ongoing));
                }
            }
            Body::Profile(profile) => self.row(profile.of, record).hot.note(profile),
            Body::Summary(summary) => {
                let row = self.loops.remove(&summary.of.id).unwrap_or_default();
                self.missing.add(&row, summary);
                self.missing.note_lost(summary.figures.lost, summary.figures.lost_samples);
            }
            _ => {}
        }
    }

    fn row(&mut self, of: LoopRef, record: &Record) -> &mut Row {
        let began = (record.time, record.offset_ns);
        self.loops.entry(of.id).or_insert_with(|| Row { of, began, ..Row::default() })
    }

    /// The summaries that the recording lacks, and all that is missing from it.
    pub fn finish(mut self) -> (Vec<Record>, Missing) {
        let mut records = Vec::new();
        for row in self.loops.values() {
            self.missing.summaries += 1;
            // A loop that was only announced has no figures to show.
            if row.totals.duration_ns > 0 || row.stalls > 0 {
                let (summary, (time, offset_ns)) = (row.summary(), row.began);
                self.missing.add(row, &summary);
                records.push(Record { body: Body::Summary(Box::new(summary)), time, offset_ns });
            }
        }
        (records, self.missing)
    }
}

impl Missing {
    /// Every loop counts the losses of the whole trace, so they do not add up.
    fn note_lost(&mut self, all: u64, stack_samples: u64) {
        self.events = self.events.max(all.saturating_sub(stack_samples));
        self.stack_samples = self.stack_samples.max(stack_samples);
    }

    fn add(&mut self, row: &Row, whole: &Summary) {
        let unread_ns = whole.figures.duration_ns.saturating_sub(row.read_ns);
        self.intervals_ns = self.intervals_ns.saturating_add(unread_ns);
        self.stalls = self.stalls.saturating_add(whole.stalls.saturating_sub(row.stalls_read));
    }
}

impl Row {
    fn add(&mut self, Interval { figures, totals, .. }: &Interval) {
        self.heap = heap::joined((self.heap, self.read_ns), (figures.heap, figures.duration_ns));
        self.read_ns = self.read_ns.saturating_add(figures.duration_ns);
        self.failing = figures.failing.clone().or(self.failing.take());
        self.is_light |= figures.level != Level::Full;
        for (field, ns) in SAMPLED.into_iter().zip(&mut self.unsampled_ns) {
            let share = figures.coverage(field).unwrap_or(0.0);
            *ns += (1.0 - share.clamp(0.0, 1.0)) * figures.duration_ns as f64;
        }
        self.stretches.add(&figures.stretches, figures.lag_ns);
        self.own_stretches
            .add(figures.own_stretches.as_deref().unwrap_or_default(), figures.own_lag_ns);
        if totals.duration_ns >= self.totals.duration_ns {
            self.totals = totals.clone();
            self.stalls = self.stalls.max(totals.stalls);
            let is_stalled = matches!(self.stall, Some((_, true)));
            let open_ns =
                |lag: Option<Percentiles>| lag.filter(|_| is_stalled).map_or(0, |lag| lag.max);
            self.stretches.open_ns = open_ns(figures.lag_ns);
            self.own_stretches.open_ns = open_ns(figures.own_lag_ns);
        }
    }

    fn summary(&self) -> Summary {
        let totals = self.totals.clone();
        let (stretches, lag_ns) = self.stretches.whole(self.read_ns);
        let (own_stretches, own_lag_ns) = self.own_stretches.whole(self.read_ns);

        let read_share = (self.read_ns as f64 / totals.duration_ns.max(1) as f64).min(1.0);
        // Lag has no running total, so it rests on the intervals that were read.
        let bases = [
            totals.iterations.map(|_| 1.0),
            lag_ns.map(|_| read_share),
            own_lag_ns.map(|_| read_share),
            totals.phases_ns.as_ref().map(|_| 1.0),
            totals.waste_ns.map(|_| 1.0),
        ];
        let sampled = SAMPLED.into_iter().zip(bases).zip(self.unsampled_ns);
        let sampled = sampled.filter_map(|((field, basis), unsampled_ns)| {
            let share = basis? * (1.0 - unsampled_ns / self.read_ns.max(1) as f64).max(0.0);
            (share < 1.0).then(|| (field.into(), share))
        });
        let figures = Figures {
            duration_ns: totals.duration_ns,
            iterations: totals.iterations,
            poll_wait_ns: totals.poll_wait_ns,
            busy_ns: totals.busy_ns,
            utilization: (totals.busy_ns as f64 / totals.duration_ns.max(1) as f64).min(1.0),
            phases_ns: totals.phases_ns,
            lag_ns,
            stretches,
            own_lag_ns,
            own_stretches: own_lag_ns.map(|_| own_stretches),
            cpu_ns: totals.cpu_ns,
            waste_ns: totals.waste_ns,
            failing: self.failing.clone(),
            heap: self.heap,
            level: if self.is_light { Level::Light } else { Level::Full },
            sampled: sampled.collect(),
            lost: totals.lost,
            lost_samples: totals.lost_samples,
            ..Figures::default()
        };
        let (of, stalls, model, hot) =
            (self.of, self.stalls, self.model, self.hot.top(Hot::LISTED));
        Summary {
            of,
            figures,
            stalls,
            model,
            culprits: vec![],
            hot,
            routes: self.routes.top(&self.hot),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuilt_summary_tells_lost_samples_from_lost_events() {
        let totals = Totals { lost: 5, lost_samples: 3, ..Totals::default() };
        let figures = Row { totals, ..Row::default() }.summary().figures;
        assert_eq!((figures.lost, figures.lost_samples), (5, 3));
    }
}
