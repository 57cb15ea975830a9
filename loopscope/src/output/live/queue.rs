//! The bounded queue in front of each output. Pushing never waits for the output.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::record::{Body, Bucket, PhaseSpan, Record};

/// Iterations are refused once a queue holds this many bytes: over 50,000 of them.
const ITERATION_LIMIT: usize = 20 << 20;
/// The room above that is kept for the Records that matter more.
const LIMIT: usize = 26 << 20;

/// A Record that all outputs share, and about how much memory it holds.
#[derive(Clone)]
pub struct SizedRecord {
    record: Arc<Record>,
    bytes: usize,
}

impl SizedRecord {
    pub fn new(record: impl Into<Arc<Record>>) -> Self {
        let record: Arc<Record> = record.into();
        let heap = match &record.body {
            Body::Iteration(it) => {
                it.phases.as_ref().map_or(0, |spans| spans.capacity() * size_of::<PhaseSpan>())
            }
            Body::Interval(it) => 1024 + it.figures.stretches.len() * 2 * size_of::<Bucket>(),
            // These are rare, and the length of their JSON follows whatever fields they have.
            _ => serde_json::to_vec(&*record).map_or(0, |json| 2 * json.len()),
        };
        Self { bytes: size_of::<Self>() + size_of::<Record>() + heap, record }
    }
}

/// Why no more Records will come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The trace was stopped, and its last Records are in the queue.
    Stopped,
    /// The same, because the target ended.
    TargetEnded,
    /// The trace failed, and has no summary.
    Aborted,
}

pub enum Next {
    Record(Arc<Record>),
    Empty,
    End(Ending),
}

#[derive(Default)]
pub struct Queue {
    contents: Mutex<Contents>,
    filled: Condvar,
}

#[derive(Default)]
struct Contents {
    records: VecDeque<SizedRecord>,
    bytes: usize,
    ending: Option<Ending>,
    abandoned: bool,
}

impl Queue {
    /// Returns false if the Record was dropped for lack of room.
    pub fn push(&self, sized: &SizedRecord) -> bool {
        let limit = match sized.record.body {
            Body::Iteration(_) => ITERATION_LIMIT,
            _ => LIMIT,
        };
        let mut contents = self.lock();
        if contents.abandoned {
            return true;
        }
        if contents.bytes + sized.bytes > limit {
            return false;
        }
        contents.bytes += sized.bytes;
        contents.records.push_back(sized.clone());
        if contents.records.len() == 1 {
            self.filled.notify_one();
        }
        true
    }

    /// Adds the last Records, whatever the limit.
    pub fn close(&self, last: &[SizedRecord], ending: Ending) {
        let mut contents = self.lock();
        contents.bytes += last.iter().map(|sized| sized.bytes).sum::<usize>();
        contents.records.extend(last.iter().cloned());
        contents.ending = Some(ending);
        self.filled.notify_one();
    }

    /// The output has stopped reading: what is pushed from now on is unwanted, and not lost.
    pub fn abandon(&self) {
        *self.lock() = Contents { abandoned: true, ..Contents::default() };
    }

    pub fn pop(&self, timeout: Duration) -> Next {
        let is_idle = |it: &mut Contents| it.records.is_empty() && it.ending.is_none();
        let mut contents = self.lock();
        if !timeout.is_zero() {
            let waited = self.filled.wait_timeout_while(contents, timeout, is_idle);
            contents = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        match contents.records.pop_front() {
            Some(sized) => {
                contents.bytes -= sized.bytes;
                Next::Record(sized.record)
            }
            None => contents.ending.map_or(Next::Empty, Next::End),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples;

    fn fill(queue: &Queue, record: Record) -> usize {
        let sized = SizedRecord::new(record);
        (0..1_000_000).take_while(|_| queue.push(&sized)).count()
    }

    #[test]
    fn iterations_are_dropped_first_and_the_last_records_never() {
        let queue = Queue::default();
        let iterations = fill(&queue, samples::iteration());
        assert!((50_000..200_000).contains(&iterations), "{iterations}");
        let stalls = fill(&queue, samples::stall(1, 200, false));
        assert!((1_000..100_000).contains(&stalls), "{stalls}");

        queue.close(&[SizedRecord::new(samples::summary(0))], Ending::Stopped);
        let mut popped = Vec::new();
        while let Next::Record(record) = queue.pop(Duration::ZERO) {
            popped.push(record);
        }
        assert_eq!(popped.len(), iterations + stalls + 1);
        assert_eq!(**popped.last().unwrap(), samples::summary(0));
    }

    #[test]
    fn large_records_are_bounded_by_their_bytes() {
        let accepted = fill(&Queue::default(), samples::process(&"x".repeat(1 << 20)));
        assert!((1..=26).contains(&accepted), "{accepted}");
    }
}
