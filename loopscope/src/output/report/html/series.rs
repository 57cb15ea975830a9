//! A loop's figures over time, in a bounded number of points. When there are too many, neighbours
//! merge: shares become means, and maxima are kept.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde_json::{Value, json};

use super::markup::ms;
use crate::output::words::share;
use crate::record::{Figures, Phase};

/// The charted fields that may be sampled, each with its word.
const SAMPLED: [(&str, &str); 4] = [
    ("utilization", "utilization"),
    ("poll_wait_ns", "poll wait"),
    ("phases_ns", "phases"),
    ("lag_ns", "lag"),
];

pub trait Merge {
    fn merge(&mut self, other: Self);
}

/// Items by the slot of time in which they began. Slots are `1 << shift` ns wide.
#[derive(Default)]
pub struct Series<T> {
    slots: BTreeMap<u64, T>,
    shift: u32,
    /// Whether any slot holds more than one item.
    pub merged: bool,
}

impl<T: Merge> Series<T> {
    pub fn add(&mut self, offset_ns: u64, item: T, most: usize) {
        self.put(offset_ns >> self.shift, item);
        while self.slots.len() > most.max(2) {
            self.shift += 1;
            std::mem::take(&mut self.slots).into_iter().for_each(|(at, it)| self.put(at / 2, it));
        }
    }

    fn put(&mut self, slot: u64, item: T) {
        match self.slots.entry(slot) {
            Entry::Vacant(free) => drop(free.insert(item)),
            Entry::Occupied(taken) => {
                taken.into_mut().merge(item);
                self.merged = true;
            }
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.slots.values()
    }
}

/// One or more intervals.
#[derive(Default)]
pub struct Point {
    start_ns: u64,
    end_ns: u64,
    /// Less than the span if Records are missing from it.
    duration_ns: u64,
    busy_ns: u64,
    /// Without the unknown phase. All other busy time is drawn as `busy`.
    phases_ns: [u64; Phase::KNOWN.len()],
    peak: f64,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    sampled: [bool; SAMPLED.len()],
    lost: u64,
}

impl Point {
    pub fn new(offset_ns: u64, figures: &Figures) -> Self {
        let phase_ns =
            |phase| figures.phases_ns.map(|it| it.of(phase)).filter(|_| phase != Phase::Unknown);
        Self {
            start_ns: offset_ns,
            end_ns: offset_ns.saturating_add(figures.duration_ns),
            duration_ns: figures.duration_ns,
            busy_ns: figures.busy_ns,
            phases_ns: from_fn(|at| phase_ns(Phase::KNOWN[at]).unwrap_or(0)),
            peak: share(figures.busy_ns, figures.duration_ns),
            p99_ns: figures.lag_ns.map(|lag| lag.p99),
            max_ns: figures.lag_ns.map(|lag| lag.max),
            sampled: SAMPLED.map(|(field, _)| figures.sampled.contains_key(field)),
            lost: figures.lost,
        }
    }

    /// The scripts' `Point`.
    pub fn data(&self) -> Value {
        let rounded = |share: f64| (share * 1e4).round() / 1e4;
        let of_wall = |ns| rounded(share(ns, self.duration_ns));
        let unnamed_ns = self.phases_ns.into_iter().fold(self.busy_ns, u64::saturating_sub);
        let named = Phase::KNOWN.iter().map(Phase::to_string).zip(self.phases_ns.map(of_wall));
        let all = named.chain([("busy".into(), of_wall(unnamed_ns))]);
        let span_ns = self.end_ns - self.start_ns;
        let mut data = json!({
            "start": ms(self.start_ns),
            "end": ms(self.end_ns),
            "covered": rounded(1.0 - share(span_ns.saturating_sub(self.duration_ns), span_ns)),
            "busy": of_wall(self.busy_ns),
            "peak": rounded(self.peak),
            "phases": all.filter(|&(_, share)| share > 0.0).collect::<BTreeMap<_, _>>(),
        });
        if let (Some(p99_ns), Some(max_ns)) = (self.p99_ns, self.max_ns) {
            (data["p99"], data["max"]) = (ms(p99_ns).into(), ms(max_ns).into());
        }
        if self.sampled.contains(&true) {
            let sampled = SAMPLED.iter().zip(self.sampled).filter(|(_, is)| *is);
            data["sampled"] = sampled.map(|((_, word), _)| *word).collect();
        }
        if self.lost > 0 {
            data["lost"] = self.lost.into();
        }
        data
    }
}

impl Merge for Point {
    fn merge(&mut self, other: Self) {
        self.start_ns = self.start_ns.min(other.start_ns);
        self.end_ns = self.end_ns.max(other.end_ns);
        self.duration_ns = self.duration_ns.saturating_add(other.duration_ns);
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        self.phases_ns = from_fn(|at| self.phases_ns[at].saturating_add(other.phases_ns[at]));
        self.peak = self.peak.max(other.peak);
        self.p99_ns = self.p99_ns.max(other.p99_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.sampled = from_fn(|at| self.sampled[at] || other.sampled[at]);
        self.lost = self.lost.saturating_add(other.lost);
    }
}

/// One or more stalls, described by the worst.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub id: u64,
    pub offset_ns: u64,
    pub duration_ns: u64,
    pub count: u64,
}

impl Merge for Mark {
    fn merge(&mut self, other: Self) {
        let worst = if other.duration_ns > self.duration_ns { other } else { *self };
        *self = Self { count: self.count + other.count, ..worst };
    }
}
