//! What the processes of one source have done since it was first seen.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;

use super::heaviest::Heaviest;
use super::histogram::{self, Histogram};
use crate::analysis::buckets;
use crate::analysis::profile::Hot;
use crate::output::words::explain;
use crate::record::{
    Bucket, Cause, ExitReason, Figures, Frame, HotSpot, Phase, Profile, Route, Stall, Subject,
    Threadpool, WasteKind,
};

/// Any more share the function or the method `other`.
const MOST_CULPRITS: usize = 16;
const MOST_ROUTES: usize = 32;
const MOST_LABEL_CHARS: usize = 100;
/// A function or a route claims a series once it has one part in so many of a profile, and this much time.
const HOT_PART: u64 = 50;
const LEAST_HOT_NS: u64 = 40_000_000;

pub const DEATHS: [ExitReason; 2] = [ExitReason::HeapLimit, ExitReason::OomKilled];

/// A function and its file, or a method and a route.
pub type Labels = (String, String);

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
    pub culprits_ns: BTreeMap<Labels, u64>,
    pub top_culprits: Heaviest,
    pub hot: Heaviest,
    /// The stalls that name each route, and their time.
    pub stalled_routes: BTreeMap<Labels, (u64, u64)>,
    pub busy_routes: Heaviest,
    pub waste_ns: BTreeMap<WasteKind, u64>,
    pub pool_waits: Option<Histogram>,
    pub gc_ns: Option<u64>,
    /// Deaths by the heap limit, and by the OOM killer.
    pub deaths: [u64; DEATHS.len()],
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

pub fn other_labels() -> Labels {
    ("other".into(), String::new())
}

/// Its own series if it has one or there is room for one.
fn series_in<V: Default>(all: &mut BTreeMap<Labels, V>, key: Labels, most: usize) -> &mut V {
    let fits = all.len() < most || all.contains_key(&key);
    all.entry(if fits { key } else { other_labels() }).or_default()
}

fn route_labels(route: &Route) -> Labels {
    (label(Some(&route.method)), label(route.pattern.as_deref()))
}

fn labels_of(frame: &Frame) -> Labels {
    (label(frame.function.as_deref()), label(frame.file.as_deref().or(frame.module.as_deref())))
}

/// With the summary's name. Only a function that has none is told by its line, which a release may move.
fn telling_labels(subject: Subject) -> Labels {
    match subject {
        Subject::Code(frame) => {
            let line = frame.line.filter(|_| frame.is_anonymous() && frame.name.is_none());
            let name = line
                .map(|line| format!("(anonymous) at line {line}"))
                .or_else(|| frame.name.clone());
            labels_of(&Frame { function: name.or_else(|| frame.function.clone()), ..frame.clone() })
        }
        Subject::Page { .. } => {
            (label(Some(&explain::subject(subject, explain::culprit))), String::new())
        }
        Subject::Collection(_) => ("(garbage collector)".into(), String::new()),
    }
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
        if let Some(share) = figures.heap.and_then(|it| it.gc_share) {
            *self.gc_ns.get_or_insert(0) += (share * figures.duration_ns as f64) as u64;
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
            *series_in(&mut self.culprits_ns, labels_of(frame), MOST_CULPRITS) += stall.duration_ns;
        }
        if let Some(subject) = stall.subject() {
            let ns = stall.duration_ns;
            self.top_culprits.add([(telling_labels(subject), ns)], ns, 0, ns);
        }
        if let Some(request) = &stall.request {
            let sums =
                series_in(&mut self.stalled_routes, route_labels(&request.route), MOST_ROUTES);
            *sums = (sums.0 + 1, sums.1 + stall.duration_ns);
        }
    }

    pub fn add_profile(&mut self, profile: &Profile) {
        let busy_ns = profile.busy_ns;
        let least_ns = LEAST_HOT_NS.max(busy_ns / HOT_PART);
        let spots = Hot::of([profile]).top(usize::MAX);
        let part = |it: &HotSpot| (labels_of(&it.culprit), (it.share * busy_ns as f64) as u64);
        self.hot.add(spots.iter().map(part), busy_ns, least_ns, busy_ns);

        let mut routes: Vec<_> = profile
            .routes
            .iter()
            .flatten()
            .map(|it| (route_labels(&it.route), it.busy_ns))
            .collect();
        routes.sort_by_key(|&(_, ns)| Reverse(ns));
        if let routed_ns @ 1.. = routes.iter().map(|(_, ns)| ns).sum() {
            self.busy_routes.add(routes, routed_ns, least_ns, busy_ns);
        }
    }

    pub fn add_exit(&mut self, reason: Option<ExitReason>) {
        DEATHS
            .iter()
            .zip(&mut self.deaths)
            .for_each(|(&it, sum)| *sum += u64::from(Some(it) == reason));
    }

    pub fn add_pool(&mut self, pool: &Threadpool) {
        let waits = self.pool_waits.get_or_insert_with(|| Histogram::new(histogram::POOL_WAIT));
        groups(&pool.work.queue_waits).for_each(|(mean, count)| waits.add(mean, count));
    }
}
