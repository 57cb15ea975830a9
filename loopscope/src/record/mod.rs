//! `Record`, the one data type that leaves the tracer. The JSON stream and the recording format
//! are these types, one to a line. What was not measured is `None`, and absent from the JSON.

pub mod compression;
mod heap;
mod ids;
mod limit;
mod phases;
mod pool;
mod profile;
pub mod reader;
pub mod schema;
mod sizes;
mod snapshot;
mod stall;
mod sync_io;
mod terms;
mod waste;
pub mod writer;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

pub use heap::Heap;
pub use ids::{Pid, Tid};
pub use limit::*;
pub use phases::PhaseTimes;
pub use pool::*;
pub use profile::*;
pub use snapshot::*;
pub use stall::*;
pub use sync_io::*;
pub use terms::*;
pub use waste::*;

/// The version of the format, in each header.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    #[serde(flatten)]
    pub body: Body,
    /// When the thing began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The same instant on a monotonic clock, counted from the header.
    pub offset_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Header(Header),
    Process(Process),
    Loop(Loop),
    Interval(Box<Interval>),
    Iteration(Iteration),
    Stall(Box<Stall>),
    Threadpool(Box<Threadpool>),
    Waste(Box<Waste>),
    SyncIo(Box<SyncIo>),
    Profile(Box<Profile>),
    Waiting(Box<Waiting>),
    Snapshot(Box<Snapshot>),
    Exit(Exit),
    Summary(Box<Summary>),
}

impl Body {
    /// The loop that it is about.
    pub fn of(&self) -> Option<LoopRef> {
        match self {
            Self::Header(_)
            | Self::Process(_)
            | Self::Threadpool(_)
            | Self::Waiting(_)
            | Self::Exit(_) => None,
            Self::Loop(it) => Some(it.of),
            Self::Interval(it) => Some(it.of),
            Self::Iteration(it) => Some(it.of),
            Self::Stall(it) => Some(it.of),
            Self::Waste(it) => Some(it.of),
            Self::SyncIo(it) => Some(it.of),
            Self::Profile(it) => Some(it.of),
            Self::Snapshot(it) => Some(it.of),
            Self::Summary(it) => Some(it.of),
        }
    }

    /// The process that it is about.
    pub fn pid(&self) -> Option<Pid> {
        match self {
            Self::Process(it) => Some(it.pid),
            Self::Threadpool(it) => Some(it.pid),
            Self::Waiting(it) => Some(it.pid),
            Self::Exit(it) => Some(it.pid),
            _ => self.of().map(|of| of.pid),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    pub schema: u32,
    pub version: String,
    pub interval_ns: u64,
    pub threshold_ns: u64,
    pub duration_ns: Option<u64>,
    /// The level that was asked for.
    pub level: Level,
    /// The budget, as a share of a CPU.
    pub overhead: Option<f64>,
    /// The most samples that are taken in a second of busy time; absent if none are.
    pub profile_hz: Option<u32>,
    pub iterations: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sync_io: bool,
    pub children: bool,
    pub kernel: Option<String>,
    /// The name of the host that the tool ran on.
    pub host: Option<String>,
}

impl Header {
    /// Without any settings.
    pub fn of_this_tool() -> Self {
        let system = rustix::system::uname();
        Self {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION").into(),
            kernel: Some(system.release().to_string_lossy().into()),
            host: Some(system.nodename().to_string_lossy().into()),
            ..Self::default()
        }
    }
}

/// A traced process. Sent again when it execs or more becomes known; the last one counts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: Pid,
    /// The program, and its script if it has one. Other arguments may hold secrets and are left out.
    pub name: String,
    pub runtime: Runtime,
    pub runtime_version: Option<String>,
    /// The layers of knowledge in effect: `kernel`, `uprobes`, `stacks`.
    pub layers: Vec<String>,
    #[serde(flatten)]
    pub limits: Limits,
    /// Given by the daemon.
    pub identity: Option<Identity>,
}

/// What a process is known by from one start to the next.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub service: String,
    pub pm2_app: Option<String>,
    /// Of systemd.
    pub unit: Option<String>,
    /// All 64 digits.
    pub container_id: Option<String>,
    pub pod_uid: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoopId(pub u32);

/// Which loop a Record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoopRef {
    #[serde(rename = "loop")]
    pub id: LoopId,
    pub pid: Pid,
    pub tid: Tid,
}

/// A loop was found or changed; the last one counts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loop {
    #[serde(flatten)]
    pub of: LoopRef,
    /// `main`, `worker`, or the thread's own name.
    pub name: String,
    /// How many alike threads this stands for, where they have no wait to loop on.
    pub threads: Option<u32>,
    pub state: LoopState,
    pub model: Model,
    pub library: Option<String>,
    pub library_version: Option<String>,
    /// The wait was seen only once so far, and may yet turn out to be nested in another.
    pub provisional: bool,
    /// Phases that cannot be told apart here, each with the phases that its time may be counted in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub merged_phases: BTreeMap<Phase, Vec<Phase>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

/// One bucket of a sparse histogram: its lower bound in ns, the count, and the sum in ns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket(pub u64, pub u64, pub u64);

/// System calls, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Calls {
    /// Calls of the loop's own wait.
    pub waits: u64,
    /// Those that returned nothing.
    pub empty_waits: u64,
    /// What the others returned.
    pub events: u64,
    pub receives: u64,
    /// Receives that failed with `EAGAIN`.
    pub futile_receives: u64,
    pub sends: u64,
    /// The fds that were passed to `select` and `poll`, and those that were ready.
    pub fds_scanned: u64,
    pub fds_ready: u64,
}

/// A receive or a send that keeps failing in one way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailingCall {
    /// As `EPIPE`.
    pub error: String,
    pub detail: Detail,
}

/// What a loop did over a span of time. `poll_wait_ns` and `busy_ns` add up to `duration_ns`, and
/// `phases_ns` adds up to `busy_ns`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub duration_ns: u64,
    pub iterations: Option<u64>,
    pub poll_wait_ns: u64,
    pub busy_ns: u64,
    pub utilization: f64,
    #[schemars(with = "Option<BTreeMap<Phase, u64>>")]
    pub phases_ns: Option<PhaseTimes>,
    pub lag_ns: Option<Percentiles>,
    /// The stretches that ended in the span, by length.
    #[serde(default, deserialize_with = "buckets")]
    pub stretches: Vec<Bucket>,
    /// The same two, without the time for which the thread was preempted, throttled or stopped.
    pub own_lag_ns: Option<Percentiles>,
    pub own_stretches: Option<Vec<Bucket>>,
    pub calls: Option<Calls>,
    /// The CPU time of its threads, and the part of it that was waste.
    pub cpu_ns: Option<u64>,
    pub waste_ns: Option<u64>,
    pub failing: Option<Box<FailingCall>>,
    /// As it was last read in the span, or before.
    pub heap: Option<Heap>,
    /// `full` if every system call in the span was seen.
    pub level: Level,
    /// The fields that rest on part of the span, each with the share of it that was covered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sampled: BTreeMap<String, f64>,
    /// An estimate of the share of their time that the probes took from whoever paid most.
    pub overhead: Option<f64>,
    /// Events and Records that were dropped in the span, for the trace as a whole.
    pub lost: u64,
    /// Those of them that were stack samples, and so hide no stall.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost_samples: u64,
}

impl Figures {
    /// The share of the span that a field rests on; `None` if it is absent or is never sampled.
    pub fn coverage(&self, field: &str) -> Option<f64> {
        let is_present = match field {
            "calls" => self.calls.is_some(),
            "waste_ns" => self.waste_ns.is_some(),
            "phases_ns" => self.phases_ns.is_some(),
            "iterations" => self.iterations.is_some(),
            "lag_ns" => self.lag_ns.is_some(),
            "own_lag_ns" => self.own_lag_ns.is_some(),
            _ => false,
        };
        is_present.then(|| self.sampled.get(field).copied().unwrap_or(1.0))
    }
}

/// With room for a busy loop's from the start, as a recording has millions of these lists.
fn buckets<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Bucket>, D::Error> {
    let mut buckets = Vec::with_capacity(32);
    Deserialize::deserialize_in_place(from, &mut buckets).map(|()| buckets)
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Sums since the loop was found, so that a missing line loses detail but no totals.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub duration_ns: u64,
    pub iterations: Option<u64>,
    pub poll_wait_ns: u64,
    pub busy_ns: u64,
    #[schemars(with = "Option<BTreeMap<Phase, u64>>")]
    pub phases_ns: Option<PhaseTimes>,
    pub stalls: u64,
    pub cpu_ns: Option<u64>,
    pub waste_ns: Option<u64>,
    pub lost: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost_samples: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    #[serde(flatten)]
    pub of: LoopRef,
    #[serde(flatten)]
    pub figures: Figures,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseSpan {
    pub phase: Phase,
    pub duration_ns: u64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Iteration {
    #[serde(flatten)]
    pub of: LoopRef,
    pub duration_ns: u64,
    pub poll_wait_ns: u64,
    /// In the order in which they ran. The wait lies at the start of `poll`, and is not in it.
    pub phases: Option<Vec<PhaseSpan>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub pid: Pid,
    pub status: Option<i32>,
    pub signal: Option<i32>,
    /// Present if it is known to have died for lack of memory.
    pub reason: Option<ExitReason>,
}

/// A loop over the whole trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub of: LoopRef,
    #[serde(flatten)]
    pub figures: Figures,
    pub stalls: u64,
    /// The groups of stalls that took the most time, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub culprits: Vec<CulpritGroup>,
    /// The functions that took the most of its busy time, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hot: Vec<HotSpot>,
    /// The routes that took the most of its time, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteLoad>,
    pub model: Model,
}
