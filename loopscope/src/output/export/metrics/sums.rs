//! What the processes of one source have done since it was first seen.

use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;

use super::histogram::{self, Histogram};
use super::hot::HotFunctions;
use crate::analysis::buckets;
use crate::record::{Bucket, Cause, Figures, Frame, Phase, Stall, Threadpool, WasteKind};

/// Any more share the function `other`.
const MOST_CULPRITS: usize = 16;
const MOST_LABEL_CHARS: usize = 100;

#[derive(Default)]
pub struct Loops {
    pub wait_ns: u64,
    pub busy_ns: u64,
    pub iterations: Option<u64>,
    pub lag: Option<Histogram>,
}

#[derive(Default)]
pub struct Sums {
    pub since: Timestamp,
    /// Since when it has had no process.
    pub empty_since: Option<Instant>,
    /// By whether they run on a main thread.
    pub loops: BTreeMap<bool, Loops>,
    pub phases_ns: BTreeMap<Phase, u64>,
    /// Stalls by their largest cause, and their time by each.
    pub stalls: BTreeMap<Cause, (u64, u64)>,
    pub stall_lengths: Histogram,
    pub startup_stalls: u64,
    /// By function and file.
    pub culprits_ns: BTreeMap<(String, String), u64>,
    pub hot: HotFunctions,
    pub waste_ns: BTreeMap<WasteKind, u64>,
    pub pool_waits: Option<Histogram>,
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Each bucket's mean in seconds, and its count.
fn groups(buckets: &[Bucket]) -> impl Iterator<Item = (f64, f64)> {
    let filled = buckets.iter().filter(|bucket| bucket.1 > 0);
    filled.map(|&Bucket(_, count, sum_ns)| (seconds(sum_ns) / count as f64, count as f64))
}

/// The end of a name is where it differs.
fn label(text: Option<&str>) -> String {
    let text = text.unwrap_or_default();
    text.chars().skip(text.chars().count().saturating_sub(MOST_LABEL_CHARS)).collect()
}

/// Its function and its file.
pub fn labels_of(frame: &Frame) -> (String, String) {
    (label(frame.function.as_deref()), label(frame.file.as_deref().or(frame.module.as_deref())))
}

impl Sums {
    /// A series that starts at 0 lets `increase` see its first event.
    pub fn new(since: Timestamp) -> Self {
        Self {
            since,
            stalls: Cause::KNOWN.iter().map(|&cause| (cause, (0, 0))).collect(),
            stall_lengths: Histogram::new(histogram::STALL),
            waste_ns: WasteKind::KNOWN.iter().map(|&kind| (kind, 0)).collect(),
            ..Self::default()
        }
    }

    /// A thread that is woken and gets no CPU is in poll wait and in a stretch at once. That time
    /// builds up in `surplus_ns`, and is taken off the wait so that lag counts it once.
    pub fn add_interval(&mut self, figures: &Figures, is_main: bool, surplus_ns: &mut i64) {
        let loops = self.loops.entry(is_main).or_default();
        loops.wait_ns += figures.poll_wait_ns;
        loops.busy_ns += figures.busy_ns;
        if let Some(iterations) = figures.iterations {
            *loops.iterations.get_or_insert(0) += iterations;
        }
        for (phase, ns) in figures.phases_ns.iter().flat_map(|it| it.iter()) {
            *self.phases_ns.entry(phase).or_default() += ns;
        }
        if figures.lag_ns.is_some() {
            let lag = loops.lag.get_or_insert_with(|| Histogram::new(histogram::LAG));
            groups(&figures.stretches).for_each(|(mean, count)| lag.add_stretches(mean, count));
            *surplus_ns += buckets::sum_ns(&figures.stretches) as i64 - figures.busy_ns as i64;
            let twice_ns = (*surplus_ns).clamp(0, figures.poll_wait_ns as i64);
            *surplus_ns -= twice_ns;
            lag.add_wait(seconds(figures.poll_wait_ns - twice_ns as u64));
        }
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        if stall.startup {
            return self.startup_stalls += 1;
        }
        self.stalls.entry(stall.cause.unwrap_or_default()).or_default().0 += 1;
        for (&cause, ns) in &stall.causes_ns {
            self.stalls.entry(cause).or_default().1 += ns;
        }
        self.stall_lengths.add(seconds(stall.duration_ns), 1.0);
        if let Some(frame) = stall.blamed() {
            let mut key = labels_of(frame);
            if self.culprits_ns.len() >= MOST_CULPRITS && !self.culprits_ns.contains_key(&key) {
                key = ("other".into(), String::new());
            }
            *self.culprits_ns.entry(key).or_default() += stall.duration_ns;
        }
    }

    pub fn add_pool(&mut self, pool: &Threadpool) {
        let waits = self.pool_waits.get_or_insert_with(|| Histogram::new(histogram::POOL_WAIT));
        groups(&pool.work.queue_waits).for_each(|(mean, count)| waits.add(mean, count));
    }
}
