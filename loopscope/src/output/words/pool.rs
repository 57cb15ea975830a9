//! The thread pool in words: one interval of it, and the whole trace.

use std::collections::BTreeMap;

use super::diagnosis::Diagnosis;
use super::{count, duration};
use crate::analysis::pool::merge_timings;
use crate::record::{Bucket, Percentiles, Threadpool, WorkKind};

/// Whether an interval is worth a line.
pub fn is_active(pool: &Threadpool) -> bool {
    pool.work.completed > 0 || pool.work.busy > 0.0
}

pub fn interval(pool: &Threadpool) -> String {
    let work = &pool.work;
    let state = pool.filled_by.map(|kind| format!(" FULL of {kind} work")).unwrap_or_default();
    let mut words = vec![format!("{:.1} of {} busy", work.busy, pool.size)];
    let about = if pool.queued_estimated { "about " } else { "" };
    words.extend(work.queued.filter(|&it| it > 0).map(|it| format!("{about}{it} queued")));
    words.push(format!("{} done", work.completed));
    words.extend(work.queue_wait_ns.map(|wait| format!("wait p99 {}", duration(wait.p99))));
    format!("thread pool{state}: {}", words.join(", "))
}

pub fn diagnosis(pool: &Threadpool) -> Option<Diagnosis> {
    let kind = pool.filled_by.unwrap_or_default();
    pool.full.then(|| Diagnosis::full_pool(kind, "", pool.work.queue_wait_ns))
}

/// One pool's intervals, merged.
#[derive(Clone, Default)]
pub struct PoolDigest {
    size: u32,
    completed: u64,
    waits: Vec<Bucket>,
    wait: Option<Percentiles>,
    /// The length of the full intervals, by what filled them.
    full_ns: BTreeMap<WorkKind, u64>,
}

impl PoolDigest {
    pub fn note(&mut self, pool: &Threadpool) {
        let work = &pool.work;
        (self.size, self.completed) = (pool.size, work.totals.completed);
        self.wait =
            merge_timings((&mut self.waits, self.wait), (&work.queue_waits, work.queue_wait_ns));
        if let Some(kind) = pool.filled_by {
            let full_ns = self.full_ns.entry(kind).or_default();
            *full_ns = full_ns.saturating_add(pool.duration_ns);
        }
    }

    pub fn diagnosis(&self) -> Option<Diagnosis> {
        let (&kind, _) = self.full_ns.iter().max_by_key(|(_, ns)| **ns)?;
        let full_ns = self.full_ns.values().copied().fold(0, u64::saturating_add);
        Some(Diagnosis::full_pool(kind, &format!(" for {}", duration(full_ns)), self.wait))
    }

    pub fn words(&self) -> String {
        let mut words = format!("{}, {} done", count(self.size.into(), "thread"), self.completed);
        if let Some(Percentiles { p50, p99, max }) = self.wait {
            let [p50, p99, max] = [p50, p99, max].map(duration);
            words += &format!(", queue wait p50 {p50} p99 {p99} max {max}");
        }
        match self.full_ns.iter().max_by_key(|(_, ns)| **ns) {
            Some((kind, _)) => format!(
                "FULL of {kind} work at times: {words}. Raise UV_THREADPOOL_SIZE, or start less \
                 {kind} work at once."
            ),
            None => words,
        }
    }
}
