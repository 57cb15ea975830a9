//! What a trace is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use loopscope_common::wire::CLOCK_PERIOD_NS;

use crate::probe::{self, Room};
use crate::record::{Level, RequestDetail};

/// Stacks are taken once a stretch is this old, or half of the threshold.
const SAMPLE_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub interval: Duration,
    pub threshold: Duration,
    /// A stall with a callback this long is never saturated.
    pub slow_callback: Duration,
    pub duration: Option<Duration>,
    pub iterations: bool,
    /// Report each file-system call and wait for a child that a loop's thread makes.
    pub sync_io: bool,
    /// Keep every stack of a stall, and not only the heaviest.
    pub all_stacks: bool,
    pub children: bool,
    pub policy: Policy,
    pub level: Level,
    /// The share of a CPU that tracing may take from any one program.
    pub overhead: f64,
    /// The most samples of a loop in a second of its busy time; `None` for no profile.
    pub profile_hz: Option<u32>,
    pub requests: RequestDetail,
    /// Directories with source maps that are not beside their scripts.
    pub source_maps: Vec<PathBuf>,
    /// Give each culprit the source lines around it.
    pub source: bool,
}

/// The ways in which a trace of a whole host differs from one of a few processes, which is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// The controller adds and releases processes, and is told of those that change. The trace goes
    /// on without any. One that execs is released, as its new program may not be wanted.
    pub is_open_ended: bool,
    /// The probes have room for many threads. All of them are listed only after a change, and not at
    /// every tick.
    pub has_many_threads: bool,
    /// Copies of a binary share their indexes, and one that is unused is closed.
    pub shares_binaries: bool,
    /// Each uprobe on a file makes every other one dearer. So unless the level is `full`, one process
    /// at a time has its phases, and libuv's count of passes stands in for the marker where it can.
    pub rations_uprobes: bool,
}

impl Policy {
    pub const HOST: Self = Self {
        is_open_ended: true,
        has_many_threads: true,
        shares_binaries: true,
        rations_uprobes: true,
    };
}

impl Settings {
    /// Whether the trace stays at `light`, and gives one process at a time its phases.
    pub(super) fn takes_turns(&self) -> bool {
        self.policy.rations_uprobes && self.level != Level::Full
    }

    /// `full` has none.
    pub(super) fn budget(&self) -> f64 {
        if self.level == Level::Full { f64::INFINITY } else { self.overhead }
    }

    /// The profile shares the clock that every trace has, unless that is too slow.
    pub(super) fn profile_period_ns(&self) -> Option<u64> {
        Some(1_000_000_000_u64.checked_div(self.profile_hz?.into())?.min(CLOCK_PERIOD_NS))
    }

    pub(super) fn threshold_ns(&self) -> u64 {
        self.threshold.as_nanos() as u64
    }

    pub(super) fn sample_after(&self) -> Duration {
        SAMPLE_AFTER.min(self.threshold / 2)
    }

    pub(super) fn probes(&self) -> probe::Options {
        probe::Options {
            threshold: self.threshold,
            sample_after: self.sample_after(),
            profile_period_ns: self.profile_period_ns(),
            iterations: self.iterations,
            own_stretches: self.level == Level::Full,
            sync_io: self.sync_io,
            children: self.children,
            all_stacks: self.all_stacks,
            notices: self.policy.is_open_ended,
            sees_calls: self.level != Level::Light && !self.takes_turns(),
            room: if self.policy.has_many_threads { Room::HOST } else { Room::FEW },
        }
    }
}
