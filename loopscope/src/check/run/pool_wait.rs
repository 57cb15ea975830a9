//! How long work waits for a process's thread pool. A wait is timed once its work starts, so work
//! that never starts is followed by the length of the queue.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Measured, Worst, in_process};
use crate::analysis::pool::merge_timings;
use crate::record::{Bucket, Limit, LimitKind, Percentiles, Process, Threadpool};

const MOST_BATCHES: usize = 4096;

#[derive(Default)]
pub struct PoolWait {
    timed: (Vec<Bucket>, Option<Percentiles>),
    /// When work was first seen in the queue, and how much of it must still be there. Oldest first.
    batches: VecDeque<(u64, u64)>,
    /// The end of the last interval.
    until: u64,
    /// The least that some work has waited whose submission was not seen.
    untimed_ns: u64,
    /// In the last interval work waited, and none started.
    is_stuck: bool,
}

impl PoolWait {
    pub fn note(&mut self, at: u64, pool: &Threadpool) {
        let work = &pool.work;
        let waits = (&work.queue_waits[..], work.queue_wait_ns);
        self.timed.1 = merge_timings((&mut self.timed.0, self.timed.1), waits);
        if work.untimed_waits > 0 {
            self.untimed_ns = self.untimed_ns.max(self.oldest_ns());
        }
        let counts = work.queue_waits.iter().map(|bucket| bucket.1);
        let started = counts.fold(work.untimed_waits, u64::saturating_add);
        self.take(started);
        let Some(queued) = work.queued else { return };
        // What is neither started nor queued was cancelled.
        self.take(self.waiting().saturating_sub(queued));
        self.until = at.saturating_add(pool.duration_ns);
        self.is_stuck = pool.full && queued > 0 && started == 0;
        if queued > self.waiting() && self.batches.len() < MOST_BATCHES {
            self.batches.push_back((self.until, queued - self.waiting()));
        }
    }

    fn is_measured(&self) -> bool {
        self.until > 0 || self.timed.1.is_some()
    }

    /// The p99 of the timed waits, or the longest that work is known to have waited untimed.
    fn judged_ns(&self) -> u64 {
        self.timed.1.map_or(0, |wait| wait.p99).max(self.untimed_ns).max(self.oldest_ns())
    }

    fn oldest_ns(&self) -> u64 {
        self.batches.front().map_or(0, |&(seen, _)| self.until.saturating_sub(seen))
    }

    fn waiting(&self) -> u64 {
        self.batches.iter().map(|&(_, count)| count).sum()
    }

    /// The oldest work goes first, so the ages that are left are never too high.
    fn take(&mut self, mut count: u64) {
        while let Some((_, left)) = self.batches.front_mut().filter(|_| count > 0) {
            let taken = count.min(*left);
            (*left, count) = (*left - taken, count - taken);
            self.batches.pop_front_if(|(_, left)| *left == 0);
        }
    }
}

/// The longest wait in any of the processes. One that keeps the budget counts only if all were seen.
pub fn worst<'a>(
    pools: impl Iterator<Item = (&'a Process, &'a PoolWait)>,
    budget: Option<Duration>,
) -> Measured<Worst<u64>> {
    let (mut worst, mut unmeasured) = (None::<Worst<u64>>, None);
    for (process, pool_wait) in pools {
        let with_fix = |limit: &Limit| {
            let fix = match limit.kind {
                LimitKind::NoPool => "leave that budget out",
                LimitKind::PoolGaps => "trace with --level full",
                _ => return None,
            };
            Some(format!("{}; {fix}", in_process(process, &limit.text)))
        };
        let stuck = "work was still waiting at the end; run for longer";
        unmeasured = (unmeasured.or_else(|| process.limits.0.iter().find_map(with_fix)))
            .or_else(|| pool_wait.is_stuck.then(|| in_process(process, stuck)));
        if process.layers.iter().any(|layer| layer == "uprobes") || pool_wait.is_measured() {
            let place = || format!("{} (pid {})", process.name, process.pid);
            worst.get_or_insert_default().raise(pool_wait.judged_ns(), place);
        }
    }
    let worst_wait = worst.as_ref().map(|it| Duration::from_nanos(it.value));
    if let Some(why) = unmeasured.filter(|_| worst_wait <= budget) {
        return Err(why);
    }
    worst.ok_or("no process that is judged has libuv's thread pool; leave that budget out".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Work;

    /// Each interval lasts 100 ns, and has the work that started untimed and that was left queued.
    fn judged(intervals: &[(u64, u64)]) -> u64 {
        let mut wait = PoolWait::default();
        for (&(untimed_waits, queued), at) in intervals.iter().zip((0..).step_by(100)) {
            let work = Work { untimed_waits, queued: Some(queued), ..Work::default() };
            wait.note(at, &Threadpool { duration_ns: 100, work, ..Threadpool::default() });
        }
        wait.judged_ns()
    }

    #[test]
    fn work_has_waited_for_as_long_as_it_must_have_been_in_the_queue() {
        assert_eq!(judged(&[(0, 20), (0, 20), (0, 25), (0, 25)]), 300);
        assert_eq!(judged(&[(0, 20), (0, 20), (0, 20), (20, 0)]), 200);
        assert_eq!(judged(&[(0, 3), (3, 3), (3, 3), (3, 3)]), 0, "each may have just come");
        assert_eq!(judged(&[(0, 3), (0, 0), (0, 0)]), 0, "it was cancelled");
    }
}
