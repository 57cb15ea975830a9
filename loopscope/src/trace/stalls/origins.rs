//! Looks at what a long callback is for while it lasts, and counts the requests that it holds up.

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
/// The shortest stall needs looks before it is one. Once a stretch has got those and was no stall, they
/// begin later for this long, but for a credit of ten.
const EARLY_GAP_NS: u64 = 200_000_000;
const EARLY_CREDIT_NS: u64 = 10 * EARLY_GAP_NS;
/// Counting takes up to one part in so many of the time, but for this credit.
const COUNTING_PART: u64 = 100;
const COUNTING_CREDIT_NS: u64 = 1_000_000_000;

/// When a loop's stretches may next be looked at early, and its requests counted.
#[derive(Default)]
pub struct Allowance {
    early_at: u64,
    count_at: u64,
}

/// Of one stretch.
#[derive(Default)]
pub struct Looks {
    /// The latest sample, and the callback that it showed.
    latest: Option<(Arc<Capture>, Option<u64>)>,
    /// That callback is not the one of the sample before.
    is_new: bool,
    /// The answer stands for so much time.
    looking: (Request<Origin>, u64),
    /// The stretch's age at the last look, and at the last count.
    looked_at: u64,
    counted_at: u64,
    counting: Request<(Option<u32>, u64)>,
    /// When the next look is due, if no tick may come by then.
    pub due: Option<u64>,
}

impl Looks {
    pub fn note_sample(&mut self, capture: &Arc<Capture>, callback: Option<u64>) {
        let before = self.latest.as_ref().and_then(|(_, callback)| *callback);
        self.is_new = before.zip(callback).is_some_and(|(before, now)| before != now);
        self.latest = Some((capture.clone(), callback.or(before)));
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
        let has_scripts = scope.target.facts().is_some_and(|facts| facts.has_scripts);
        let Some((capture, _)) = self.latest.clone().filter(|_| has_scripts && !self.is_new) else {
            return;
        };
        let first_ns =
            if now >= allowance.early_at { threshold_ns / 3 } else { threshold_ns * 2 / 3 };
        let gap_ns = (self.looked_at / GAP_PART).clamp(LEAST_GAP_NS, LONGEST_GAP_NS);
        let of = StretchRef { thread: ThreadSlot(head.holder), began };
        if age_ns >= first_ns.max(self.looked_at + gap_ns) && !self.looking.0.is_open() {
            let weight = (age_ns - self.looked_at).min(3 * gap_ns);
            self.looking = (scope.target.reader.origin(of, capture.clone(), detail), weight);
            self.looked_at = age_ns;
        }
        if !so_far.are_enough() {
            self.due =
                Some((began + first_ns.max(self.looked_at + gap_ns)).max(now + LEAST_GAP_NS / 4));
        }
        // Requests go on arriving, so they are counted again and again.
        let is_count_due = so_far.has_any()
            && age_ns >= (threshold_ns * 3 / 4).max(self.counted_at + self.counted_at / 4);
        if is_count_due
            && detail != RequestDetail::Off
            && now >= allowance.count_at
            && !self.counting.is_open()
        {
            let tid = scope.holder(head);
            self.counting = scope.target.reader.count_requests(of, capture, tid, head.uv_loop);
            self.counted_at = age_ns;
        }
    }

    pub fn take_answers(&mut self, origins: &mut Origins, allowance: &mut Allowance, now: u64) {
        if let Some(Ok(origin)) = self.looking.0.take_answer() {
            origins.add(origin, self.looking.1);
        }
        if let Some(Ok((count, took_ns))) = self.counting.take_answer() {
            origins.waiting = count.or(origins.waiting);
            let from = allowance.count_at.max(now.saturating_sub(COUNTING_CREDIT_NS));
            allowance.count_at = from + took_ns * COUNTING_PART;
        }
    }

    pub fn await_answers(&self) -> bool {
        self.looking.0.is_open() || self.counting.is_open()
    }

    /// The stretch is over, and was no stall.
    pub fn charge(&self, allowance: &mut Allowance, now: u64) {
        if self.looked_at > 0 {
            allowance.early_at =
                allowance.early_at.max(now.saturating_sub(EARLY_CREDIT_NS)) + EARLY_GAP_NS;
        }
    }
}
