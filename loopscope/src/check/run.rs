//! What one run came to, before it is held against anything.

use std::collections::BTreeMap;

use super::attribution::Class;
use super::findings::Findings;
use super::usage::Both;
use super::verdict::{Finding, Problem, ProblemKind};

/// The highest value of a figure, and the loop or process that had it.
#[derive(Clone, Debug, Default)]
pub struct Worst<T> {
    pub value: T,
    pub on: Option<String>,
}

impl<T: PartialOrd> Worst<T> {
    pub fn raise(&mut self, value: T, on: impl FnOnce() -> String) {
        if self.on.is_none() || value > self.value {
            *self = Self { value, on: Some(on()) };
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub stalls: u64,
    pub total_ns: u64,
    pub worst_ns: u64,
}

impl Tally {
    pub fn add(&mut self, more: Self) {
        self.stalls += more.stalls;
        self.total_ns = self.total_ns.saturating_add(more.total_ns);
        self.worst_ns = self.worst_ns.max(more.worst_ns);
    }
}

/// Why a figure is absent, with the fix.
pub type Measured<T> = Result<T, String>;

#[derive(Default)]
pub struct Run {
    pub loops: usize,
    /// The length from which stretches have Records.
    pub kept_from_ns: u64,
    pub longest_stall: Worst<Both<u64>>,
    /// The longest stretch that has no Record.
    pub longest_short_ns: u64,
    pub stalls: Both<u64>,
    pub lag_p50: Worst<Both<u64>>,
    pub lag_p99: Worst<Both<u64>>,
    pub utilization: Worst<Both<f64>>,
    pub waste: Option<Worst<f64>>,
    pub pool_wait: Option<Measured<Worst<u64>>>,
    pub sync_calls: Option<u64>,
    /// Synchronous calls with no known owner, which are not among those.
    pub unattributed_calls: u64,
    /// Over all judged loops.
    pub busy_ns: u64,
    pub events: u64,
    pub iterations: u64,
    /// libuv's prepare phase is the same few instructions and one uprobe in any Node program, so its
    /// length says how fast the loop's CPU was at the time.
    pub paces_ns: Vec<f64>,
    pub findings: Findings,
    pub set_apart: BTreeMap<Class, Tally>,
    /// The stalls that were under way at the end, judged or not; and the processes that were left.
    pub hangs: Vec<Finding>,
    pub left: Vec<String>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
}

impl Run {
    pub fn fault(&mut self, kind: ProblemKind, message: String) {
        self.problems.push(Problem { kind, message, findings: Vec::new() });
    }

    pub fn note(&mut self, sentence: String) {
        if !self.notes.contains(&sentence) {
            self.notes.push(sentence);
        }
    }
}
