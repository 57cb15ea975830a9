//! A long stretch may be no stall, but many passes of the loop that no probe saw.

use loopscope_common::account::{Head, Off, Stretch};
use loopscope_common::wire::CLOCK_PERIOD_NS;

use super::Scope;
use crate::analysis::gaps::Gaps;

/// A stretch may be retrying a send that found no room if it sleeps this long on a lock or a clock,
/// and has done so before or is a stall.
const RETRY_NS: u64 = 5_000_000;

#[derive(Default)]
pub struct Passes {
    /// When no probe marked them; and when libuv's count did not stand in either.
    unmarked: Gaps,
    unseen: Gaps,
    /// The last stretch for which a burst was asked for.
    burst_for: u64,
}

impl Passes {
    pub fn note(&mut self, are_marked: bool, are_counted: bool, now: u64) {
        self.unmarked.set(are_marked, now);
        self.unseen.set(are_marked || are_counted, now);
    }

    pub fn unseen(&self) -> &Gaps {
        &self.unseen
    }

    /// How much of a stretch may hide passes, and by how much its length may be off in all.
    pub fn hidden_in(&self, stretch: &Stretch, until: u64) -> (u64, u64) {
        let (span, unseen_ns) = (stretch.began..until, self.unseen.within(stretch.began..until));
        // They can hide only in time on the CPU.
        let ran_ns =
            until.saturating_sub(stretch.began).saturating_sub(stretch.off_ns.iter().sum());
        let hidden_ns = if stretch.has(Stretch::STARTUP) { 0 } else { unseen_ns.min(ran_ns) };
        // The count places each end only to within a tick, and both errors shorten the stall.
        let is_counted = self.unmarked.within(span) > unseen_ns;
        (hidden_ns, hidden_ns + if is_counted { 2 * CLOCK_PERIOD_NS } else { 0 })
    }

    /// Asks for the marker or for a burst, if either could show what a stretch is doing. Returns
    /// whether the marker should be attached. `moved_at` is when a stack last showed the thread between
    /// two callbacks.
    pub fn look_inside(&mut self, scope: &mut Scope, head: &Head, moved_at: u64, now: u64) -> bool {
        let age_ns = now.saturating_sub(head.stretch.began);
        let patience = scope.target.costs.marker.patience();
        let (stretch, threshold_ns) = (&head.stretch, scope.cx.settings.threshold_ns());
        if scope.cx.levels.mode().sees_calls() {
            return false;
        }
        let running_ns = match stretch.off {
            Off::No => Some(age_ns),
            // A thread that shares the agent's CPU is preempted whenever the agent looks.
            Off::Preempted | Off::Throttled => Some(stretch.own_ns(stretch.off_since)),
            _ => None,
        };
        let patience_ns = ((threshold_ns / 4) as f64 * patience) as u64;
        let may_hide = self.unseen.is_open()
            && !stretch.has(Stretch::STARTUP)
            && !scope.target.uprobes.awaits_marker()
            && running_ns.is_some_and(|ns| ns.min(now.saturating_sub(moved_at)) >= patience_ns);
        let may_retry = matches!(stretch.off, Off::Lock | Off::Sleep)
            && now >= stretch.off_since + RETRY_NS
            && (stretch.off_ns[stretch.off as usize] >= RETRY_NS || age_ns >= threshold_ns);
        if may_hide && scope.target.costs.marker.demand(now) {
            return true;
        } else if (may_hide || may_retry)
            && self.burst_for != stretch.began
            && scope.cx.levels.ask_for_burst()
        {
            self.burst_for = stretch.began;
        }
        false
    }
}
