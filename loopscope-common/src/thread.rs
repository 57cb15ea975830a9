//! What is kept for each traced thread. Only the thread's own probes write to it, except where a
//! field says otherwise, and for the rules, which only the agent writes.

use bytemuck::Zeroable;

use crate::account::Phase;
use crate::activity::Activity;
use crate::call::{Family, Wait, WaitKind};
use crate::own_wait::{OwnWait, WaitRole};
use crate::profile::Sampling;

/// What the agent knows of a thread's runtime. New threads inherit it, and an exec clears it.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Rules {
    pub flags: u32,
    /// One more than the fd of this thread's loop, if the agent found it; else 0.
    pub own_fd: u32,
    /// A stack showed that waits at this depth or below are inside a callback.
    pub floor: u64,
    /// When a stretch began in which the agent found the loop's fd closed.
    pub closed_fd_stretch: u64,
    /// How far the depth of the own wait may drift, where a JIT reshapes the frames above it.
    pub slack: u64,
    /// When a stretch began whose phase no probe has reported, and the phase that its stacks showed.
    pub phase_stretch: u64,
    pub phase: Phase,
    /// Where a V8 function keeps its SharedFunctionInfo; 0 if there is no V8.
    pub v8_shared: u32,
    /// The thread wastes CPU, and the agent wants to see where.
    pub wants_stacks: u32,
}

impl Rules {
    /// The main thread is a loop from its start, before it has ever waited.
    pub const EXPECTS_LOOP: u32 = 1;
    /// Only a loop that the runtime marks as its own counts. Node runs others, as in `execSync`.
    pub const NAMED_LOOPS_ONLY: u32 = 2;
    /// Even on the main thread, `poll` on one fd is how a blocking socket gets a timeout.
    pub const LONE_POLL_BLOCKS: u32 = 4;
    /// The libuv in use runs timers first in an iteration, as it did up to 1.44.
    pub const TIMERS_FIRST: u32 = 8;

    /// The phase uprobes, or the one uprobe on the wait (the marker), are not attached. What they
    /// still report is ignored.
    pub const NO_PHASES: u32 = 16;
    pub const NO_MARKER: u32 = 32;
    /// The libuv in use counts its passes, as it has since 1.45.
    pub const COUNTS_PASSES: u32 = 64;
    /// Passes are known from that count alone.
    pub const COUNTED: u32 = Self::COUNTS_PASSES | Self::NO_PHASES | Self::NO_MARKER;

    #[inline(always)]
    pub fn has_all(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn is_own_fd(&self, fd: u32) -> bool {
        self.own_fd != 0 && self.own_fd == fd.wrapping_add(1)
    }

    /// The part that holds for every thread of the process.
    #[inline(always)]
    pub fn inherited(&self) -> Self {
        Self { own_fd: 0, floor: 0, wants_stacks: 0, phase: Phase::Unknown, ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum Life {
    Free = 0,
    Traced,
    Exited,
}

/// The probed system call that the thread is in.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Call {
    pub family: Family,
    pub number: u32,
    /// Whether it is the own wait.
    pub is_own: u32,
    pub fd: u32,
    pub sp: u64,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Thread {
    pub life: Life,
    /// This thread's index in its map; never 0.
    pub slot: u32,
    /// As the agent's PID namespace numbers them.
    pub pid: u32,
    pub tid: u32,
    /// As the kernel does.
    pub host_tid: u32,
    /// Its account; 0 if it serves no loop.
    pub account: u32,
    /// It was counted as lost as there was no free account.
    pub lacks_account: u32,
    pub execs: u32,
    /// In the form that `wait` gives, once it has exited.
    pub exit_code: i32,
    pub exited_at: u64,
    /// Its runtime has given up for lack of heap; the kernel has killed it for lack of memory.
    pub is_out_of_heap: u32,
    pub is_oom_victim: u32,
    pub rules: Rules,
    pub call: Call,
    pub own: OwnWait,
    /// The stack pointer inside the loop's own `uv_run`; 0 if it is not known to be in one.
    pub run_frame: u64,
    /// When the clock last found it running, and may next take its stack. Written by the clock alone.
    pub ticked_at: u64,
    pub sample_due: u64,
    /// Since when it has been waiting for a CPU; 0 if it is not.
    pub ready_since: u64,
    /// In a main thread, for how long other processes have kept any of its process's threads from a
    /// CPU. They all add to it.
    pub all_held_ns: u64,
    /// One more than that sum when it fell asleep on a lock; else 0.
    pub all_held_before: u64,
    pub activity: Activity,
    pub sampling: Sampling,
}

impl Thread {
    /// Whether a wait is only the timeout of a blocking receive, and so makes no loop.
    /// `is_connection` tells whether its one fd is a connected network socket.
    #[inline(always)]
    pub fn is_socket_timeout(&self, wait: &Wait, is_connection: impl FnOnce() -> bool) -> bool {
        wait.is_lone_poll()
            && (self.rules.has(Rules::LONE_POLL_BLOCKS)
                || (self.tid != self.pid && is_connection()))
    }

    #[inline(always)]
    pub fn classify(&mut self, wait: &Wait, is_socket_timeout: bool) -> WaitRole {
        // Neither can begin a loop, but both may be passes of one.
        let cannot_begin_loop =
            is_socket_timeout || (wait.site.kind == WaitKind::IoUring && !wait.can_block);
        self.own.classify(wait, &self.rules, cannot_begin_loop)
    }
}
