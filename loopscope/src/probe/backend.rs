//! All that the tracer asks of the probes. It gives plain observations, and the time.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::Zeroable;
use loopscope_common::account::{Head, OwnStretches, Phase};
use loopscope_common::activity::Activity;
use loopscope_common::call::WaitKind;
use loopscope_common::histogram::{Histogram, lower_bound};
use loopscope_common::own_wait::{Certainty, OwnWait};
use loopscope_common::pool::{Pool, Worker};
use loopscope_common::profile::{FrameList, ProfileHead, Sampling};
use loopscope_common::sync_io::FirstCall;
use loopscope_common::thread::Rules;
use loopscope_common::wire::{Hits, IterationEnded, Sample, StallEnded};

use super::first_state::Arrival;
use super::hazards::Hazard;
use super::prices::Prices;
use super::{Lost, Room};
use crate::process::kernel::Kernel;
pub use crate::process::kernel::ThreadSlot;
use crate::process::{Elf, Handle};
use crate::record::{ExitReason, Pid, Tid};
use crate::stack::capture::Capture;

pub trait Backend {
    fn kernel(&self) -> &Arc<dyn Kernel>;
    fn uprobes(&self) -> Arc<dyn Uprobes>;
    fn threads(&mut self) -> &mut dyn Threads;
    fn loops(&mut self) -> &mut dyn Loops;
    fn host_wide(&mut self) -> &mut dyn HostWide;

    fn room(&self) -> Room;
    fn hazards(&self) -> &[Hazard];
    /// What the probes had no room for, since they began.
    fn lost(&self) -> Lost;

    /// What the probes have sent since the last call. Each stall's samples come before its end.
    fn messages(&mut self) -> Vec<Message>;
    /// The processes that have forked, execed, been renamed or changed their cgroup.
    fn notices(&mut self) -> Vec<Pid>;

    /// Has the probes follow a thread that runs already. They take on later threads themselves.
    fn follow(&mut self, arrival: &Arrival, process: &Handle) -> Followed;
    /// Frees what threads have left in loops that go on.
    fn tidy(&mut self);

    /// `None` if there is no room for another.
    fn open_pool(&mut self, pid: Pid, size_offset: u64) -> Option<Box<dyn PoolCounts>>;
    /// All the synchronous calls so far from the stack with this key.
    fn sync_calls(&self, key: u64) -> u64;
    fn forget_sync_calls(&mut self, key: u64, group: u64);
}

pub trait Threads {
    /// Those that the probes have begun to follow since the last call.
    fn take_new(&mut self) -> Vec<ThreadSlot>;
    fn state(&self, slot: ThreadSlot) -> ThreadState;
    fn activity(&self, slot: ThreadSlot) -> Activity;
    fn sampling(&self, slot: ThreadSlot) -> Sampling;
    /// Sets the chance with which each tick samples it for the profile.
    fn set_chance(&mut self, slot: ThreadSlot, chance: u32);
    /// Whether it has been on a CPU since it had left one so many times.
    fn has_run(&self, slot: ThreadSlot, switches: u64) -> bool;
    fn own_wait(&self, slot: ThreadSlot) -> OwnWait;
    /// Sets the rules that hold for its process, and `own_fd` unless that is 0.
    fn set_rules(&mut self, slot: ThreadSlot, rules: &Rules);
    fn tell(&mut self, slot: ThreadSlot, hint: Hint);
    /// Ends it as if it had exited.
    fn unfollow(&mut self, slot: ThreadSlot, now: u64);
    /// Frees the slot of one that has exited.
    fn release(&mut self, slot: ThreadSlot);
}

pub trait Loops {
    /// Those that have begun since the last call, each with its first thread.
    fn take_new(&mut self) -> Vec<(LoopSlot, ThreadSlot)>;
    fn wait(&self, slot: LoopSlot) -> LoopWait;
    /// The loop as if it had one thread: the one whose stretch it is in, if it is in one.
    fn head(&self, slot: LoopSlot) -> Head;
    /// Brings a head up to `now`.
    fn advance(&self, head: &mut Head, now: u64);
    /// Its head and its stretches. The longest of each kind starts afresh.
    fn take_reading(&mut self, slot: LoopSlot) -> (Head, Stretches);
    /// Frees one that no thread serves.
    fn release(&mut self, slot: LoopSlot);
}

/// The probes that fire for every process on the host. They keep data on traced threads alone.
pub trait HostWide {
    /// Attaches the system call probes, or lets them go. The second takes two calls of this, a
    /// moment apart, and cannot fail.
    fn see_calls(&mut self, wanted: bool, now: u64) -> Result<()>;
    /// Runs the clock faster on one thread, while that has a CPU.
    fn clock_thread(&mut self, tid: Tid) -> Option<Links>;
    /// As far as they have been measured on this host.
    fn prices(&mut self) -> Prices;
    /// Whether an exec is to wake the agent, as it does at first.
    fn wake_at_exec(&mut self, wanted: bool);
    /// Changes the period of each CPU's clock a little.
    fn vary_clocks(&mut self);
    /// The hits on each CPU since the last call.
    fn take_hits(&mut self) -> Vec<Hits>;
}

pub trait Uprobes: Send + Sync {
    /// Attaches all of the points or none, to this process alone. It may wait for the process, so
    /// only its reader calls this.
    fn attach(&self, process: &Handle, elf: &Elf, points: &[Point]) -> Result<Links>;
}

/// What the uprobes count of one process's thread pool. Its room is free again once it is dropped.
pub trait PoolCounts {
    /// For the cookies of its uprobes.
    fn number(&self) -> u16;
    /// Counts from this instant on or, with `None`, counts nothing.
    fn watch(&self, since: Option<u64>);
    fn hits(&self) -> u64;
    /// A copy. Its longest waits and runs are those since the last copy.
    fn take(&self) -> Pool;
    /// What a living thread is doing, if it has hit the uprobes since they were switched on.
    fn worker(&self, thread: ThreadSlot, since: u64) -> Option<Worker>;
}

/// The number by which the probes know a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoopSlot(pub u32);

pub enum Message {
    Sample(Box<Sample>),
    Profile(Box<(ProfileHead, Capture)>),
    FirstCall(Box<FirstCall>),
    Stall(StallEnded),
    Iteration(IterationEnded),
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadState {
    pub pid: Pid,
    pub tid: Tid,
    pub execs: u32,
    pub serves: Option<LoopSlot>,
    /// Its status, in the form that `wait` gives, and the time.
    pub exit: Option<(i32, u64)>,
    /// What it has died of, if that was a lack of memory.
    pub reason: Option<ExitReason>,
    /// The slot was given up for another try at the same thread, so its `exit` is not the thread's.
    pub is_replaced: bool,
}

/// What the agent has found out about a thread.
#[derive(Clone, Copy, Debug)]
pub enum Hint {
    /// The phase of the stretch that began then.
    Phase(u64, Phase),
    /// Its loop ended as that stretch began.
    LoopEnded(u64),
    /// It wastes CPU, so its stacks are wanted outside stretches too.
    WantsStacks(bool),
    /// Where its interpreter keeps its frames.
    Frames(FrameList),
}

/// The little of a loop that tells whether it needs a closer look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopWait {
    pub kind: WaitKind,
    pub fd: u32,
    pub certainty: Certainty,
    pub uv_loop: u64,
    /// Some thread of it waits for events.
    pub is_listening: bool,
}

/// The stretches that have ended. The longest of each kind is that since the last reading.
#[derive(Clone, Copy, Zeroable)]
pub struct Stretches {
    pub lengths: Histogram,
    pub longest_ns: u64,
    /// Zeros, unless they were asked for.
    pub own: OwnStretches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followed {
    Yes,
    /// It moved on while it was being read, and has to be read again.
    Moved,
    Gone,
    NoRoom,
}

/// One place to put a uprobe.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub program: &'static str,
    /// A link-time address, on an instruction that was decoded.
    pub address: u64,
    pub cookie: u64,
}

/// Probes that are attached for as long as this lives.
#[derive(Default)]
pub struct Links(pub(super) Vec<Box<dyn Send>>);

/// Closing a uprobe blocks for up to 100 ms.
impl Drop for Links {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            crate::fd::close_in_background(std::mem::take(&mut self.0));
        }
    }
}

impl Stretches {
    /// Forgets those that `admits` refuses for their length.
    pub fn keep(&mut self, mut admits: impl FnMut(u64) -> bool) {
        let own = (&mut self.own.lengths, &mut self.own.longest_ns);
        for (lengths, longest_ns) in [(&mut self.lengths, &mut self.longest_ns), own] {
            let used = lengths.0.iter_mut().enumerate().rev().filter(|(_, it)| it.count > 0);
            let refused = used.take_while(|(at, _)| !admits(lower_bound(*at)));
            refused.for_each(|(_, bucket)| *bucket = Zeroable::zeroed());
            *longest_ns = Some(*longest_ns).filter(|&ns| admits(ns)).unwrap_or(0);
        }
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.lengths.merge(&more.lengths);
        self.own.lengths.merge(&more.own.lengths);
        self.longest_ns = self.longest_ns.max(more.longest_ns);
        self.own.longest_ns = self.own.longest_ns.max(more.own.longest_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_that_is_refused_leaves_no_sign() {
        const SECOND: u64 = 1_000_000_000;
        let mut stretches = Stretches { longest_ns: 86_400 * SECOND, ..Zeroable::zeroed() };
        [SECOND, 86_400 * SECOND].into_iter().for_each(|ns| stretches.lengths.add(ns));
        stretches.keep(|ns| ns <= 5 * SECOND);
        let sum_ns: u64 = stretches.lengths.0.iter().map(|bucket| bucket.sum_ns).sum();
        assert_eq!((sum_ns, stretches.longest_ns), (SECOND, 0));
    }
}
