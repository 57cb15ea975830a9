//! The thread pool in words: one interval of it, and the whole trace.

use std::collections::BTreeMap;

use super::diagnosis::Diagnosis;
use super::explain::text;
use super::{count, duration};
use crate::analysis::pool::merge_timings;
use crate::record::{Bucket, Percentiles, Threadpool, WorkKind};

/// Whether an interval is worth a line.
pub fn is_active(pool: &Threadpool) -> bool {
    pool.work.completed > 0 || pool.work.busy > 0.0
}

pub fn interval(pool: &Threadpool) -> String {
    let work = &pool.work;
    if let Some(library) = &pool.library {
        return format!(
            "thread pool{} {}",
            if pool.full { " FULL" } else { "" },
            of_library(library, pool)
        );
    }
    let state = pool.filled_by.map(|kind| format!(" FULL of {kind} work")).unwrap_or_default();
    let mut words = vec![format!("{:.1} of {} busy", work.busy, pool.size)];
    let about = if pool.queued_estimated { "about " } else { "" };
    words.extend(work.queued.filter(|&it| it > 0).map(|it| format!("{about}{it} queued")));
    words.push(format!("{} done", work.completed));
    words.extend(work.queue_wait_ns.map(|wait| format!("wait p99 {}", duration(wait.p99))));
    format!("thread pool{state}: {}", words.join(", "))
}

/// `(anyio): 40 threads, 60 queued`
fn of_library(library: &str, pool: &Threadpool) -> String {
    let queued = pool.work.queued.map(|it| format!(", {it} queued")).unwrap_or_default();
    format!("({}): {}{queued}", text(library), count(pool.size.into(), "thread"))
}

fn full_of(kind: WorkKind, when: &str, wait: Option<Percentiles>) -> Diagnosis {
    let wait = wait.map(|it| format!(": queue wait p99 {}", duration(it.p99))).unwrap_or_default();
    Diagnosis::strained(format!("Thread pool full of {kind} work{when}{wait}"))
}

pub fn diagnosis(pool: &Threadpool) -> Option<Diagnosis> {
    pool.full.then(|| match &pool.library {
        Some(library) => {
            Diagnosis::strained(format!("Thread pool full {}", of_library(library, pool)))
        }
        None => full_of(pool.filled_by.unwrap_or_default(), "", pool.work.queue_wait_ns),
    })
}

/// The intervals of one process's pools, merged.
#[derive(Clone, Default)]
pub struct PoolDigest {
    size: u32,
    completed: u64,
    waits: Vec<Bucket>,
    wait: Option<Percentiles>,
    /// The length of the full intervals, by what filled them.
    full_ns: BTreeMap<WorkKind, u64>,
    /// Of a pool of Python's: its longest queue, in words too, and for how long it was full.
    of_library: Option<(Option<u64>, String)>,
    library_full_ns: u64,
}

impl PoolDigest {
    pub fn note(&mut self, pool: &Threadpool) {
        let work = &pool.work;
        if let Some(library) = &pool.library {
            let this = pool.full.then(|| (work.queued, of_library(library, pool)));
            self.library_full_ns =
                self.library_full_ns.saturating_add(u64::from(pool.full) * pool.duration_ns);
            self.of_library = self.of_library.take().max(this);
            return;
        }
        (self.size, self.completed) = (pool.size, work.totals.completed);
        self.wait =
            merge_timings((&mut self.waits, self.wait), (&work.queue_waits, work.queue_wait_ns));
        if let Some(kind) = pool.filled_by {
            let full_ns = self.full_ns.entry(kind).or_default();
            *full_ns = full_ns.saturating_add(pool.duration_ns);
        }
    }

    pub fn diagnosis(&self) -> Option<Diagnosis> {
        if let Some((_, words)) = &self.of_library {
            return Some(Diagnosis::strained(format!(
                "Thread pool full for {} {words}",
                duration(self.library_full_ns)
            )));
        }
        let (&kind, _) = self.full_ns.iter().max_by_key(|(_, ns)| **ns)?;
        let full_ns = self.full_ns.values().copied().fold(0, u64::saturating_add);
        Some(full_of(kind, &format!(" for {}", duration(full_ns)), self.wait))
    }

    /// Whether it has done or held up anything.
    pub fn was_used(&self) -> bool {
        self.completed > 0 || self.diagnosis().is_some()
    }

    pub fn words(&self) -> String {
        if let Some((_, words)) = &self.of_library {
            return format!(
                "FULL for {} {words} at most. `loopscope inspect` shows where its threads are; end \
                 what they wait for, or raise its size.",
                duration(self.library_full_ns)
            );
        }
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
