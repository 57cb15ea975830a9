//! A loop's heap over time: how fast it grows, and the collector's share.

use std::collections::VecDeque;

use crate::record::{Figures, Heap};

const GROWTH_WINDOW_NS: u64 = 300_000_000_000;
const MOST_KEPT: usize = 64;

#[derive(Default)]
pub struct HeapTrend {
    last: Option<Heap>,
    /// What each major collection left, and when that was first seen.
    collections: VecDeque<(u64, u64)>,
    /// The first of those ran at some time before the trace.
    has_early_one: bool,
    /// The collector's time that no interval has had room for yet.
    unbooked_ns: u64,
}

impl HeapTrend {
    pub fn note(&mut self, now: u64, heap: Heap) {
        let known = self.collections.back().map(|it| it.1);
        if let Some(live) = heap.live_bytes.filter(|&it| Some(it) != known) {
            if self.collections.len() >= MOST_KEPT
                || (self.has_early_one && self.collections.len() == 2)
            {
                // Thinning from the second keeps the window long.
                self.collections.remove(usize::from(!std::mem::take(&mut self.has_early_one)));
            }
            self.has_early_one |= self.last.is_none();
            self.collections.push_back((now, live));
        }
        self.last = Some(Heap { live_bytes: heap.live_bytes.or(known), ..heap });
    }

    /// For the interval that ends now. `gc_ns` is what samples have shown since the last.
    pub fn of_interval(&mut self, now: u64, figures: &Figures, gc_ns: Option<u64>) -> Option<Heap> {
        while self.collections.len() > 2 && self.collections[0].0 + GROWTH_WINDOW_NS < now {
            self.collections.pop_front();
        }
        let ends = self.collections.front().zip(self.collections.back());
        let growth =
            ends.filter(|_| self.collections.len() > 1).map(|(&(then, from), &(at, to))| {
                // Once the next collection is overdue, the time without one counts too.
                let span_ns = (at - then).max((now - then) / 2).max(1);
                ((to as f64 - from as f64) * 1e9 / span_ns as f64) as i64
            });
        let gc_share = gc_ns.map(|ns| {
            let booked_ns = (self.unbooked_ns + ns).min(figures.busy_ns);
            self.unbooked_ns = (self.unbooked_ns + ns - booked_ns).min(figures.duration_ns);
            booked_ns as f64 / figures.duration_ns.max(1) as f64
        });
        Some(Heap { growth_bytes_per_second: growth, gc_share, ..self.last? })
    }
}

/// The heap of a span of `first_ns` and one of `second_ns` that follows it.
pub fn joined(
    (first, first_ns): (Option<Heap>, u64),
    (second, second_ns): (Option<Heap>, u64),
) -> Option<Heap> {
    let gc_ns = |heap: Option<Heap>, ns: u64| Some(heap?.gc_share? * ns as f64);
    let gc_ns =
        gc_ns(first, first_ns).into_iter().chain(gc_ns(second, second_ns)).reduce(|a, b| a + b);
    let gc_share = gc_ns.map(|ns| ns / (first_ns as f64 + second_ns as f64).max(1.0));
    Some(Heap { gc_share, ..second.or(first)? })
}
