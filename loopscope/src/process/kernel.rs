//! What the kernel knows of a process's threads and sockets, and procfs does not tell.

use loopscope_common::account::{Off, Stretch};
use loopscope_common::call::{Family, Wait};
use loopscope_common::cpu::{Registers, family};

use super::sockets::Connection;
use crate::record::{Detail, Tid};

/// Any thread may ask. No answer waits for the process, or touches it.
pub trait Kernel: Send + Sync {
    /// The time on the probes' clock.
    fn now(&self) -> u64;

    fn task(&self, tid: Tid) -> Option<Task>;

    /// The stretch that a traced thread is in, with its times brought up to `now`.
    fn stretch(&self, thread: ThreadSlot, now: u64) -> Stretch;

    /// `fd` is known to be a socket.
    fn socket(&self, tid: Tid, fd: u32) -> Option<Detail>;

    /// How many of these connections have input that has not been read, and how many more wait to
    /// be accepted on those of `listeners` that listen.
    fn unread(&self, tid: Tid, connections: &[u32], listeners: &[u32]) -> Option<u32>;

    /// Whether it keeps the times of its sockets in a known way.
    fn reads_connections(&self) -> bool;

    /// The open TCP connections of its process.
    fn connections(&self, tid: Tid) -> Option<Box<dyn Iterator<Item = Connection> + '_>>;

    /// Names the epoll instance behind an fd, if no thread sleeps on it and no other wait includes
    /// it. Copies of an fd give the same number.
    fn idle_epoll(&self, tid: Tid, fd: u32) -> Option<u64>;
}

/// The number by which the probes know a traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadSlot(pub u32);

/// Where a thread is at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub host_tid: u32,
    /// `Off::No` for a thread that runs or could.
    pub off: Off,
    pub is_on_cpu: bool,
    pub is_exiting: bool,
    /// Changes whenever the thread leaves a CPU.
    pub switches: u64,
    /// As of its last entry to the kernel: exact if it is asleep, else stale.
    pub registers: Registers,
}

impl Task {
    /// Whether the thread sleeps in a `poll` that the kernel resumed after a stop. The registers
    /// still hold the arguments, but not which call they were for.
    pub fn resumes_poll(&self, tid: Tid) -> bool {
        family(self.registers.call()) == Family::Restart
            && std::fs::read_to_string(format!("/proc/{tid}/wchan"))
                .is_ok_and(|at| at.contains("poll"))
    }

    /// Whether a stop signal has broken the call that it was in.
    pub fn is_stopped_in_call(&self) -> bool {
        self.off == Off::Stopped && self.registers.broken_call() >= 0
    }

    /// The wait that it sleeps or is stopped in.
    pub fn wait(&self) -> Option<Wait> {
        let call = match self.off {
            Off::Stopped => self.registers.broken_call(),
            off => off.is_voluntary().then(|| self.registers.call())?,
        };
        self.registers.wait_as(call, |_| false)
    }

    /// Whether the thread has not run between two looks.
    pub fn slept_until(&self, later: &Task) -> bool {
        self.off != Off::No && later.off != Off::No && self.switches == later.switches
    }
}
