//! Has one loop's heap read while the loop runs, for its intervals.

use crate::analysis::idle::heap::{HeapTrend, joined};
use crate::reader::Request;
use crate::record::{Figures, Heap, Limit};
use crate::stack::survey::HeapReading;
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

/// The least time between two readings: of a few processes, and of a whole host's.
const GAPS_NS: [u64; 2] = [200_000_000, 900_000_000];
/// Among many processes, a loop's heap is read once it has run for this long, or else this seldom.
const LEAST_CPU_NS: u64 = 20_000_000;
const LONGEST_GAP_NS: u64 = 60_000_000_000;
/// A loop that is starting has no heap to find yet.
const TRIES: u32 = 4;

#[derive(Default)]
pub struct HeapWatch {
    request: Request<Result<HeapReading, Limit>>,
    /// When it was last asked for, and the loop's CPU time then.
    asked: Option<(u64, u64)>,
    /// `None` once there has been a reading.
    failures: Option<u32>,
    knows_collector: bool,
    trend: HeapTrend,
    /// Over all intervals, and their length.
    whole: (Option<Heap>, u64),
}

impl HeapWatch {
    pub fn ask_if_due(&mut self, cx: &Context, target: &Target, uv_loop: u64, cpu_ns: u64) {
        let (now, is_one_of_many) = (cx.now(), cx.settings.policy.is_open_ended);
        let is_due = self.asked.is_none_or(|(at, cpu_before_ns)| {
            let least_ns =
                if is_one_of_many && now < at + LONGEST_GAP_NS { LEAST_CPU_NS } else { 0 };
            let has_run = cpu_ns > cpu_before_ns + least_ns || self.failures.is_some();
            has_run && now >= at + GAPS_NS[usize::from(is_one_of_many)]
        });
        if is_due && !self.request.is_open() && self.failures < Some(TRIES) {
            if self.asked.replace((now, cpu_ns)).is_none() {
                self.failures = Some(0);
            }
            self.request = target.reader.heap(uv_loop);
        }
    }

    pub fn take_answer(&mut self, cx: &mut Context, target: &mut Target) {
        match (self.request.take_answer(), &mut self.failures) {
            (Some(Ok(Ok(HeapReading { heap, knows_collector }))), _) => {
                (self.failures, self.knows_collector) = (None, knows_collector);
                self.trend.note(cx.now(), heap);
            }
            (Some(Ok(Err(limit))), Some(failures)) => {
                *failures += 1;
                if *failures == TRIES {
                    target.state_limit(cx, limit.kind, &limit.text, cx.now());
                }
            }
            _ => {}
        }
    }

    /// `gc_ns` is what the profile's samples have shown since the last interval.
    pub fn of_interval(&mut self, cx: &Context, figures: &Figures, gc_ns: u64) -> Option<Heap> {
        let is_sampled = self.knows_collector && cx.settings.profile_hz.is_some();
        let heap = self.trend.of_interval(cx.now(), figures, is_sampled.then_some(gc_ns))?;
        let whole = joined(self.whole, (Some(heap), figures.duration_ns));
        self.whole = (whole, self.whole.1 + figures.duration_ns);
        Some(heap)
    }

    pub fn whole(&self) -> Option<Heap> {
        self.whole.0
    }
}
