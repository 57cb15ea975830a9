//! From two readings of a thread pool's counters to the Record of the interval between them.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use loopscope_common::histogram::index;
use loopscope_common::pool::{KINDS, Kind, Tally, Timings};

use super::buckets;
use crate::record::{Bucket, Percentiles, Pid, Threadpool, Work, WorkKind, WorkTotals};

/// The share of its thread time from which a pool counts as taken.
const TAKEN: f64 = 0.9;
/// A shorter wait may be no more than a thread's waking up.
const LONG_WAIT_NS: u64 = 10_000_000;

/// A pool at one instant.
pub struct Reading {
    pub at: u64,
    pub size: u32,
    pub kinds: [Tally; KINDS],
    /// The work that is running, each with the instant from which it was watched. `None` once the
    /// process is gone.
    pub running: Option<Vec<(Kind, u64)>>,
    pub queue: Queue,
}

pub enum Queue {
    Read(Vec<Kind>),
    Estimated(u64),
    Gone,
}

/// What has been reported of one pool.
pub struct PoolLedger {
    /// When the next interval begins.
    pub since: u64,
    kinds: Box<[Tally; KINDS]>,
    totals: [WorkTotals; KINDS],
    /// The thread time of work that was running when the uprobes were switched off.
    cut_short_ns: [u64; KINDS],
}

impl From<Kind> for WorkKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Fs => Self::Fs,
            Kind::Dns => Self::Dns,
            Kind::Crypto => Self::Crypto,
            Kind::Zlib => Self::Zlib,
            Kind::Other => Self::Other,
        }
    }
}

impl PoolLedger {
    pub fn new() -> Self {
        let kinds = Box::new(Zeroable::zeroed());
        Self { since: 0, kinds, totals: Default::default(), cut_short_ns: [0; KINDS] }
    }

    /// Begins an interval after a time in which the pool was not watched.
    pub fn resume(&mut self, at: u64) {
        self.since = at;
        self.cut_short_ns = std::array::from_fn(|kind| {
            self.totals[kind].busy_ns.saturating_sub(self.kinds[kind].busy_ns)
        });
    }

    pub fn interval(&mut self, pid: Pid, reading: &Reading) -> Threadpool {
        let duration_ns = reading.at.saturating_sub(self.since).max(1);
        let mut by_kind = BTreeMap::new();
        let mut all = Work::default();
        for kind in Kind::ALL {
            let work = self.work(kind, reading, duration_ns);
            merge(&mut all, &work);
            let totals = work.totals;
            if totals.completed + totals.busy_ns + work.queued.unwrap_or(0) > 0 {
                by_kind.insert(WorkKind::from(kind), work);
            }
        }
        all.busy = all.busy.min(reading.size.into());
        if let Queue::Estimated(queued) = reading.queue {
            all.queued = Some(queued);
        }
        (self.since, *self.kinds) = (reading.at, reading.kinds);

        // Look-ups may have only half of the threads, so they also wait in a pool with room.
        let waits = by_kind.iter().filter(|(kind, _)| **kind != WorkKind::Dns);
        let waited = waits.filter_map(|(_, work)| Some(work.queue_wait_ns?.max)).max().unwrap_or(0);
        let could_be_taken_for = |ns: u64| {
            let share = ns.min(duration_ns) as f64 / duration_ns as f64;
            all.busy >= TAKEN * f64::from(reading.size) * share
        };
        let full = waited >= LONG_WAIT_NS && could_be_taken_for(waited)
            || all.queued > Some(0) && could_be_taken_for(duration_ns);
        let busiest = by_kind.iter().max_by(|(_, a), (_, b)| a.busy.total_cmp(&b.busy));
        Threadpool {
            pid,
            library: None,
            duration_ns,
            size: reading.size,
            full,
            filled_by: busiest.map(|(&kind, _)| kind).filter(|_| full),
            queued_estimated: matches!(reading.queue, Queue::Estimated(_)),
            work: all,
            by_kind,
        }
    }

    fn work(&mut self, kind: Kind, reading: &Reading, duration_ns: u64) -> Work {
        let at = kind as usize;
        let (now, before) = (&reading.kinds[at], &self.kinds[at]);
        let (queue_waits, runs) =
            (added(&now.waits, &before.waits), added(&now.runs, &before.runs));
        let running = reading.running.iter().flatten().filter(|(running, _)| *running == kind);
        let so_far: u64 = running.clone().map(|(_, since)| reading.at.saturating_sub(*since)).sum();
        let totals = &mut self.totals[at];
        // Work that ends during a reading may be missing from it. The next one makes up for that.
        let busy_ns = (now.busy_ns + so_far + self.cut_short_ns[at]).saturating_sub(totals.busy_ns);
        let untimed_runs = now.runs.untimed - before.runs.untimed;
        let completed = count(&runs) + untimed_runs;
        totals.completed += completed;
        totals.busy_ns += busy_ns;
        totals.timed_waits += count(&queue_waits);
        totals.queue_wait_ns += buckets::sum_ns(&queue_waits);
        Work {
            busy: (busy_ns as f64 / duration_ns as f64).min(reading.size.into()),
            busy_now: reading.running.as_ref().map(|_| running.count() as u64),
            queued: match &reading.queue {
                Queue::Read(queue) => Some(queue.iter().filter(|it| **it == kind).count() as u64),
                _ => None,
            },
            completed,
            queue_wait_ns: percentiles(&queue_waits, now.waits.longest_ns),
            run_ns: percentiles(&runs, now.runs.longest_ns),
            queue_waits,
            runs,
            untimed_waits: now.waits.untimed - before.waits.untimed,
            untimed_runs,
            totals: *totals,
        }
    }
}

/// Adds the work of another kind in the same interval.
fn merge(into: &mut Work, more: &Work) {
    let sum = |a: Option<u64>, b: Option<u64>| Some(a.unwrap_or(0) + b?);
    into.busy += more.busy;
    into.busy_now = sum(into.busy_now, more.busy_now);
    into.queued = sum(into.queued, more.queued);
    into.completed += more.completed;
    into.queue_wait_ns = merge_timings(
        (&mut into.queue_waits, into.queue_wait_ns),
        (&more.queue_waits, more.queue_wait_ns),
    );
    into.run_ns = merge_timings((&mut into.runs, into.run_ns), (&more.runs, more.run_ns));
    into.untimed_waits += more.untimed_waits;
    into.untimed_runs += more.untimed_runs;
    into.totals.completed += more.totals.completed;
    into.totals.busy_ns += more.totals.busy_ns;
    into.totals.timed_waits += more.totals.timed_waits;
    into.totals.queue_wait_ns += more.totals.queue_wait_ns;
}

/// Adds one histogram to another, each given with its percentiles, and gives those of the whole.
pub fn merge_timings(
    (into, known): (&mut Vec<Bucket>, Option<Percentiles>),
    (more, added): (&[Bucket], Option<Percentiles>),
) -> Option<Percentiles> {
    buckets::add(into, more);
    percentiles(into, known.into_iter().chain(added).map(|it| it.max).max().unwrap_or(0))
}

fn added(now: &Timings, before: &Timings) -> Vec<Bucket> {
    // A reading may fall between a probe's adding to the sum and to the count.
    let raised = |Bucket(bound, count, sum)| Bucket(bound, count, sum.max(bound * count));
    buckets::since(&now.histogram, &before.histogram).into_iter().map(raised).collect()
}

fn count(buckets: &[Bucket]) -> u64 {
    buckets.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.1))
}

/// The members of a bucket are taken to have its mean length.
fn percentiles(buckets: &[Bucket], longest_ns: u64) -> Option<Percentiles> {
    let mean = |&Bucket(_, count, sum): &Bucket| sum / count.max(1);
    let last = buckets.last()?;
    let max = if index(longest_ns) == index(last.0) { longest_ns } else { mean(last) };
    let at = |percent: u64| {
        let (rank, mut seen) = (count(buckets).saturating_mul(percent).div_ceil(100), 0u64);
        let found = buckets.iter().find(|bucket| {
            seen = seen.saturating_add(bucket.1);
            seen >= rank
        });
        mean(found.unwrap_or(last)).min(max)
    };
    Some(Percentiles { p50: at(50), p99: at(99), max })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MS: u64 = 1_000_000;

    fn reading(at: u64, running: Vec<(Kind, u64)>, queue: Vec<Kind>) -> Reading {
        let (kinds, queue) = (Zeroable::zeroed(), Queue::Read(queue));
        Reading { at, size: 2, kinds, running: Some(running), queue }
    }

    #[test]
    fn work_that_never_ends_fills_the_pool_and_has_no_timings() {
        let stuck = reading(100 * MS, vec![(Kind::Crypto, 0); 2], vec![Kind::Fs]);
        let pool = PoolLedger::new().interval(Pid(1), &stuck);
        assert_eq!((pool.full, pool.filled_by), (true, Some(WorkKind::Crypto)));
        assert_eq!((pool.work.busy, pool.work.queue_wait_ns, pool.work.run_ns), (2.0, None, None));
        assert_eq!(pool.by_kind[&WorkKind::Fs].queued, Some(1));
    }

    #[test]
    fn look_ups_that_wait_for_their_half_do_not_make_the_pool_full() {
        let mut half = reading(1000 * MS, vec![(Kind::Dns, 0)], vec![Kind::Dns]);
        half.kinds[Kind::Dns as usize].waits.histogram.add(50 * MS);
        assert!(!PoolLedger::new().interval(Pid(1), &half).full);
    }

    #[test]
    fn a_time_without_uprobes_is_left_out() {
        let mut ledger = PoolLedger::new();
        ledger.interval(Pid(1), &reading(100 * MS, vec![(Kind::Fs, 0)], vec![]));
        ledger.resume(500 * MS);
        let pool = ledger.interval(Pid(1), &reading(600 * MS, vec![(Kind::Fs, 500 * MS)], vec![]));
        assert_eq!((pool.work.busy, pool.work.totals.busy_ns), (1.0, 200 * MS));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn percentiles_over_all_kinds_are_within_a_bucket_of_the_sorted_waits(
            waits in prop::collection::vec((0..KINDS, 2_000..1000 * MS), 1..200),
        ) {
            let mut read = reading(1000 * MS, vec![], vec![]);
            for &(kind, ns) in &waits {
                let timings = &mut read.kinds[kind].waits;
                timings.histogram.add(ns);
                timings.longest_ns = timings.longest_ns.max(ns);
            }
            let found = PoolLedger::new().interval(Pid(1), &read).work.queue_wait_ns.unwrap();
            let mut sorted: Vec<_> = waits.iter().map(|(_, ns)| *ns).collect();
            sorted.sort_unstable();
            prop_assert_eq!(found.max, sorted[sorted.len() - 1]);
            for (found, percent) in [(found.p50, 50), (found.p99, 99)] {
                let exact = sorted[(sorted.len() * percent).div_ceil(100) - 1];
                prop_assert_eq!(index(found), index(exact));
            }
        }
    }
}
