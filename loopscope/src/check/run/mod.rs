//! The figures of one run, before they are compared with budgets or a baseline.

pub mod attribution;
mod callers;
pub mod drive;
pub mod findings;
mod keepers;
pub mod observe;
mod pool_wait;
mod priority;
mod tooling;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{Finding, Problem, ProblemKind};
use crate::analysis::profile::Hot;
use crate::analysis::recording::audit::Missing;
use crate::analysis::routes::ByRoute;
use crate::record::Process;
use attribution::Class;
use findings::Findings;
use usage::Both;

const CUT_SHORT: &str = "the recording is cut short, and what is lost could hide a breach; give one that was ended by Ctrl-C, --duration or its target's exit";
pub const LOST_SAMPLES: &str = "stack samples were lost, so a stall may have been put down to the wrong code; trace again with fewer processes or on a quieter machine";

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
pub struct StallTotals {
    pub stalls: u64,
    pub total_ns: u64,
    pub worst_ns: u64,
}

impl StallTotals {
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
    /// The longest stall without the time held, whoever's it was.
    pub longest_own_ns: u64,
    /// So that time may have been put down to the wrong code.
    pub has_lost_samples: bool,
    /// A loop that spent most of the trace in a stall whose length is not known.
    pub cut_stall: Option<String>,
    pub stalls: Both<u64>,
    pub lag_p50: Worst<Both<u64>>,
    pub lag_p99: Worst<Both<u64>>,
    pub utilization: Worst<Both<f64>>,
    pub waste: Option<Worst<f64>>,
    /// It was not measured in some loop.
    pub lacks_waste: bool,
    pub pool_wait: Option<Measured<Worst<u64>>>,
    pub sync_calls: Option<u64>,
    /// Synchronous calls with no known owner, which are not among those.
    pub unattributed_calls: u64,
    /// Where and why no stack can name an owner, if that is so.
    pub no_scripts: Option<String>,
    /// Over all judged loops.
    pub busy_ns: u64,
    /// The same with the time for which their threads were held, and where that went.
    pub wall_busy_ns: u64,
    pub hot: Hot,
    pub events: u64,
    pub iterations: u64,
    /// libuv's prepare phase is the same few instructions and one uprobe in any Node program, so its
    /// length says how fast the loop's CPU was at the time.
    pub prepare_means_ns: Vec<f64>,
    pub findings: Findings,
    pub stalled_routes: ByRoute,
    pub set_apart: BTreeMap<Class, StallTotals>,
    /// The stalls that were under way at the end, judged or not; and the processes that were left.
    pub hangs: Vec<Finding>,
    pub left: Vec<String>,
    pub problems: Vec<Problem>,
    pub notes: BTreeSet<String>,
}

impl Run {
    /// Whether a stall of this length may have been set apart because its stacks were lost.
    pub fn may_have_misplaced(&self, least_ns: u64) -> bool {
        self.has_lost_samples && self.longest_own_ns >= least_ns.max(1)
    }

    /// Makes a problem of the worst loss that could hide a breach.
    fn note_missing(&mut self, missing: Missing, has_iterations: bool) {
        self.has_lost_samples = missing.stack_samples > 0;
        let message = match missing {
            Missing { events: events @ 1.., .. } => format!(
                "{events} events were lost, and could hide a breach; trace again {}with fewer \
                 threads or on a quieter machine",
                if has_iterations { "without --iterations, " } else { "" }
            ),
            Missing { summaries: 1.., .. } => CUT_SHORT.into(),
            Missing { intervals_ns: 1.., .. } | Missing { stalls: 1.., .. } => "Records that the summary counts are lost, and could hide a breach; give the whole recording".into(),
            Missing { passes: true, .. } => "at times the light level lost sight of a loop's passes, which could hide a breach; trace with --level full".into(),
            _ => return,
        };
        self.add_problem(ProblemKind::LostData, message);
    }

    pub fn add_problem(&mut self, kind: ProblemKind, message: String) {
        self.problems.push(Problem::new(kind, message));
    }
}

/// A limit's sentence as part of a longer one.
pub fn in_process(process: &Process, sentence: &str) -> String {
    format!("in {}: {}", process.name, sentence.trim_end_matches('.'))
}
