//! What a loop holds at one moment: its handles, its requests, its threads and its tasks.

mod waiting;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::waiting::*;
use super::{
    Activity, Cause, Detail, Frame, HandleKind, Heap, Limits, LoopRef, Route, Source, Threadpool,
    WorkKind,
};

/// One look at one loop. What belongs to the whole process is given with its first loop.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    #[serde(flatten)]
    pub of: LoopRef,
    /// `main`, `worker`, or the thread's own name.
    pub name: String,
    pub state: Activity,
    /// A frozen loop has been so for at least this long.
    pub frozen_ns: Option<u64>,
    /// Innermost first. In a thread that runs, the innermost JavaScript frame has `start` and no `line`.
    pub stack: Option<Vec<Frame>>,
    /// Of a frozen loop, as a stall has them.
    pub cause: Option<Cause>,
    pub culprit: Option<Frame>,
    pub source: Option<Source>,
    pub detail: Option<Detail>,
    pub handles: Vec<Handle>,
    /// Those in flight, the largest group first. Absent if the runtime does not tell.
    pub requests: Option<Vec<RequestGroup>>,
    pub waiting: Option<Waiting>,
    /// Python's threads, and asyncio's tasks at what each awaits.
    pub threads: Option<Vec<StackGroup>>,
    pub tasks: Option<Vec<StackGroup>>,
    /// A pool of Python's threads, if one is full.
    pub pool: Option<Threadpool>,
    pub heap: Option<Heap>,
    #[serde(flatten)]
    pub limits: Limits,
}

/// Something that a loop waits for.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Handle {
    pub kind: HandleKind,
    /// The loop goes on for as long as this does. Absent where the runtime has no such rule.
    pub keeps_alive: Option<bool>,
    /// Where the function that it calls begins.
    pub callback: Option<Frame>,
    pub detail: Option<Detail>,
    /// A connection that a client has opened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
    /// A timer's delay, and whether it is set again each time.
    pub period_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeats: bool,
    pub work: Option<WorkKind>,
    /// Present if this stands for several. It then has only what they have in common.
    pub count: Option<u32>,
}

impl Handle {
    /// More that are alike are written as one.
    pub const MOST_ALIKE: usize = 20;
}

/// Requests that are alike.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestGroup {
    /// Absent if they were not read.
    #[serde(flatten)]
    pub route: Option<Route>,
    /// Only with `--requests path`, and only where there is no pattern.
    pub path: Option<String>,
    pub count: u32,
    /// Since the longest waiting of them was received.
    pub oldest_ns: Option<u64>,
    /// Their replies have begun, as a stream of events has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answering: bool,
}

/// Threads or tasks with the same stack.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StackGroup {
    pub count: u32,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// Its innermost frame in the user's code, or else in a package.
    pub culprit: Option<Frame>,
}
