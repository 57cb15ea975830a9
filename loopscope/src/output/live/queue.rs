//! The bounded queue in front of each output. Pushing never waits for the output.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::record::{Body, Bucket, PhaseSpan, Record};

/// Iterations are refused once a queue holds this many bytes: over 50,000 of them.
const ITERATION_LIMIT: usize = 20 << 20;
/// The room above that is kept for the Records that matter more.
const LIMIT: usize = 26 << 20;

/// A Record that all outputs share, and about how much memory it holds.
#[derive(Clone)]
pub struct Parcel {
    record: Arc<Record>,
    bytes: usize,
}

impl Parcel {
    pub fn new(record: impl Into<Arc<Record>>) -> Self {
        let record: Arc<Record> = record.into();
        let heap = match &record.body {
            Body::Iteration(it) => {
                it.phases.as_ref().map_or(0, |spans| spans.capacity() * size_of::<PhaseSpan>())
            }
            Body::Interval(it) => 1024 + it.figures.stretches.len() * 2 * size_of::<Bucket>(),
            // These are rare, and the length of their JSON follows whatever fields they have.
            _ => {
                let mut length = Length(0);
                serde_json::to_writer(&mut length, &*record).map_or(0, |()| 2 * length.0)
            }
        };
        Self { bytes: size_of::<Self>() + size_of::<Record>() + heap, record }
    }
}

struct Length(usize);

impl io::Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
    parcels: VecDeque<Parcel>,
    bytes: usize,
    ending: Option<Ending>,
    abandoned: bool,
}

impl Queue {
    /// Returns false if the Record was dropped for lack of room.
    pub fn push(&self, parcel: &Parcel) -> bool {
        let limit = match parcel.record.body {
            Body::Iteration(_) => ITERATION_LIMIT,
            _ => LIMIT,
        };
        let mut contents = self.lock();
        if contents.abandoned {
            return true;
        }
        if contents.bytes + parcel.bytes > limit {
            return false;
        }
        contents.bytes += parcel.bytes;
        contents.parcels.push_back(parcel.clone());
        if contents.parcels.len() == 1 {
            self.filled.notify_one();
        }
        true
    }

    /// Adds the last Records, whatever the limit.
    pub fn close(&self, last: &[Parcel], ending: Ending) {
        let mut contents = self.lock();
        contents.bytes += last.iter().map(|parcel| parcel.bytes).sum::<usize>();
        contents.parcels.extend(last.iter().cloned());
        contents.ending = Some(ending);
        self.filled.notify_one();
    }

    /// The output has stopped reading: what is pushed from now on is unwanted, and not lost.
    pub fn abandon(&self) {
        *self.lock() = Contents { abandoned: true, ..Contents::default() };
    }

    pub fn pop(&self, patience: Duration) -> Next {
        let is_idle = |it: &mut Contents| it.parcels.is_empty() && it.ending.is_none();
        let mut contents = self.lock();
        if !patience.is_zero() {
            let waited = self.filled.wait_timeout_while(contents, patience, is_idle);
            contents = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        match contents.parcels.pop_front() {
            Some(parcel) => {
                contents.bytes -= parcel.bytes;
                Next::Record(parcel.record)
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
        let parcel = Parcel::new(record);
        (0..1_000_000).take_while(|_| queue.push(&parcel)).count()
    }

    #[test]
    fn iterations_are_dropped_first_and_the_last_records_never() {
        let queue = Queue::default();
        let iterations = fill(&queue, samples::iteration());
        assert!((50_000..200_000).contains(&iterations), "{iterations}");
        let stalls = fill(&queue, samples::stall(1, 200, false));
        assert!((1_000..100_000).contains(&stalls), "{stalls}");

        queue.close(&[Parcel::new(samples::summary(0))], Ending::Stopped);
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
