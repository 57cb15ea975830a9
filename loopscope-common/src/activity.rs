//! What one thread does with its CPU time and its I/O calls, loop or not: the counts from which the
//! agent tells its I/O model and its waste.

use bytemuck::Zeroable;

use crate::account::Off;
use crate::call::{EAGAIN, Family, Wait, WaitKind, was_interrupted};

/// A spin is this many idle passes in a row. A pass, from one wait call to the next, is idle if it
/// is shorter than `IDLE_NS` and neither sleeps nor moves data.
pub const SPIN_PASSES: u32 = 16;
/// Also the most time that counts as wasted on one futile call, which is one that fails with
/// `EAGAIN`. A longer time before it is real work.
pub const IDLE_NS: u64 = 50_000;
/// A pass this long has done work, even if it was sampled.
const WORKING_NS: u64 = 4 * IDLE_NS;
const FAILURES_IN_A_RUN: u32 = 16;

/// Counters that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub cpu_ns: u64,
    /// Wait calls, nested ones too.
    pub waits: u64,
    pub receives: u64,
    pub futile_receives: u64,
    pub sends: u64,
    pub futile_sends: u64,
    /// CPU time that led up to futile calls.
    pub futile_ns: u64,
    /// Sleeps that had a futile call since the one before.
    pub futile_sleeps: u64,
    /// Sleeps in a receive, or in a `poll` that is the timeout of one.
    pub blocked_receives: u64,
    /// Passes of a spin and their time: first with nothing ready, then with something.
    pub spin_passes: [u64; 2],
    pub spin_ns: [u64; 2],
    /// Calls of `select` and `poll`, their fds, and the CPU time in them outside a spin.
    pub scans: u64,
    pub fds_scanned: u64,
    pub fds_ready: u64,
    pub scan_ns: u64,
    /// What the probes cost follows from these.
    pub switches: u64,
    pub marker_hits: u64,
    pub phase_hits: u64,
    pub samples: u64,
    pub profile_samples: u64,
    /// The time that copying those took, and those that the ring had no room for.
    pub profile_ns: u64,
    pub lost_profile_samples: u64,
    /// Receives and sends that failed as many before them had.
    pub repeated_failures: u64,
    /// Ticks of the clock that found it asking for I/O without sleeping, and sending.
    pub polling_ticks: u64,
    pub sending_ticks: u64,
    /// Without the system call probes: its sleeps in its own wait, and the ticks that found it
    /// running in that wait, which then counts as busy.
    pub unseen_waits: u64,
    pub waiting_ticks: u64,
}

const WORDS: usize = size_of::<Counts>() / 8;

impl Counts {
    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let (ours, theirs): ([u64; WORDS], [u64; WORDS]) =
            (bytemuck::cast(self), bytemuck::cast(other));
        bytemuck::cast::<[u64; WORDS], _>(core::array::from_fn(|at| combine(ours[at], theirs[at])))
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }
}

/// Which fds the waste is about.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct WasteFds {
    /// The fd of the last futile call, and of the last receive that slept.
    pub futile_fd: u32,
    pub blocked_fd: u32,
    /// The same two calls, and the last wait.
    pub futile_call: u32,
    pub blocked_call: u32,
    pub wait_call: u32,
    pub wait_kind: WaitKind,
    pub wait_fd: u32,
    /// What a spin's wait keeps reporting, as `poll`'s bits; 0 if not known.
    pub ready_events: u64,
    /// Its fd or, for epoll, the data that was registered with it.
    pub ready_key: u64,
}

/// The receive or send that has failed most often of late.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct FailingCall {
    pub call: u32,
    pub fd: u32,
    pub errno: u32,
    /// Its failures since a call on that fd last succeeded, less those of other calls meanwhile.
    lead: u32,
}

impl FailingCall {
    /// Takes the result of a receive or a send. Returns whether it is one of a run of failures.
    #[inline(always)]
    pub fn note(&mut self, call: u32, fd: u32, result: i64) -> bool {
        let errno = result.wrapping_neg() as u32;
        if result >= 0 {
            if fd == self.fd {
                self.lead = 0;
            }
        } else if result != -EAGAIN && !was_interrupted(result) {
            if self.lead == 0 {
                (self.call, self.fd, self.errno) = (call, fd, errno);
            }
            let is_same = (self.call ^ call) | (self.fd ^ fd) | (self.errno ^ errno) == 0;
            self.lead = match is_same {
                true => self.lead.wrapping_add(1).min(FAILURES_IN_A_RUN),
                false => self.lead.wrapping_sub(1),
            };
            return self.lead == FAILURES_IN_A_RUN;
        }
        false
    }
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Activity {
    pub counts: Counts,
    pub failing: FailingCall,
    pub waste_fds: WasteFds,
    /// When the thread got its CPU; 0 while it has none.
    pub running_since: u64,
    /// When its last probed call returned, or it got its CPU.
    last_call_ended: u64,
    pass_began: u64,
    /// The CPU time at which the `select` or `poll` that it is in began.
    scan_began: u64,
    /// The time of the idle passes that have not been booked yet.
    idle_passes_ns: u64,
    /// When the last passes began that ended a spin with real work, and how many there have been.
    working_passes: [u64; 16],
    working_count: u64,
    /// How many futile calls it had made when it last fell asleep.
    futile_at_sleep: u64,
    pub idle_passes: u32,
    pass_is_idle: u32,
    was_ready: u32,
    was_futile: u32,
}

#[inline(always)]
fn add(counter: &mut u64, more: u64) {
    *counter = counter.wrapping_add(more);
}

impl Activity {
    #[inline(always)]
    pub fn cpu_ns(&self, now: u64) -> u64 {
        let running_ns =
            if self.running_since == 0 { 0 } else { now.saturating_sub(self.running_since) };
        self.counts.cpu_ns.wrapping_add(running_ns)
    }

    #[inline(always)]
    pub fn is_spinning(&self) -> bool {
        self.idle_passes >= SPIN_PASSES
    }

    /// Whether a stack taken now would show where the waste comes from.
    #[inline(always)]
    pub fn may_be_wasting(&self, now: u64) -> bool {
        (self.is_spinning() && !self.is_working(now))
            || self.was_futile != 0
            || self.scan_began != 0
    }

    #[inline(always)]
    fn is_working(&self, now: u64) -> bool {
        self.pass_is_idle == 0 || now.saturating_sub(self.pass_began) >= WORKING_NS
    }

    /// When the current pass began, if it is one of a spin so far; else 0.
    #[inline(always)]
    pub fn spin_pass(&self, now: u64) -> u64 {
        if self.is_spinning() && !self.is_working(now) { self.pass_began } else { 0 }
    }

    /// Whether such a pass may have gone on to do real work. That is far likelier to be sampled than
    /// the spin's own callback, and would be reported as its cause. Nothing is known of a pass that
    /// has not ended, or that is older than all that are kept.
    pub fn may_have_worked_in(&self, pass: u64) -> bool {
        pass != 0
            && (pass == self.pass_began
                || self.working_passes.contains(&pass)
                || self.working_passes.iter().all(|&kept| kept > pass))
    }

    /// `fds` is how many were passed to `select` or `poll`.
    #[inline(always)]
    pub fn wait_entered(&mut self, wait: &Wait, fds: u32, now: u64) {
        add(&mut self.counts.waits, 1);
        (self.waste_fds.wait_kind, self.waste_fds.wait_fd) = (wait.site.kind, wait.site.fd);
        let pass_ns = now.saturating_sub(self.pass_began);
        if self.is_spinning()
            && self.is_working(now)
            && let Some(pass) =
                crate::element(&mut self.working_passes, self.working_count as usize % 16)
        {
            *pass = self.pass_began;
            add(&mut self.working_count, 1);
        }
        if self.pass_is_idle == 0 || pass_ns >= IDLE_NS {
            (self.idle_passes, self.idle_passes_ns) = (0, 0);
        } else {
            self.idle_passes = self.idle_passes.saturating_add(1);
            add(&mut self.idle_passes_ns, pass_ns);
        }
        if self.is_spinning() {
            let passes = if self.idle_passes == SPIN_PASSES { SPIN_PASSES.into() } else { 1 };
            let [empty, ready] = if self.was_ready == 0 { [1, 0] } else { [0, 1] };
            let (counts, ns) = (&mut self.counts, core::mem::take(&mut self.idle_passes_ns));
            add(&mut counts.spin_passes[0], passes * empty);
            add(&mut counts.spin_passes[1], passes * ready);
            add(&mut counts.spin_ns[0], ns.wrapping_mul(empty));
            add(&mut counts.spin_ns[1], ns.wrapping_mul(ready));
        }
        // io_uring moves data without a call that could be seen.
        self.pass_is_idle = (wait.site.kind != WaitKind::IoUring || !wait.can_block).into();
        self.pass_began = now;
        if !wait.site.kind.has_fd() {
            add(&mut self.counts.scans, 1);
            add(&mut self.counts.fds_scanned, fds.into());
            self.scan_began = self.cpu_ns(now).max(1);
        }
    }

    #[inline(always)]
    pub fn wait_left(&mut self, result: i64, now: u64) {
        self.was_ready = (result > 0).into();
        if self.waste_fds.wait_kind == WaitKind::IoUring && result != 0 {
            self.pass_is_idle = 0;
        }
        if self.scan_began != 0 {
            add(&mut self.counts.fds_ready, result.max(0) as u64);
            let ns = self.cpu_ns(now).saturating_sub(self.scan_began);
            if !self.is_spinning() {
                add(&mut self.counts.scan_ns, ns);
            }
            self.scan_began = 0;
        }
        self.last_call_ended = now;
    }

    /// A receive or a send returned. `has_moved` is false at the end of a stream too.
    #[inline(always)]
    pub fn transferred(&mut self, family: Family, result: i64, has_moved: bool, now: u64) {
        let is_futile = result == -EAGAIN;
        let [received, sent] = if family == Family::Receive { [1, 0] } else { [0, 1] };
        add(&mut self.counts.receives, received);
        add(&mut self.counts.sends, sent);
        self.was_futile = is_futile.into();
        if is_futile {
            add(&mut self.counts.futile_receives, received);
            add(&mut self.counts.futile_sends, sent);
            self.add_futile_time(now);
        } else if has_moved {
            self.moved();
        }
        self.last_call_ended = now;
    }

    #[inline(always)]
    pub fn moved(&mut self) {
        self.pass_is_idle = 0;
    }

    /// A spin's time is booked with its passes.
    #[inline(always)]
    fn add_futile_time(&mut self, now: u64) {
        let ns = now.saturating_sub(self.last_call_ended);
        if ns < IDLE_NS && !self.is_spinning() {
            add(&mut self.counts.futile_ns, ns);
        }
    }

    #[inline(always)]
    pub fn switched_out(&mut self, off: Off, now: u64) {
        add(&mut self.counts.switches, 1);
        let cpu_ns = self.cpu_ns(now);
        self.running_since = 0;
        crate::barrier();
        self.counts.cpu_ns = cpu_ns;
        if off.is_voluntary() {
            let futile = self.counts.futile_receives.wrapping_add(self.counts.futile_sends);
            add(&mut self.counts.futile_sleeps, (futile != self.futile_at_sleep).into());
            self.futile_at_sleep = futile;
            self.pass_is_idle = 0;
            if self.was_futile != 0 && off == Off::Sleep {
                self.add_futile_time(now);
            }
        }
    }

    #[inline(always)]
    pub fn slept_receiving(&mut self, call: i64, fd: u32) {
        add(&mut self.counts.blocked_receives, 1);
        (self.waste_fds.blocked_call, self.waste_fds.blocked_fd) = (call as u32, fd);
    }

    #[inline(always)]
    pub fn switched_in(&mut self, now: u64) {
        (self.running_since, self.last_call_ended) = (now, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Site;

    /// 100 passes of `pass_ns`, each with a wait that returns `ready` and then `body`.
    fn passes(pass_ns: u64, ready: i64, body: impl Fn(&mut Activity, u64)) -> Counts {
        let wait =
            Wait { site: Site { kind: WaitKind::Epoll, fd: 3, sp: 1 }, can_block: false, nfds: 0 };
        let mut activity = Activity::zeroed();
        for now in (1..=101).map(|pass| pass * pass_ns) {
            activity.wait_entered(&wait, 0, now);
            activity.wait_left(ready, now + 1);
            body(&mut activity, now + 2);
        }
        activity.counts
    }

    #[test]
    fn idle_passes_are_a_spin_of_the_kind_that_their_waits_show() {
        let (empty, ready) = (passes(1000, 0, |_, _| {}), passes(1000, 1, |_, _| {}));
        assert_eq!((empty.spin_passes, empty.spin_ns), ([100, 0], [100_000, 0]));
        assert_eq!((ready.spin_passes, ready.spin_ns), ([0, 100], [0, 100_000]));
    }

    #[test]
    fn only_a_pass_that_is_known_to_have_ended_without_work_is_the_spins() {
        let wait =
            Wait { site: Site { kind: WaitKind::Epoll, fd: 3, sp: 1 }, can_block: false, nfds: 0 };
        let (mut activity, mut now) = (Activity::zeroed(), 0);
        // Gives the last idle pass, and the working one after it.
        let mut spin_then_work = |activity: &mut Activity| {
            for _ in 0..2 * SPIN_PASSES {
                now += 1000;
                activity.wait_entered(&wait, 0, now);
            }
            let working = activity.spin_pass(now + 1);
            assert!(activity.may_have_worked_in(working), "it has not ended");
            now += WORKING_NS;
            activity.wait_entered(&wait, 0, now);
            [working - 1000, working]
        };
        let first = spin_then_work(&mut activity);
        assert_eq!(first.map(|pass| activity.may_have_worked_in(pass)), [false, true]);
        let last = (0..20).map(|_| spin_then_work(&mut activity)).max().unwrap();
        assert_eq!(last.map(|pass| activity.may_have_worked_in(pass)), [false, true]);
        assert!(activity.may_have_worked_in(first[1]), "it is no longer kept");
    }

    #[test]
    fn only_a_sleep_after_a_futile_call_is_one_between_retries() {
        let mut activity = Activity::zeroed();
        for is_futile in [false, true, false, false, true] {
            activity.transferred(
                Family::Receive,
                if is_futile { -EAGAIN } else { 1 },
                !is_futile,
                0,
            );
            activity.switched_out(Off::Sleep, 0);
            activity.switched_out(Off::Wait, 0);
        }
        assert_eq!(activity.counts.futile_sleeps, 2);
    }

    #[test]
    fn passes_that_work_send_or_sleep_are_no_spin() {
        assert_eq!(passes(IDLE_NS, 0, |_, _| {}).spin_ns, [0, 0]);
        assert_eq!(
            passes(1000, 1, |it, now| it.transferred(Family::Send, 9, true, now)).spin_ns,
            [0, 0]
        );
        assert_eq!(passes(1000, 0, |it, now| it.switched_out(Off::Sleep, now)).spin_ns, [0, 0]);
    }
}
