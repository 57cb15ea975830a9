//! The state machine. Probes report edges, which are changes in a thread's state, and it does not
//! know which probe made them.

#[cfg(test)]
pub mod interleavings;
pub mod listeners;
#[cfg(test)]
mod scenarios;

use bytemuck::Zeroable;

use self::listeners::Listeners;
use crate::account::{Account, Head, Iteration, Off, Phase, Span, State, Stretch};
use crate::call::was_interrupted;
use crate::thread::{Rules, Thread};
use crate::{barrier, element};

/// A stop that comes this soon after an interrupted wait is what interrupted it.
const STOP_WINDOW_NS: u64 = 1_000_000;
/// A dispatcher reads a socket from a little deeper than it accepts one or drains an eventfd. A read
/// by the code of a callback is deeper still.
const RECEIVE_SLACK: u64 = 1536;

#[derive(Clone, Copy, Debug)]
pub enum Edge {
    /// A program began; its main thread may become a loop.
    Started,
    /// The own wait is another one from now on.
    Replaced,
    WaitEntered {
        can_block: bool,
    },
    WaitLeft {
        result: i64,
    },
    /// The thread is about to sleep in its own wait, which no probe saw it enter; and it is back.
    FellAsleep,
    CameBack,
    /// It polled without sleeping, so many times in the time just past.
    Polled {
        passes: u64,
        within_ns: u64,
    },
    /// The runtime's loop made so many passes.
    Iterated(u64),
    PhaseEntered(Phase),
    /// The call that the thread is in received data.
    Received,
    /// It sent data, or else found no room for any.
    Sent {
        found_room: bool,
    },
    /// The clock came this late while the thread had its CPU, so the CPU itself was not running.
    Stolen(u64),
    Woken(Off),
    SwitchedOut(Off),
    /// Another thread of the process had the CPU for this long, just before.
    SwitchedIn {
        sibling_ns: u64,
    },
    /// It has a CPU, and the kernel did not report the switch.
    FoundRunning,
    /// While it slept on a lock, other processes kept its siblings from a CPU for this long.
    SiblingsHeld(u64),
    /// The wait fd was closed, or the thread is gone.
    Ended,
    /// The fd turns out to have been closed in this stretch.
    FoundClosed,
}

/// Where ended stretches and iterations are reported, and how the other threads of a loop are
/// reached.
pub trait Sink {
    fn listeners(&self, loop_slot: u32) -> Option<Listeners<'_>>;
    /// Its thread may be changing it, so the times of a copy may be off by one edge.
    fn stretch_of(&self, slot: u32) -> Option<&Stretch>;
    fn wants_iterations(&self) -> bool;
    fn stretch_ended(&mut self, account: &Account, now: u64);
    fn iteration_ended(&mut self, account: &Account, now: u64);
}

impl Account {
    /// Takes one edge of `thread`, whose account this is.
    #[inline(always)]
    pub fn step(&mut self, thread: &Thread, edge: Edge, now: u64, sink: &mut impl Sink) {
        // An interrupt or a context switch may come in the middle of another step, which then does
        // the rest.
        let is_nested = self.sequence & 1 != 0;
        let is_ignored = match edge {
            // A thread can be woken before it has left its CPU, where its own probes still run.
            Edge::Woken(_) => self.head.stretch.off == Off::No,
            Edge::Polled { .. } => is_nested,
            _ => false,
        };
        if is_ignored {
            return;
        }
        self.set_sequence(self.sequence | 1);
        match edge {
            Edge::Started => self.start(now),
            Edge::Replaced => self.replace(thread, now, sink),
            Edge::WaitEntered { can_block } => {
                self.enter_wait(thread, can_block, now, sink);
                self.count_wait(now, sink);
            }
            Edge::FellAsleep => self.enter_wait(thread, true, now, sink),
            Edge::CameBack => self.leave_wait(thread, now, sink),
            Edge::Polled { passes, within_ns } => self.poll(thread, passes, within_ns, now, sink),
            Edge::Iterated(passes) => {
                self.head.totals.iterations = self.head.totals.iterations.wrapping_add(passes)
            }
            Edge::FoundClosed => self.head.end_at_stretch_start(),
            Edge::WaitLeft { result } => {
                self.leave_wait(thread, now, sink);
                self.note_result(result);
            }
            Edge::PhaseEntered(phase) => self.enter_phase(thread, phase, now, sink),
            Edge::Received => self.receive(thread, now),
            Edge::Sent { found_room } => {
                self.head.stretch.callbacks.full_fd =
                    if found_room { 0 } else { thread.call.fd.wrapping_add(1) };
            }
            Edge::Stolen(ns) => self.head.stretch.add_stolen(ns, now),
            Edge::Woken(off) => self.wake(off, now),
            Edge::SwitchedOut(off) => self.switch_out(thread, off, now, sink),
            Edge::SwitchedIn { sibling_ns } => self.switch_in(thread, sibling_ns, now, sink),
            Edge::FoundRunning => {
                if self.head.stretch.off != Off::No {
                    self.head.stretch.flags |= Stretch::LATE_SWITCH;
                }
                self.switch_in(thread, 0, now, sink);
            }
            Edge::SiblingsHeld(ns) => {
                let stretch = &mut self.head.stretch;
                stretch.siblings_held_ns = stretch.siblings_held_ns.wrapping_add(ns);
            }
            Edge::Ended => self.end(thread, now, sink),
        }
        if !is_nested {
            self.update_listeners(sink);
            self.set_sequence((self.sequence | 1).wrapping_add(1));
        }
    }

    /// Makes the thread a listener, and its stretch the loop's: none, if another thread listens.
    #[inline(always)]
    fn take_loops_stretch(&mut self, sink: &impl Sink) -> Option<()> {
        let head = &mut self.head;
        if head.is_listener != 0 {
            return None;
        }
        let listeners = sink.listeners(head.loop_slot)?;
        // The copy comes first. Once this thread listens, the thread that stopped last may begin
        // another stretch.
        let before = listeners.listening();
        let last = listeners.last();
        if before.has_no_listener()
            && last != head.slot
            && let Some(stretch) = sink.stretch_of(last)
        {
            head.stretch.copy_from(stretch);
        }
        head.is_listener = 1;
        if listeners.begin() != before || !before.has_no_listener() {
            head.stretch.began = 0;
        }
        Some(())
    }

    #[inline(always)]
    fn update_listeners(&mut self, sink: &impl Sink) -> Option<()> {
        let (head, listens) = (&self.head, self.head.listens());
        if listens != (head.is_listener != 0) {
            let listeners = sink.listeners(head.loop_slot)?;
            if listens {
                _ = listeners.begin()
            } else {
                listeners.stop(head.slot)
            }
            self.head.is_listener = listens.into();
        }
        Some(())
    }

    #[inline(always)]
    fn set_sequence(&mut self, sequence: u64) {
        barrier();
        // SAFETY: the pointer comes from a live `&mut`.
        unsafe { core::ptr::write_volatile(&mut self.sequence, sequence) };
        barrier();
    }

    #[inline(always)]
    fn book(&mut self, thread: &Thread, now: u64, sink: &impl Sink) {
        let ns = self.head.book(now, &thread.rules);
        if !sink.wants_iterations() {
            return;
        }
        let iteration = &mut self.iteration;
        if self.head.state != State::Busy {
            iteration.wait_ns = iteration.wait_ns.wrapping_add(ns);
        } else if let Some(span) =
            element(&mut iteration.spans, iteration.len.wrapping_sub(1) as usize)
        {
            span.ns = span.ns.wrapping_add(ns);
        }
    }

    #[inline(always)]
    fn start(&mut self, now: u64) {
        let head = &mut self.head;
        head.state = State::Busy;
        head.phase = Phase::Outside;
        head.booked = now;
        head.stretch.restart(now);
        head.stretch.flags = Stretch::STARTUP;
    }

    /// Start-up is a stretch only where a loop was expected. Another program's loop begins with its
    /// first wait or phase.
    #[inline(always)]
    fn skip_unexpected_startup(&mut self, thread: &Thread, now: u64) {
        if self.head.stretch.has(Stretch::STARTUP) && !thread.rules.has(Rules::EXPECTS_LOOP) {
            self.head.state = State::Ended;
            self.head.phase = Phase::Unknown;
            self.head.created = now;
            self.head.stretch.restart(0);
        }
    }

    #[inline(always)]
    fn replace(&mut self, thread: &Thread, now: u64, sink: &mut impl Sink) {
        // What looked like a stretch followed a wait that was not this loop's.
        if !self.head.stretch.has(Stretch::STARTUP | Stretch::BEFORE_TRACE) {
            self.book(thread, now, sink);
            self.head.stretch.restart(0);
        }
    }

    #[inline(always)]
    fn end_stretch(&mut self, now: u64, sink: &mut impl Sink) {
        self.take_loops_stretch(sink);
        if let Some(ns) = self.head.stretch_age(now) {
            let Head { stretch, totals, .. } = &mut self.head;
            stretch.set_off(Off::No, now);
            totals.ended_busy_ns = totals.ended_busy_ns.wrapping_add(stretch.busy_ns(now));
            self.stretches.add(ns);
            self.longest_ns = self.longest_ns.max(ns);
            sink.stretch_ended(self, now);
        }
    }

    #[inline(always)]
    fn end_iteration(&mut self, next_began: u64, now: u64, sink: &mut impl Sink) {
        if sink.wants_iterations() && self.iteration.began != 0 && self.iteration.has_polled != 0 {
            sink.iteration_ended(self, now);
        }
        let Iteration { began, wait_ns, has_polled, len, .. } = &mut self.iteration;
        (*began, *wait_ns, *has_polled, *len) = (next_began, 0, 0, 0);
    }

    #[inline(always)]
    fn enter_wait(&mut self, thread: &Thread, can_block: bool, now: u64, sink: &mut impl Sink) {
        self.skip_unexpected_startup(thread, now);
        self.book(thread, now, sink);
        self.head.totals.blocking_waits =
            self.head.totals.blocking_waits.wrapping_add(can_block.into());
        self.head.phase = if self.head.has_phases == 0 { Phase::Unknown } else { Phase::Poll };
        self.end_stretch(now, sink);
        let head = &mut self.head;
        head.state = if can_block { State::Waiting } else { State::Busy };
        head.stretch.restart(if can_block { 0 } else { now });
    }

    #[inline(always)]
    fn count_wait(&mut self, now: u64, sink: &mut impl Sink) {
        let head = &mut self.head;
        head.totals.waits = head.totals.waits.wrapping_add(1);
        // libuv may wait more than once in an iteration.
        if head.has_phases == 0 && head.uv_loop == 0 {
            head.totals.iterations = head.totals.iterations.wrapping_add(1);
            self.end_iteration(now, now, sink);
            self.iteration.has_polled = 1;
        }
    }

    /// Polls whose times are not known are taken to be evenly spread.
    #[inline(always)]
    fn poll(
        &mut self,
        thread: &Thread,
        passes: u64,
        within_ns: u64,
        now: u64,
        sink: &mut impl Sink,
    ) {
        if self.head.state == State::Waiting {
            return;
        }
        self.skip_unexpected_startup(thread, now);
        self.book(thread, now, sink);
        let within_ns = within_ns.min(self.head.stretch_age(now).unwrap_or(0));
        let gap_ns = within_ns.checked_div(passes.wrapping_add(1)).unwrap_or(0);
        let (first, last) =
            (now.wrapping_sub(within_ns).wrapping_add(gap_ns), now.wrapping_sub(gap_ns));
        self.end_stretch(first, sink);
        self.stretches.add_alike(passes.wrapping_sub(1), last.saturating_sub(first));
        let head = &mut self.head;
        (head.state, head.phase) = (State::Busy, Phase::Unknown);
        head.stretch.restart(last);
    }

    #[inline(always)]
    fn note_result(&mut self, result: i64) {
        let totals = &mut self.head.totals;
        if result > 0 {
            totals.events = totals.events.wrapping_add(result as u64);
        } else if result == 0 {
            totals.empty_waits = totals.empty_waits.wrapping_add(1);
        }
        if self.head.state != State::Waiting {
            self.head.stretch.result = result as i32;
            self.head.stretch.flags |= Stretch::HAS_RESULT;
        }
    }

    #[inline(always)]
    fn leave_wait(&mut self, thread: &Thread, now: u64, sink: &mut impl Sink) {
        if self.head.state == State::Waiting {
            self.book(thread, now, sink);
            let head = &mut self.head;
            head.state = State::Busy;
            if head.stretch.began == 0 {
                head.stretch.restart(now);
            }
            head.stretch.returned = now;
            head.stretch.set_off(Off::No, now);
            head.stretch.phase = head.phase;
            head.stretch.phase_ns = now.saturating_sub(head.stretch.began);
        }
    }

    #[inline(always)]
    fn enter_phase(&mut self, thread: &Thread, phase: Phase, now: u64, sink: &mut impl Sink) {
        self.skip_unexpected_startup(thread, now);
        self.book(thread, now, sink);
        if self.head.state != State::Busy {
            // A loop that has not waited yet.
            self.head.state = State::Busy;
            self.head.stretch.restart(now);
        } else if phase == Phase::Timers && self.head.stretch.has(Stretch::STARTUP) {
            // The first timers run before the first poll, and are no part of start-up.
            self.end_stretch(now, sink);
            self.head.stretch.restart(now);
        }
        let before = self.head.phase;
        if self.head.has_phases == 0 {
            self.head.has_phases = 1;
            self.head.passes_seen = 0;
            self.iteration.began = 0;
        }
        if before == phase && phase != Phase::Poll {
            return;
        }
        self.head.phase = phase;
        if phase == Phase::Outside {
            return self.end_iteration(0, now, sink);
        }
        // Since libuv 1.45 a run opens with an extra pass over the timers, which joins the first
        // iteration.
        let is_opening = self.iteration.began != 0 && self.iteration.has_polled == 0;
        if before == Phase::Outside
            || (begins_iteration(before, phase, &thread.rules) && !is_opening)
        {
            self.end_iteration(now, now, sink);
        }
        if phase == Phase::Poll {
            self.iteration.has_polled = 1;
            self.head.totals.iterations = self.head.totals.iterations.wrapping_add(1);
        }
        let iteration = &mut self.iteration;
        if sink.wants_iterations()
            && let Some(span) = element(&mut iteration.spans, iteration.len as usize)
        {
            *span = Span { phase, ..Span::zeroed() };
            iteration.len = iteration.len.wrapping_add(1);
        }
    }

    #[inline(always)]
    fn receive(&mut self, thread: &Thread, now: u64) {
        let (stretch, fd) = (&mut self.head.stretch, thread.call.fd.wrapping_add(1));
        stretch.callbacks.full_fd = 0;
        if fd != stretch.callbacks.fd
            && thread.call.sp.saturating_add(RECEIVE_SLACK) >= stretch.callbacks.sp
        {
            stretch.end_callback(now.saturating_sub(stretch.began));
            let callbacks = &mut stretch.callbacks;
            (callbacks.fd, callbacks.sp) = (fd, callbacks.sp.max(thread.call.sp));
            callbacks.count = callbacks.count.wrapping_add(1);
        }
    }

    #[inline(always)]
    fn wake(&mut self, off: Off, now: u64) {
        let stretch = &mut self.head.stretch;
        if self.head.state != State::Ended {
            stretch.set_off(off, now);
            if stretch.began == 0 {
                stretch.began = now;
                stretch.phase = self.head.phase;
            }
        }
    }

    #[inline(always)]
    fn switch_out(&mut self, thread: &Thread, off: Off, now: u64, sink: &mut impl Sink) {
        if self.head.state == State::Waiting {
            if off.is_voluntary() {
                // Woken for nothing, if at all; but it may have been kept waiting for that.
                self.end_stretch(now, sink);
                self.head.stretch.restart(0);
            } else if self.head.stretch.began == 0 {
                self.head.stretch.restart(now);
                (self.head.stretch.returned, self.head.stretch.phase) = (0, self.head.phase);
            }
        } else if off == Off::Stopped
            && self.head.state == State::Busy
            && was_interrupted(self.head.stretch.result.into())
            && now.saturating_sub(self.head.booked) < STOP_WINDOW_NS
        {
            self.book(thread, now, sink);
            self.head.state = State::StoppedInWait;
        }
        self.head.stretch.set_off(off, now);
    }

    #[inline(always)]
    fn switch_in(&mut self, thread: &Thread, sibling_ns: u64, now: u64, sink: &mut impl Sink) {
        let stretch = &mut self.head.stretch;
        if stretch.off == Off::Preempted {
            let ns = sibling_ns.min(now.saturating_sub(stretch.off_since));
            stretch.sibling_ran_ns = stretch.sibling_ran_ns.wrapping_add(ns);
        }
        self.head.stretch.set_off(Off::No, now);
        if self.head.state == State::StoppedInWait {
            self.book(thread, now, sink);
            let head = &mut self.head;
            head.state = State::Busy;
            head.stretch.phase = head.phase;
            head.stretch.phase_ns = now.saturating_sub(head.stretch.began);
        }
    }

    #[inline(always)]
    fn end(&mut self, thread: &Thread, now: u64, sink: &mut impl Sink) {
        self.skip_unexpected_startup(thread, now);
        self.book(thread, now, sink);
        self.end_stretch(now, sink);
        self.end_iteration(0, now, sink);
        self.head.state = State::Ended;
        (self.head.has_phases, self.head.uv_loop) = (0, 0);
        self.head.stretch.restart(0);
    }
}

/// Whether going from one phase to the next passes the top of `uv_run`'s loop.
#[inline(always)]
fn begins_iteration(before: Phase, next: Phase, rules: &Rules) -> bool {
    let timers_first = rules.has(Rules::TIMERS_FIRST);
    let is_late = |phase| {
        phase == Phase::Check
            || phase == Phase::Closing
            || (phase == Phase::Timers && !timers_first)
    };
    is_late(before) && !is_late(next)
}
