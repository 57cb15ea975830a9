//! Threads that do I/O without a wait to loop on, folded into one row if they are alike.
//!
//! They have no stretches, and so no lag and no stalls. Their busy time is their mean CPU time.

use bytemuck::Zeroable;

use super::journal::Journal;
use super::levels::Levels;
use super::row::Row;
use super::target::Target;
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Reading;
use crate::probe::Lost;
use crate::record::{self, LoopRef, LoopState, Model, Pid, Tid};

/// Beyond this many, a process's threads are folded whatever their names.
pub const MOST_NAMES: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub pid: Pid,
    pub model: Model,
    pub name: String,
}

/// The name that the threads of a pool share: `exec-7` and `exec-12` are both `exec-*`.
pub fn folded(name: &str) -> String {
    let mut folded: Vec<_> =
        name.chars().map(|it| if it.is_ascii_digit() { '*' } else { it }).collect();
    folded.dedup_by(|next, last| *next == '*' && *last == '*');
    folded.into_iter().collect()
}

pub struct Group {
    pub row: Row,
    /// Its first `loop` Record, until that is written.
    first: Option<record::Loop>,
    pub threads: u32,
    /// The most threads that it has had in this interval.
    peak: u32,
    reading: Reading,
    read_at: u64,
}

impl Group {
    pub fn new(
        key: &GroupKey,
        tid: Tid,
        began: u64,
        target: &mut Target,
        journal: &mut Journal,
    ) -> Self {
        let first = record::Loop {
            of: LoopRef { id: journal.next_loop(), pid: key.pid, tid },
            name: key.name.clone(),
            state: LoopState::Running,
            model: key.model,
            ..record::Loop::default()
        };
        target.announce(journal, began);
        Self {
            row: Row::default(),
            first: Some(first),
            threads: 0,
            peak: 0,
            reading: Reading::zeroed(),
            read_at: began,
        }
    }

    /// Writes the first `loop` Record, once a survey has counted the threads.
    pub fn introduce(&mut self, journal: &mut Journal) {
        if let Some(first) = self.first.take() {
            let first = record::Loop { threads: Some(self.peak), ..first };
            self.row.show(first, self.read_at, self.read_at, journal);
        }
    }

    pub fn join(&mut self) {
        self.threads += 1;
        self.peak = self.peak.max(self.threads);
    }

    pub fn write_interval(
        &mut self,
        now: u64,
        lost: Lost,
        levels: &Levels,
        target: Option<&mut Target>,
        journal: &mut Journal,
    ) {
        let peak = std::mem::replace(&mut self.peak, self.threads);
        let now = now.max(self.read_at);
        let duration_ns = now - std::mem::replace(&mut self.read_at, now);
        if let Some(shown) = self.row.shown.clone() {
            let state = if peak == 0 { LoopState::Ended } else { LoopState::Running };
            let threads = if peak == 0 { shown.threads } else { Some(peak) };
            self.row.show(record::Loop { threads, state, ..shown }, now, now, journal);
        }
        if let Some(mean_ns) =
            self.row.counts.since(self.reading.counts).cpu_ns.checked_div(peak.into())
        {
            let (totals, busy_ns) = (&mut self.reading.totals, mean_ns.min(duration_ns));
            totals.phase_ns[0] += busy_ns;
            totals.wait_ns += duration_ns - busy_ns;
        }
        (self.reading.counts, self.reading.lost) = (self.row.counts, lost.all);
        self.reading.lost_samples = lost.samples;
        self.row.write_interval(
            self.reading,
            now,
            |span| levels.coverage(span, &Gaps::default()),
            target,
            journal,
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbered_threads_share_a_name() {
        assert_eq!(super::folded("pool-1-thread-20"), "pool-*-thread-*");
    }
}
