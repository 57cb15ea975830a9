//! The `threadpool` Record: what libuv's pool did in one interval, or one of Python's at its end.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bucket, Percentiles, Pid, WorkKind};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Threadpool {
    pub pid: Pid,
    pub duration_ns: u64,
    /// `anyio` or `concurrent.futures`; absent for libuv's. Such a pool is only looked at, so its
    /// completed work and its times are not measured, and `busy` is as `busy_now`.
    pub library: Option<String>,
    /// The number of threads.
    pub size: u32,
    /// Work waited because every thread was taken.
    pub full: bool,
    /// While it is full, the kind of work that had the most thread time.
    pub filled_by: Option<WorkKind>,
    /// `queued` is rough, as the queue was too long to read, or changed too fast.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued_estimated: bool,
    #[serde(flatten)]
    pub work: Work,
    /// The kinds that have been seen so far.
    pub by_kind: BTreeMap<WorkKind, Work>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    /// The mean number of threads that ran work.
    pub busy: f64,
    /// At the end of the interval, if the process was still there.
    pub busy_now: Option<u64>,
    pub queued: Option<u64>,
    pub completed: u64,
    /// Of the work that started in the interval.
    pub queue_wait_ns: Option<Percentiles>,
    /// Of the work that ended in it.
    pub run_ns: Option<Percentiles>,
    pub queue_waits: Vec<Bucket>,
    pub runs: Vec<Bucket>,
    /// Work that started or ended, but whose submission or start was not seen.
    pub untimed_waits: u64,
    pub untimed_runs: u64,
    pub totals: WorkTotals,
}

/// Sums since the pool was first watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkTotals {
    pub completed: u64,
    /// Thread time, that of work still running included.
    pub busy_ns: u64,
    pub timed_waits: u64,
    pub queue_wait_ns: u64,
}
