//! The latest Records, up to a fixed size, from which the state at any instant among them is
//! rebuilt. Older ones remain only in the state that the rest start from.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::output::tui::state::State;
use crate::output::tui::state::trend::ITERATIONS_KEPT;
use crate::record::{Body, Bucket, Header, Interval, LoopId, PhaseSpan, Record};

const MOST_BYTES: usize = 8 << 20;
/// Profiles are large, so the oldest of them go first once they take this much of it.
const MOST_PROFILE_BYTES: usize = MOST_BYTES / 2;
/// About what a small `BTreeMap` takes.
const MAP_BYTES: usize = 128;

struct Entry {
    /// When it became known. This never falls from one entry to the next.
    at_ns: u64,
    bytes: usize,
    /// `None` for a profile that has gone.
    record: Option<Arc<Record>>,
}

/// A state, and the number of the next entry to apply to it.
#[derive(Clone, Default)]
pub struct Cursor {
    pub state: State,
    next: usize,
}

#[derive(Default)]
pub struct History {
    /// Before the first entry.
    base: Cursor,
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The numbers of the entries that are profiles, with their sizes.
    profiles: VecDeque<(usize, usize)>,
    header: Option<Arc<Record>>,
    /// A flood of iterations would push all else out, so each interval keeps only its last ones.
    iterations: BTreeMap<LoopId, VecDeque<Arc<Record>>>,
    pub latest: State,
    /// The instants that can be rebuilt.
    pub from_ns: u64,
    pub until_ns: u64,
}

impl History {
    pub fn push(&mut self, record: Arc<Record>) {
        self.latest.apply(&record);
        let duration_ns = match &record.body {
            Body::Iteration(iteration) => {
                let held = self.iterations.entry(iteration.of.id).or_default();
                if held.len() == ITERATIONS_KEPT {
                    held.pop_front();
                }
                return held.push_back(record);
            }
            Body::Interval(interval) => interval.figures.duration_ns,
            Body::Stall(stall) => stall.duration_ns,
            _ => 0,
        };
        self.until_ns = self.until_ns.max(record.offset_ns.saturating_add(duration_ns));
        let held = match &record.body {
            Body::Header(_) => self.header.replace(record.clone()).and(None),
            Body::Interval(interval) => self.iterations.remove(&interval.of.id),
            Body::Summary(summary) => self.iterations.remove(&summary.of.id),
            _ => None,
        };
        held.into_iter().flatten().chain([record]).for_each(|record| self.keep(record));
    }

    fn keep(&mut self, record: Arc<Record>) {
        let bytes = memory_bytes(&record);
        self.bytes += bytes;
        if matches!(record.body, Body::Profile(_)) {
            self.profiles.push_back((self.base.next + self.entries.len(), bytes));
            self.drop_old_profiles();
        }
        self.entries.push_back(Entry { at_ns: self.until_ns, bytes, record: Some(record) });
        while self.bytes > MOST_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            oldest.record.inspect(|record| self.base.state.apply(record));
            self.base.next += 1;
            (self.bytes, self.from_ns) = (self.bytes - oldest.bytes, oldest.at_ns);
        }
    }

    fn drop_old_profiles(&mut self) {
        let mut bytes: usize = self.profiles.iter().map(|(_, bytes)| bytes).sum();
        while bytes > MOST_PROFILE_BYTES
            && let Some((number, size)) = self.profiles.pop_front()
        {
            bytes -= size;
            if let Some(entry) =
                number.checked_sub(self.base.next).and_then(|at| self.entries.get_mut(at))
            {
                (self.bytes, entry.record) =
                    (self.bytes - (entry.bytes - size_of::<Entry>()), None);
                entry.bytes = size_of::<Entry>();
            }
        }
    }

    pub fn start(&self) -> Cursor {
        self.base.clone()
    }

    pub fn end(&self) -> Cursor {
        Cursor { state: self.latest.clone(), next: self.base.next + self.entries.len() }
    }

    /// Moves a cursor forward. It stays as it is if that instant has been forgotten.
    pub fn advance(&self, cursor: &mut Cursor, to_ns: u64) {
        if to_ns < self.from_ns {
            return;
        }
        if cursor.next < self.base.next {
            *cursor = self.start();
        }
        let ahead = self.entries.iter().skip(cursor.next - self.base.next);
        for entry in ahead.take_while(|entry| entry.at_ns <= to_ns) {
            entry.record.as_ref().inspect(|record| cursor.state.apply(record));
            cursor.next += 1;
        }
    }

    /// All that is held, as a recording that stands on its own.
    pub fn recording(&self) -> impl Iterator<Item = Arc<Record>> {
        let opening = self.header.iter().flat_map(|first| {
            let header = match &first.body {
                Body::Header(it) => Some(Body::Header(Header { iterations: false, ..it.clone() })),
                _ => None,
            };
            let bodies = header.into_iter().chain(self.base.state.context_records());
            bodies.map(|body| Arc::new(Record { body, time: first.time, offset_ns: 0 }))
        });
        let held = self.entries.iter().filter_map(|entry| entry.record.clone());
        opening.chain(held.filter(|record| !matches!(record.body, Body::Header(_))))
    }
}

/// About how much memory an entry takes.
fn memory_bytes(record: &Record) -> usize {
    let heap = match &record.body {
        Body::Iteration(it) => it.phases.as_ref().map_or(0, Vec::capacity) * size_of::<PhaseSpan>(),
        Body::Interval(it) => {
            let sampled = it.figures.sampled.keys().map(|field| field.len() + MAP_BYTES);
            let stretches = it.figures.stretches.capacity() * size_of::<Bucket>();
            size_of::<Interval>() + stretches + sampled.sum::<usize>()
        }
        _ => serde_json::to_vec(record).map_or(0, |json| 3 * json.len()),
    };
    size_of::<Entry>() + size_of::<Record>() + heap
}
