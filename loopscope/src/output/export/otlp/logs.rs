//! The bounded queue of log records, and the thread that exports them in batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::Stop;
use super::client::{Client, Delivery};
use super::counters::{Counters, Loss};
use super::proto::{Group, Request};
use super::resource::Resources;
use super::settings::Batching;
use crate::output::export::metrics::model::Source;

const QUEUE_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// How long a batch is retried. Without a limit, one that always times out would block the rest.
const RETRY_FOR: Duration = Duration::from_secs(300);

pub struct Entry {
    pub source: Arc<Source>,
    /// An encoded `LogRecord`.
    pub record: Vec<u8>,
}

/// What is queued or being sent.
#[derive(Default)]
pub struct Backlog {
    pub records: AtomicUsize,
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

pub struct Queue {
    sender: Sender<Entry>,
    pub backlog: Arc<Backlog>,
    size: usize,
    counters: Counters,
}

impl Queue {
    pub fn push(&self, entry: Entry) {
        let Backlog { records, bytes, has_overflowed } = &*self.backlog;
        let length = entry.record.len();
        if records.load(Relaxed) >= self.size || bytes.load(Relaxed) + length > QUEUE_BYTES {
            has_overflowed.store(true, Relaxed);
            return self.counters.dropped(Loss::QueueFull, 1);
        }
        records.fetch_add(1, Relaxed);
        bytes.fetch_add(length, Relaxed);
        // If the exporter is gone, the entry stays in the backlog.
        let _ = self.sender.send(entry);
    }
}

pub struct Exporter {
    receiver: Receiver<Entry>,
    backlog: Arc<Backlog>,
    client: Client,
    resources: Resources,
    batching: Batching,
}

pub fn open(client: Client, resources: Resources, batching: Batching) -> (Queue, Exporter) {
    let (sender, receiver) = channel();
    let (backlog, counters) = (Arc::<Backlog>::default(), client.counters.clone());
    let queue = Queue { sender, backlog: backlog.clone(), size: batching.queue_size, counters };
    (queue, Exporter { receiver, backlog, client, resources, batching })
}

impl Exporter {
    pub fn run(mut self, stop: &Stop) {
        while let Ok(first) = self.receiver.recv() {
            stop.comes_before(self.client.ready_at());
            let (request, records, bytes) = self.gather(first);
            let (count, deadline) = (records as u64, Instant::now() + RETRY_FOR);
            let (loss, lost) = match self.client.deliver(&request, deadline, stop) {
                Delivery::Taken { rejected } => (Loss::Refused, rejected.min(count)),
                Delivery::Refused => (Loss::Refused, count),
                Delivery::Unavailable => (Loss::Expired, count),
                Delivery::Stopped => return,
            };
            self.client.counters.dropped(loss, lost);
            self.backlog.records.fetch_sub(records, Relaxed);
            self.backlog.bytes.fetch_sub(bytes, Relaxed);
            if self.backlog.has_overflowed.swap(false, Relaxed) {
                self.client.warn("some did not fit in the queue; raise OTEL_BLRP_MAX_QUEUE_SIZE");
            }
        }
    }

    /// Waits until a batch is full or due. Gives it with the count and the size of its records.
    fn gather(&self, first: Entry) -> (Request, usize, usize) {
        let due = Instant::now() + self.batching.delay;
        let more =
            || self.receiver.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
        let (mut by_source, mut records, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0, 0);
        for Entry { source, record } in [first].into_iter().chain(std::iter::from_fn(more)) {
            (records, bytes) = (records + 1, bytes + record.len());
            by_source.entry(source).or_default().push(record);
            if records >= self.batching.batch_size || bytes >= BATCH_BYTES {
                break;
            }
        }
        let group = |(source, all): (Arc<_>, _)| Group::new(self.resources.of(Some(&source)), all);
        (Request { groups: by_source.into_iter().map(group).collect() }, records, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_bounded_in_records_and_in_bytes() {
        for (length, kept) in [(1, 5), (QUEUE_BYTES / 2, 2)] {
            let (sender, receiver) = channel();
            let queue =
                Queue { sender, backlog: Arc::default(), size: 5, counters: Counters::new([]) };
            (0..9).for_each(|_| {
                queue.push(Entry { source: Arc::default(), record: vec![0; length] })
            });
            assert_eq!(receiver.try_iter().count(), kept);
        }
    }
}
