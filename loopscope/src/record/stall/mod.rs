//! Stalls, and the stacks that explain them.

mod frame;
mod request;
mod subject;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::frame::*;
pub use self::request::*;
pub use self::subject::Subject;
use super::{Cause, Lock, LoopRef, Phase, Queue, Runtime, SpentOn};

/// A stack, innermost frame first, and the time that its samples stand for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WeightedStack {
    pub weight_ns: u64,
    pub samples: u32,
    pub stack: Vec<Frame>,
}

/// A system call and what it was about.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Detail {
    pub syscall: Option<String>,
    pub fd: Option<i32>,
    /// What the fd is: `file`, `pipe`, `tcp`, `udp`, `unix`, `tty`, `eventfd` and so on.
    pub fd_type: Option<String>,
    pub path: Option<String>,
    /// A socket's own address, its peer's, and its state.
    pub local: Option<String>,
    pub peer: Option<String>,
    pub state: Option<String>,
    /// The name of the child process that was waited for.
    pub child: Option<String>,
    /// The lock that was waited for. The stack and the culprit are then those of its holder.
    pub lock: Option<Lock>,
}

/// A stretch of at least the threshold. Records of one stall share an `id`; the last one counts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stall {
    #[serde(flatten)]
    pub of: LoopRef,
    pub id: u64,
    pub duration_ns: u64,
    /// Also true in the last Record of a stall that outlasted the trace.
    pub ongoing: bool,
    pub startup: bool,
    /// It was under way when the trace began, so `duration_ns` is a lower bound.
    pub began_before_trace: bool,
    /// Present if no probe marked its start and end: by how much `duration_ns` may be off.
    pub uncertain_ns: Option<u64>,
    /// Present if the thread was kept from its CPU for part of it, and the rest would have been a
    /// stall by itself: that rest.
    pub own_ns: Option<u64>,
    /// It is made of many short callbacks: the loop is overloaded, and no line is to blame.
    pub saturated: bool,
    /// How many events the wait before it returned.
    pub events: Option<u32>,
    /// The phase with the longest unbroken span.
    pub phase: Option<Phase>,
    /// The largest of `causes_ns`.
    pub cause: Option<Cause>,
    /// Adds up to `duration_ns`.
    pub causes_ns: BTreeMap<Cause, u64>,
    /// Causes whose shares were split by samples, or otherwise not timed exactly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub estimated: Vec<Cause>,
    pub queue: Option<Queue>,
    /// What much of its own time went to, if the samples show that.
    pub spent_on: Option<SpentOn>,
    /// That of its process.
    pub runtime: Option<Runtime>,
    /// What the thread slept in for longest.
    pub detail: Option<Detail>,
    /// The socket that was read last before the slow callback.
    pub trigger: Option<Detail>,
    /// How late it made the earliest timer that fell due.
    pub timer_delay_ns: Option<u64>,
    /// How many stacks were taken.
    pub samples: u32,
    /// The heaviest stack.
    pub stack: Option<Vec<Frame>>,
    /// All of them, heaviest first. Records of a stall that goes on may leave them out.
    pub stacks: Option<Vec<WeightedStack>>,
    /// The callers that were awaiting it, innermost first.
    pub async_stack: Option<Vec<Frame>>,
    pub culprit: Option<Frame>,
    pub source: Option<Source>,
    /// The request that it was working for.
    pub request: Option<HttpRequest>,
    /// The page that was being rendered, as its framework names it: `app/report/page`.
    pub page: Option<String>,
    /// How many other requests were waiting for this loop, when they were last counted.
    pub held_requests: Option<u32>,
}

/// The lines around a culprit, as its file had them when they were read.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Source {
    /// The number of the first of `lines`, from 1.
    pub first_line: u32,
    /// Each of at most 200 characters, with `…` where it was cut.
    pub lines: Vec<String>,
    /// Where the culprit is in its line as given here, in characters from 1.
    pub column: Option<u32>,
}

impl Stall {
    /// The culprit, unless the loop was overloaded or it is a stall only for lack of a CPU.
    pub fn blamed(&self) -> Option<&Frame> {
        let was_only_held = self.own_ns.is_none() && self.cause.is_some_and(Cause::is_held);
        self.culprit.as_ref().filter(|_| !was_only_held && !self.saturated)
    }

    pub fn waited_for_gil(&self) -> bool {
        self.detail.as_ref().is_some_and(|it| it.lock == Some(Lock::Gil))
    }

    /// The heaviest stack. That of a saturated stall is one callback among many, and would mislead.
    pub fn shown_stack(&self) -> Option<&[Frame]> {
        self.stack.as_deref().filter(|frames| !self.saturated && !frames.is_empty())
    }

    /// Each stack with its time. Without `stacks`, all the time is that of the heaviest one.
    pub fn weighted_stacks(&self) -> impl Iterator<Item = (&[Frame], u64)> {
        let all = self.stacks.as_deref().unwrap_or_default();
        let only = (self.stack.as_deref().unwrap_or_default(), self.duration_ns);
        all.iter().map(|it| (&it.stack[..], it.weight_ns)).chain(all.is_empty().then_some(only))
    }

    /// Its main cause, or that of its own time if that was a stall by itself.
    pub fn own_cause(&self) -> Option<Cause> {
        self.largest_cause(false).filter(|_| self.own_ns.is_some()).or(self.cause)
    }

    /// The largest of its causes for which the thread was kept from its CPU, or of the others.
    pub fn largest_cause(&self, held: bool) -> Option<Cause> {
        let causes = self.causes_ns.iter().filter(|(cause, _)| cause.is_held() == held);
        causes.max_by_key(|(_, ns)| **ns).map(|(&cause, _)| cause)
    }
}

/// The stalls that share a culprit or, having none, a cause. The worst of them describes it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CulpritGroup {
    pub culprit: Option<Frame>,
    pub saturated: bool,
    pub cause: Option<Cause>,
    pub count: u64,
    pub total_ns: u64,
    pub worst_ns: u64,
    /// The `own_ns` of that stall.
    pub worst_own_ns: Option<u64>,
    /// These four are that stall's too.
    pub spent_on: Option<SpentOn>,
    pub request: Option<Route>,
    pub page: Option<String>,
    pub source: Option<Source>,
    /// One sentence on what happened, and what usually fixes it.
    pub advice: String,
}
