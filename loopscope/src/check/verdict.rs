//! What a check found. Every way of showing it reads only this, and `--json` prints it as it is.

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::record::{Cause, Frame, Handle, HttpRequest, Pid, RouteLoad, Source, SpentOn};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "type", rename = "verdict")]
pub struct Verdict {
    pub outcome: Outcome,
    /// What was checked: a program and its first argument, a pid, or a recording.
    pub subject: String,
    pub runs: usize,
    /// How many loops were judged, in the run with the most.
    pub loops: usize,
    pub budgets: Vec<Judged>,
    /// Empty without a baseline.
    pub comparisons: Vec<Compared>,
    /// Why the check cannot pass, whatever the figures.
    pub problems: Vec<Problem>,
    /// The code that held the judged loops, the longest total first.
    pub culprits: Vec<Finding>,
    /// The judged stalls of all runs and their busy time, by route.
    pub routes: Vec<RouteLoad>,
    /// The time that was not judged, as a mean over the runs.
    pub set_apart: Vec<SetApart>,
    /// One sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    /// A budget was broken, a figure regressed, or the command hung.
    Failed,
    /// Nothing was seen to break, but there are problems.
    #[default]
    Inconclusive,
}

/// In JSON, an object with one key that names the unit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Ns(u64),
    Count(u64),
    /// From 0 to 1.
    Share(f64),
}

/// One budget, in the run and on the loop that did worst.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Judged {
    /// As its flag has it, such as `max-stall`.
    pub budget: &'static str,
    pub limit: Amount,
    /// What was compared with the limit. Absent if it could not be measured, which is a problem.
    pub measured: Option<Amount>,
    /// The same by the wall clock, with the time for which the thread was kept off its CPU.
    pub wall: Option<Amount>,
    pub broken: bool,
    /// For `no-sync-io`, the most calls in a run that were not judged, as nothing says who made them.
    pub unattributed: Option<u64>,
    /// Such as `node server.js (pid 812), main`.
    pub on: Option<String>,
    /// What broke it, the worst first.
    pub findings: Vec<Finding>,
}

/// One figure beside its baseline.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Compared {
    /// `busy-per-event`, `busy`, `lag-p99`, `waste`, or `stalls` for the time of one culprit.
    pub figure: &'static str,
    /// The medians over the runs.
    pub baseline: Amount,
    pub measured: Amount,
    /// The effect size, where 1 is no change, and the least that counts as a regression.
    pub ratio: f64,
    pub least_ratio: f64,
    /// Corrected for the number of figures.
    pub p_value: f64,
    pub regressed: bool,
    /// The baseline does not have this culprit.
    pub new: bool,
    /// The code behind the figure, if any is known.
    pub findings: Vec<Finding>,
    /// For busy time that has regressed: the functions that gained most of it, the largest first.
    pub grown: Vec<Grown>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grown {
    pub culprit: Frame,
    /// Of the gain, from 0 to 1, as estimated from samples.
    pub share: f64,
}

/// The stalls, waste or calls of one culprit over all runs. The worst of them describes it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub pid: Pid,
    pub process: String,
    pub culprit: Option<Frame>,
    /// The culprit's file from the top of the checkout, if it is in there.
    pub path: Option<String>,
    pub source: Option<Source>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// As a stall has them.
    pub async_stack: Option<Vec<Frame>>,
    pub request: Option<HttpRequest>,
    pub cause: Option<Cause>,
    pub spent_on: Option<SpentOn>,
    pub page: Option<String>,
    /// A kind of waste, or a system call and what it was about.
    pub detail: Option<String>,
    pub count: u64,
    /// Judged time. Synchronous calls are counted, not timed.
    pub total_ns: Option<u64>,
    pub worst_ns: Option<u64>,
    /// The whole of the worst stall, by the wall clock.
    pub wall_ns: Option<u64>,
    /// What usually fixes it. May be empty.
    pub advice: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    #[default]
    Stall,
    Waste,
    SyncIo,
    /// A stall that was under way when the time ran out.
    Hang,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// The cause and the fix, in one sentence.
    pub message: String,
    /// For a timeout, the stalls that were under way.
    pub findings: Vec<Finding>,
    /// And the processes that were left waiting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_alive: Vec<KeptAlive>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeptAlive {
    pub pid: Pid,
    pub process: String,
    /// As a snapshot has them.
    pub handles: Vec<Handle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    Timeout,
    Interrupted,
    CommandFailed,
    NoBudget,
    NoLoop,
    LostData,
    NotMeasured,
}

impl Problem {
    pub fn new(kind: ProblemKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), findings: Vec::new(), kept_alive: Vec::new() }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SetApart {
    pub kind: Apart,
    /// For `allowed`, the reason that was given.
    pub reason: Option<String>,
    pub stalls: u64,
    pub total_ns: u64,
    /// The most in any one stall.
    pub worst_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Apart {
    /// Before a loop's first poll, and after its last.
    Startup,
    /// Loading and transforming modules.
    Loading,
    /// The package manager and the test runner.
    Tooling,
    Warmup,
    /// Preempted, throttled or stopped.
    Held,
    /// Many short callbacks. These count in lag and utilization, but not as stalls.
    Saturated,
    Allowed,
}

impl Verdict {
    /// How many synchronous calls have no known owner, if any.
    pub fn unattributed(&self) -> Option<u64> {
        self.budgets.iter().find_map(|it| it.unattributed).filter(|&calls| calls > 0)
    }

    pub fn exit_status(&self) -> u8 {
        match (self.outcome, self.problems.iter().map(|problem| problem.kind).min()) {
            (Outcome::Passed, _) => 0,
            (Outcome::Failed, _) => 1,
            (_, Some(kind)) if kind <= ProblemKind::NoBudget => 2,
            _ => 3,
        }
    }
}
