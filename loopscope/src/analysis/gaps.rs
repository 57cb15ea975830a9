//! When some probes were not attached.

use std::collections::VecDeque;
use std::ops::Range;

/// More than an interval or a stall is likely to span.
const MOST_GAPS: usize = 256;

#[derive(Default)]
pub struct Gaps(VecDeque<Range<u64>>);

impl Gaps {
    pub fn set(&mut self, is_covered: bool, now: u64) {
        match self.0.back_mut().filter(|gap| gap.end == u64::MAX) {
            Some(open) if is_covered => open.end = now,
            None if !is_covered => self.0.push_back(now..u64::MAX),
            _ => {}
        }
        // The oldest two become one, which can only understate the coverage.
        if self.0.len() > MOST_GAPS
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0].start = oldest.start;
        }
    }

    pub fn is_open(&self) -> bool {
        self.0.back().is_some_and(|gap| gap.end == u64::MAX)
    }

    /// How much of a span was not covered.
    pub fn within(&self, span: Range<u64>) -> u64 {
        let recent = self.0.iter().rev().take_while(|gap| gap.end > span.start);
        recent.map(|gap| gap.end.min(span.end).saturating_sub(gap.start.max(span.start))).sum()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn closed_and_open_gaps_count_where_they_overlap() {
        let mut gaps = super::Gaps::default();
        for (is_covered, now) in [(true, 0), (false, 10), (false, 15), (true, 20), (false, 40)] {
            gaps.set(is_covered, now);
        }
        assert_eq!([0..10, 15..50, 20..40].map(|span| gaps.within(span)), [0, 15, 0]);
    }
}
