//! A long stretch may be no stall: its loop may have ended, or it may hide passes that no probe saw.

use loopscope_common::account::{Head, Off, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Thread;

use super::sampling::holder;
use super::stalls::OpenStretch;
use super::tracer::Tracer;
use crate::probe::slots::field;
use crate::process::procfs::epoll::is_closed;

/// A stretch that sleeps this long on a lock or a clock may be retrying a send, if it has done so
/// before or if its stack speaks of writing.
const RETRY_NS: u64 = 5_000_000;
const FD_CHECK_GAP_NS: u64 = 25_000_000;

impl Tracer {
    /// Voids the stretch, and gives `None`, if the loop's fd has been closed. Even the system call
    /// probes miss a close by another thread.
    pub fn confirm_loop(&mut self, head: &Head, age_ns: u64, now: u64) -> Option<()> {
        let watch = self.watches.get_mut(&head.slot)?;
        if !head.site.kind.has_fd() || head.holder == 0 || now < watch.fd_check_due {
            return Some(());
        }
        let tid = holder(&self.probes, head);
        if head.site.kind == WaitKind::Epoll && is_closed(tid, head.site.fd) {
            self.void(head);
            return None;
        }
        watch.fd_check_due = now + (age_ns / 8).min(FD_CHECK_GAP_NS);
        Some(())
    }

    /// Has the loop end as of the start of its stretch.
    pub fn void(&self, head: &Head) {
        let closed_fd_stretch = field!(Thread, rules.closed_fd_stretch);
        self.probes.threads.slots.set(head.holder, closed_fd_stretch, head.stretch.began);
    }

    /// Asks for the marker or for a burst, if either could show passes inside the stretch. Gives
    /// `None` if none would.
    pub fn look_for_passes(&mut self, head: &Head, age_ns: u64, now: u64) -> Option<()> {
        if self.levels.governor.mode().sees_calls() {
            return None;
        }
        let (watch, stretch) = (self.watches.get_mut(&head.slot)?, &head.stretch);
        let running_ns = match stretch.off {
            Off::No => Some(age_ns),
            // A thread that shares the agent's CPU is preempted whenever the agent looks.
            Off::Preempted | Off::Throttled => Some(stretch.own_ns(stretch.off_since)),
            _ => None,
        };
        let is_doubtful = watch.unseen.is_open()
            && !stretch.has(Stretch::STARTUP)
            && running_ns.is_some_and(|ns| ns >= self.settings.threshold.as_nanos() as u64 / 4);
        let is_writing = || watch.open.get(&stretch.began).is_some_and(OpenStretch::seems_to_write);
        let is_retrying = matches!(stretch.off, Off::Lock | Off::Sleep)
            && now >= stretch.off_since + RETRY_NS
            && (stretch.off_ns[stretch.off as usize] >= RETRY_NS || is_writing());
        if is_doubtful && self.targets.get_mut(&watch.pid)?.gear.demand_marker(now) {
            self.equip();
        } else if (is_doubtful || is_retrying)
            && watch.followed_stretch != stretch.began
            && self.levels.governor.follow()
        {
            watch.followed_stretch = stretch.began;
        }
        Some(())
    }
}
