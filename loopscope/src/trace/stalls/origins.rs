//! Looks at what a long callback is for while it lasts, and counts the requests that it holds up.
//!
//! The shortest stall needs its looks before it is one, so some go to stretches that turn out to be no
//! stall, or many short callbacks. A loop that has many of those is looked at later, and counted less.

use std::sync::Arc;

use loopscope_common::account::Head;

use super::Scope;
use crate::analysis::origins::Origins;
use crate::probe::ThreadSlot;
use crate::reader::{Request, StretchRef};
use crate::record::RequestDetail;
use crate::stack::capture::Capture;
use crate::stack::request::Origin;

/// Between two looks, and the part of a stretch's age that this grows to.
const LEAST_GAP_NS: u64 = 8_000_000;
const GAP_PART: u64 = 6;
const LONGEST_GAP_NS: u64 = 500_000_000;
/// What a look in vain costs of the allowance for early looks.
const IN_VAIN_NS: u64 = 200_000_000;
/// Without that allowance, a callback must have had so many samples in a row. With it one will do, as
/// the collector changes what tells callbacks apart.
const LASTING: u32 = 4;
/// Counting takes up to one part in so many of the time; and where it was in vain, in so many.
const COUNTING_PART: u64 = 30;
const COUNTING_IN_VAIN_PART: u64 = 500;
/// An allowance builds up for this long, and a debt takes no longer to pay.
const MEMORY_NS: u64 = 8_000_000_000;

/// When a loop's stretches may next be looked at early, and its requests counted.
#[derive(Default)]
pub struct Allowance {
    early_at: u64,
    count_at: u64,
}

fn spend(allowed_at: &mut u64, ns: u64, now: u64) {
    *allowed_at = (*allowed_at).clamp(now.saturating_sub(MEMORY_NS), now + MEMORY_NS) + ns;
}

/// Of one stretch.
#[derive(Default)]
pub struct Looks {
    latest: Option<Arc<Capture>>,
    /// The callback of that sample, and how many in a row may have been of it.
    callback: Option<u64>,
    run: u32,
    /// It has had no look. A thread that has stood still since the last would show nothing new.
    is_fresh: bool,
    /// The answer stands for so much time.
    looking: (Request<Origin>, u64),
    counting: Request<(Option<u32>, u64)>,
    /// The stretch's age at the last look, and at the last count.
    looked_at: u64,
    counted_at: u64,
    looks: u64,
    counting_ns: u64,
    /// When the next look is due, if no tick may come by then.
    pub due: Option<u64>,
}

impl Looks {
    pub fn note_sample(&mut self, capture: &Arc<Capture>, callback: Option<u64>) {
        let is_new = self.callback.zip(callback).is_some_and(|(before, now)| before != now);
        self.run = if is_new { 1 } else { self.run + 1 };
        self.is_fresh = true;
        (self.latest, self.callback) = (Some(capture.clone()), callback.or(self.callback));
    }

    pub fn look_if_due(
        &mut self,
        scope: &mut Scope,
        allowance: &Allowance,
        head: &Head,
        so_far: &Origins,
        now: u64,
    ) {
        let (settings, began) = (&scope.cx.settings, head.stretch.began);
        let (age_ns, threshold_ns, detail) =
            (now.saturating_sub(began), settings.threshold_ns(), settings.requests);
        let (first_ns, least_run) = if now >= allowance.early_at {
            (threshold_ns / 3, 1)
        } else {
            (threshold_ns * 2 / 3, LASTING)
        };
        let has_scripts = scope.target.facts().is_some_and(|facts| facts.has_scripts);
        let lasts = |it: &Arc<Capture>| has_scripts && (it.is_asleep || self.run >= least_run);
        let Some(capture) = self.latest.clone().filter(lasts) else { return self.due = None };

        let of = StretchRef { thread: ThreadSlot(head.holder), began };
        let gap_ns = (self.looked_at / GAP_PART).clamp(LEAST_GAP_NS, LONGEST_GAP_NS);
        if age_ns >= first_ns.max(self.looked_at + gap_ns)
            && self.is_fresh
            && !self.looking.0.is_open()
        {
            let weight = (age_ns - self.looked_at).min(3 * gap_ns);
            self.looking = (scope.target.reader.origin(of, capture.clone(), detail), weight);
            (self.looked_at, self.looks, self.is_fresh) = (age_ns, self.looks + 1, false);
        }
        let next = began + first_ns.max(self.looked_at + gap_ns);
        self.due = (!so_far.are_enough() && age_ns < 2 * threshold_ns)
            .then_some(next.max(now + LEAST_GAP_NS / 4));

        // Requests go on arriving, so they are counted again and again.
        let is_count_due = age_ns
            >= (threshold_ns * 3 / 4).max(self.counted_at + self.counted_at / 4)
            && so_far.has_any()
            && now >= allowance.count_at;
        if is_count_due && detail != RequestDetail::Off && !self.counting.is_open() {
            let tid = scope.holder(head);
            self.counting = scope.target.reader.count_requests(of, capture, tid, head.uv_loop);
            self.counted_at = age_ns;
        }
    }

    pub fn take_answers(&mut self, origins: &mut Origins, allowance: &mut Allowance, now: u64) {
        self.due = self.due.filter(|&due| due > now);
        if let Some(Ok(origin)) = self.looking.0.take_answer() {
            origins.add(origin, self.looking.1);
        }
        if let Some(Ok((count, took_ns))) = self.counting.take_answer() {
            origins.waiting = count.or(origins.waiting);
            self.counting_ns += took_ns;
            spend(&mut allowance.count_at, took_ns * COUNTING_PART, now);
        }
    }

    pub fn await_answers(&self) -> bool {
        self.looking.0.is_open() || self.counting.is_open()
    }

    /// The stretch is over, and has had no slow callback.
    pub fn were_in_vain(&self, allowance: &mut Allowance, now: u64) {
        let counting_ns = self.counting_ns * COUNTING_IN_VAIN_PART;
        spend(&mut allowance.early_at, (self.looks * IN_VAIN_NS).min(MEMORY_NS), now);
        spend(&mut allowance.count_at, counting_ns.min(MEMORY_NS), now);
    }
}
