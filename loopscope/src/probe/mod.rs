//! The probes as the tracer sees them: the [`Backend`] trait, and what they cost. `bpf` is the only
//! code that knows aya or the layout of a map.

mod backend;
mod bpf;
pub mod first_state;
pub mod governor;
pub mod hazards;
pub mod host;
pub mod prices;

use std::time::Duration;

use loopscope_common::pool::MOST_POOLS;

pub use self::backend::*;
pub use self::bpf::{Bpf, trial};
use crate::record::{Limit, LimitKind};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub threshold: Duration,
    pub sample_after: Duration,
    /// Of the clock that samples busy time, if any does.
    pub profile_period_ns: Option<u64>,
    pub iterations: bool,
    pub own_stretches: bool,
    pub sync_io: bool,
    pub children: bool,
    /// Many processes may stall at once, and none of their samples is to be lost.
    pub all_stacks: bool,
    /// Tell of each process that forks, execs, is renamed or changes its cgroup.
    pub notices: bool,
    /// Whether the system call probes are attached from the start.
    pub sees_calls: bool,
    pub room: Room,
}

/// How many of each the maps hold. Setting up a slot takes time, so only a trace of a whole host has many.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    pub threads: u32,
    pub loops: u32,
    pub pools: u32,
}

impl Room {
    pub const FEW: Self = Self { threads: 4096, loops: 2048, pools: MOST_POOLS };
    pub const HOST: Self = Self { threads: 8192, loops: 4096, pools: 512 };

    /// For when it is used up.
    pub fn limit(self) -> Limit {
        let Self { threads, loops, .. } = self;
        LimitKind::ThreadsUntraced.because(format!(
            "Some threads are not traced: there is room for {threads}, of which {loops} in loops; trace fewer processes."
        ))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    pub all: u64,
    /// Parts of that: threads and loops, the ends of stalls, and stack samples.
    pub slots: u64,
    pub stalls: u64,
    pub samples: u64,
    /// Not a part of it.
    pub notices: u64,
}
