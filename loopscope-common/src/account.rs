//! The account of one thread in its loop: where its time went. That thread's probes advance it edge
//! by edge; the agent takes a copy and brings that up to the present. `listeners` says how the
//! accounts of threads that share a loop add up.

use bytemuck::Zeroable;

use crate::call::{Family, Site};
use crate::cpu::{Registers, family};
use crate::edge::listeners;
use crate::element;
use crate::histogram::Histogram;
use crate::own_wait::Certainty;
use crate::thread::Rules;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum Phase {
    #[default]
    Unknown = 0,
    Outside,
    Timers,
    Pending,
    Idle,
    Prepare,
    Poll,
    Check,
    Closing,
}

impl Phase {
    pub const ALL: [Self; 9] = {
        use Phase::*;
        [Unknown, Outside, Timers, Pending, Idle, Prepare, Poll, Check, Closing]
    };

    #[inline(always)]
    pub fn from_number(number: u64) -> Self {
        let mut all = Self::ALL;
        element(&mut all, number as usize).map_or(Self::Unknown, |phase| *phase)
    }
}

/// Why a thread is off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum Off {
    /// It is running.
    No = 0,
    Preempted,
    Throttled,
    Stopped,
    PageFault,
    Io,
    Lock,
    Sleep,
    Child,
    /// In a wait call. The stack tells what for.
    Wait,
}

impl Off {
    pub const ALL: [Self; 10] = {
        use Off::*;
        [No, Preempted, Throttled, Stopped, PageFault, Io, Lock, Sleep, Child, Wait]
    };
    /// The thread is kept from running, which says nothing of its code.
    pub const HELD: [Self; 3] = [Self::Preempted, Self::Throttled, Self::Stopped];

    /// Why a task that is not runnable sleeps, from its state, its job control bits and the
    /// registers with which it entered the kernel.
    #[inline(always)]
    pub fn asleep(state: u32, jobctl: u64, registers: &Registers) -> Self {
        const STOPPED_TRACED_OR_FROZEN: u32 = 0x4 | 0x8 | 0x8000;
        const JOBCTL_TRAP_FREEZE: u64 = 1 << 23;
        if state & STOPPED_TRACED_OR_FROZEN != 0 || jobctl & JOBCTL_TRAP_FREEZE != 0 {
            return Self::Stopped;
        }
        if registers.call() < 0 {
            return Self::PageFault;
        }
        match family(registers.call()) {
            Family::Wait if registers.wait(|_| false).is_some() => Self::Wait,
            Family::Wait | Family::Sleep | Family::Restart => Self::Sleep,
            Family::Lock => Self::Lock,
            Family::Child => Self::Child,
            Family::Memory => Self::PageFault,
            _ => Self::Io,
        }
    }

    /// The thread asked to sleep, rather than being kept from running.
    #[inline(always)]
    pub fn is_voluntary(self) -> bool {
        self as u32 >= Self::PageFault as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum State {
    /// The slot holds no loop.
    Free = 0,
    Ended,
    Waiting,
    /// A stop signal broke the wait. That is still poll wait, but the loop cannot take events.
    StoppedInWait,
    Busy,
}

/// The time for which the loop cannot take events. It begins when the thread is woken, a little
/// before the wait returns.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Stretch {
    /// 0 while the thread sleeps in its wait.
    pub began: u64,
    /// When the wait returned; 0 until it has.
    pub returned: u64,
    /// What the wait returned: a count of events, or a negated errno.
    pub result: i32,
    pub flags: u32,
    /// The phase with the longest unbroken span so far.
    pub phase: Phase,
    pub off: Off,
    pub phase_ns: u64,
    pub off_since: u64,
    pub off_ns: [u64; Off::ALL.len()],
    /// The part of the preempted time that another thread of the process had the CPU for.
    pub sibling_ran_ns: u64,
    /// For how long the process's other threads were kept from a CPU, added up, while it slept on
    /// locks.
    pub siblings_held_ns: u64,
    pub callbacks: Callbacks,
}

/// The I/O callbacks of a stretch, told apart by their receives: each begins by reading another fd,
/// from no deeper in the stack than the one before. Times leave out what the thread was kept waiting.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Callbacks {
    pub count: u32,
    /// The fd of the current one, and of the longest before it. Each is one more than the fd.
    pub fd: u32,
    pub longest_fd: u32,
    /// One more than the fd of a send that failed with `EAGAIN`, if no data has moved since.
    pub full_fd: u32,
    pub sp: u64,
    /// When the current one began, from the start of the stretch.
    pub began_ns: u64,
    pub longest_ns: u64,
}

impl Stretch {
    pub const STARTUP: u32 = 1;
    pub const BEFORE_TRACE: u32 = 2;
    /// `result` was seen.
    pub const HAS_RESULT: u32 = 4;
    /// The thread got a CPU some time before that was seen.
    pub const LATE_SWITCH: u32 = 8;

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn restart(&mut self, began: u64) {
        *self = Self::zeroed();
        (self.began, self.returned) = (began, began);
    }

    /// Copies one word at a time, as a probe's stack has no room for a whole stretch.
    #[inline(always)]
    pub fn copy_from(&mut self, other: &Self) {
        let (to, from) = ((&raw mut *self).cast::<u64>(), (&raw const *other).cast::<u64>());
        for word in 0..size_of::<Self>() / size_of::<u64>() {
            // SAFETY: both are whole, aligned words with no padding, and no field spans two words.
            unsafe { to.add(word).write_volatile(from.add(word).read_volatile()) };
        }
    }

    /// The part of it, up to `now`, that is not poll wait.
    #[inline(always)]
    pub fn busy_ns(&self, now: u64) -> u64 {
        if self.began == 0 || self.returned == 0 { 0 } else { now.saturating_sub(self.returned) }
    }

    /// The time for which the thread wanted to run and could not.
    #[inline(always)]
    pub fn kept_waiting_ns(&self) -> u64 {
        Off::HELD.iter().fold(0, |ns, &off| self.off_ns[off as usize].wrapping_add(ns))
    }

    /// Its length at `now`, up to which it is booked, without the time that it was kept waiting.
    #[inline(always)]
    pub fn own_ns(&self, now: u64) -> u64 {
        now.saturating_sub(self.began).saturating_sub(self.kept_waiting_ns())
    }

    /// Moves time that looked like running to `Preempted`.
    #[inline(always)]
    pub fn add_stolen(&mut self, ns: u64, now: u64) {
        let [_, preempted, ..] = &mut self.off_ns;
        if self.began != 0 {
            *preempted = preempted.wrapping_add(ns.min(now.saturating_sub(self.began)));
        }
    }

    /// Closes the current callback, `age_ns` into the stretch.
    #[inline(always)]
    pub fn end_callback(&mut self, age_ns: u64) {
        let ran_ns = age_ns.saturating_sub(self.kept_waiting_ns());
        let callbacks = &mut self.callbacks;
        let ns = ran_ns.saturating_sub(callbacks.began_ns);
        if ns > callbacks.longest_ns {
            (callbacks.longest_ns, callbacks.longest_fd) = (ns, callbacks.fd);
        }
        callbacks.began_ns = ran_ns;
    }

    /// Books the time off CPU up to `now`, and goes on in `next`.
    #[inline(always)]
    pub fn set_off(&mut self, next: Off, now: u64) {
        if self.off != Off::No
            && self.began != 0
            && let Some(total) = element(&mut self.off_ns, self.off as usize)
        {
            *total = total.wrapping_add(now.saturating_sub(self.off_since));
        }
        self.off = next;
        self.off_since = now;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub wait_ns: u64,
    pub phase_ns: [u64; Phase::ALL.len()],
    /// The busy time of the loop's stretches that this thread ended.
    pub ended_busy_ns: u64,
    pub iterations: u64,
    pub waits: u64,
    pub blocking_waits: u64,
    pub empty_waits: u64,
    pub events: u64,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Span {
    pub phase: Phase,
    pub ns: u64,
}

/// The iteration under way. Its spans are kept only on request.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Iteration {
    /// 0 if its start was not seen.
    pub began: u64,
    pub wait_ns: u64,
    pub has_polled: u32,
    pub len: u32,
    pub spans: [Span; 12],
}

/// The part of an account that changes from edge to edge and is small enough to scan often.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Head {
    pub state: State,
    pub slot: u32,
    /// The account that represents the loop: this one, or that of the first thread on its fd.
    pub loop_slot: u32,
    pub pid: u32,
    /// The slot of its thread; 0 once that has left.
    pub holder: u32,
    /// It is counted among the loop's listeners.
    pub is_listener: u32,
    pub certainty: Certainty,
    pub phase: Phase,
    /// Whether phase probes have fired, so that waits no longer count as iterations.
    pub has_phases: u32,
    pub site: Site,
    /// The addresses of its `uv_loop_t`, if it has one, and of that struct's internal fields.
    pub uv_loop: u64,
    pub uv_fields: u64,
    /// One more than libuv's count of passes at the last reading, or 0; and when that was.
    pub passes_seen: u64,
    pub passes_seen_at: u64,
    pub created: u64,
    /// Time is booked up to here.
    pub booked: u64,
    pub stretch: Stretch,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Account {
    /// Odd while a probe is writing.
    pub sequence: u64,
    /// The longest stretch since the agent last cleared this.
    pub longest_ns: u64,
    pub head: Head,
    pub listeners: listeners::Words,
    pub iteration: Iteration,
    pub stretches: Histogram,
}

/// A loop's stretches, each without the time for which it was kept waiting. It lies apart from the
/// account, as it is kept only on request.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct OwnStretches {
    /// The longest since the agent last cleared this.
    pub longest_ns: u64,
    pub lengths: Histogram,
}

impl OwnStretches {
    #[inline(always)]
    pub fn add(&mut self, stretch: &Stretch, ended: u64) {
        let ns = stretch.own_ns(ended);
        self.lengths.add(ns);
        self.longest_ns = self.longest_ns.max(ns);
    }
}

impl Head {
    /// Books the time up to `now` as poll wait or to the current phase, and returns how much.
    #[inline(always)]
    pub fn book(&mut self, now: u64, rules: &Rules) -> u64 {
        if self.has_phases != 0 && rules.has(Rules::NO_PHASES) {
            (self.has_phases, self.phase) = (0, Phase::Unknown);
        }
        let ns = now.saturating_sub(self.booked);
        self.booked = self.booked.max(now);
        if self.state == State::Busy {
            let is_hinted =
                self.phase == Phase::Unknown && self.stretch.began == rules.phase_stretch;
            let phase = if is_hinted { rules.phase } else { self.phase };
            if let Some(total) = element(&mut self.totals.phase_ns, phase as usize) {
                *total = total.wrapping_add(ns);
            }
            if ns >= self.stretch.phase_ns {
                self.stretch.phase = phase;
                self.stretch.phase_ns = ns;
            }
        } else if self.state == State::Waiting || self.state == State::StoppedInWait {
            self.totals.wait_ns = self.totals.wait_ns.wrapping_add(ns);
        }
        ns
    }

    /// Brings a copy up to `now`, as if an edge had come.
    pub fn advance_to(&mut self, now: u64, rules: &Rules) {
        if self.is_fd_closed(rules) {
            self.end_at_stretch_start();
        }
        self.book(now, rules);
        self.stretch.set_off(self.stretch.off, now);
    }

    #[inline(always)]
    pub fn is_fd_closed(&self, rules: &Rules) -> bool {
        rules.closed_fd_stretch != 0 && rules.closed_fd_stretch == self.stretch.began
    }

    /// Ends the loop as of the start of its stretch.
    #[inline(always)]
    pub fn end_at_stretch_start(&mut self) {
        (self.state, self.has_phases, self.uv_loop) = (State::Ended, 0, 0);
        self.stretch.restart(0);
    }

    /// Whether the thread is in its wait, and has not been woken or kept from its CPU there.
    #[inline(always)]
    pub fn listens(&self) -> bool {
        self.state == State::Waiting && self.stretch.began == 0
    }

    /// For how long the current stretch has lasted, if there is one.
    #[inline(always)]
    pub fn stretch_age(&self, now: u64) -> Option<u64> {
        (self.stretch.began != 0).then(|| now.saturating_sub(self.stretch.began))
    }
}
