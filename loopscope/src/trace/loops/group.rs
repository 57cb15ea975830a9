//! Threads that do I/O without a wait to loop on, folded into one row if they are alike.
//!
//! They have no stretches, and so no lag and no stalls. Their busy time is their mean CPU time.

use std::collections::BTreeMap;

use bytemuck::Zeroable;

use super::row::Row;
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Reading;
use crate::record::{self, LoopRef, LoopState, Model, Tid};
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

/// Beyond this many, a process's threads are folded whatever their names.
const MOST_NAMES: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub model: Model,
    name: String,
}

/// Those of one process.
#[derive(Default)]
pub struct Groups(BTreeMap<GroupKey, Box<Group>>);

#[derive(Default)]
struct Group {
    row: Row,
    /// Its first `loop` Record, until that is written.
    first: Option<record::Loop>,
    threads: u32,
    /// The most threads that it has had in this interval.
    peak: u32,
    /// Up to `read_at`: its CPU time, and the time for which a mean thread was busy and was not.
    cpu_ns: u64,
    busy_ns: u64,
    wait_ns: u64,
    read_at: u64,
}

impl Groups {
    /// Adds a thread to the group for its name and model, which is new as of `began` if there is none.
    pub fn join(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        tid: Tid,
        model: Model,
        began: u64,
    ) -> GroupKey {
        // It may have exited, as the thread of a short connection does.
        let alike = || self.0.keys().find(|key| key.model == model).cloned();
        let key = target
            .thread_name(tid)
            .map(|name| GroupKey { model, name: folded(&name) })
            .or_else(alike);
        let key = key.filter(|key| self.0.len() < MOST_NAMES || self.0.contains_key(key));
        let key = key.unwrap_or(GroupKey { model, name: "*".into() });
        let group = self.0.entry(key.clone()).or_insert_with(|| {
            target.announce(cx, began);
            let first = record::Loop {
                of: LoopRef { id: cx.journal.next_loop(), pid: target.pid, tid },
                name: key.name.clone(),
                state: LoopState::Running,
                model,
                ..record::Loop::default()
            };
            Group { first: Some(first), read_at: began, ..Group::default() }.into()
        });
        group.threads += 1;
        group.peak = group.peak.max(group.threads);
        key
    }

    pub fn leave(&mut self, key: Option<GroupKey>) {
        if let Some(group) = key.and_then(|key| self.0.get_mut(&key)) {
            group.threads -= 1;
        }
    }

    pub fn row(&mut self, key: &GroupKey) -> Option<&mut Row> {
        self.0.get_mut(key).map(|group| &mut group.row)
    }

    pub fn rows(&mut self) -> impl Iterator<Item = &mut Row> {
        self.0.values_mut().map(|group| &mut group.row)
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.0.into_values().map(|group| group.row)
    }

    /// Writes the first `loop` Record of each new group, once a survey has counted its threads.
    pub fn introduce(&mut self, cx: &mut Context) {
        for group in self.0.values_mut() {
            let Group { row, first, peak, read_at, .. } = &mut **group;
            if let Some(first) = first.take() {
                row.show(cx, record::Loop { threads: Some(*peak), ..first }, *read_at, *read_at);
            }
        }
    }

    pub fn write_intervals(&mut self, cx: &mut Context, target: &mut Target, now: u64) {
        self.0
            .values_mut()
            .for_each(|group| group.write_interval(cx, target, now.max(group.read_at)));
    }
}

impl Group {
    fn write_interval(&mut self, cx: &mut Context, target: &mut Target, now: u64) {
        let peak = std::mem::replace(&mut self.peak, self.threads);
        let duration_ns = now - std::mem::replace(&mut self.read_at, now);
        if let Some(shown) = self.row.shown().cloned() {
            let state = if peak == 0 { LoopState::Ended } else { LoopState::Running };
            let threads = if peak == 0 { shown.threads } else { Some(peak) };
            self.row.show(cx, record::Loop { threads, state, ..shown }, now, now);
        }
        let used_ns = self.row.cpu_ns() - std::mem::replace(&mut self.cpu_ns, self.row.cpu_ns());
        if let Some(busy_ns) = used_ns.checked_div(peak.into()).map(|ns| ns.min(duration_ns)) {
            (self.busy_ns, self.wait_ns) =
                (self.busy_ns + busy_ns, self.wait_ns + duration_ns - busy_ns);
        }
        let mut reading = Reading::zeroed();
        (reading.totals.phase_ns[0], reading.totals.wait_ns) = (self.busy_ns, self.wait_ns);
        self.row.write_interval(cx, target, reading, now, &Gaps::default(), false);
    }
}

/// The name that the threads of a pool share: `exec-7` and `exec-12` are both `exec-*`.
fn folded(name: &str) -> String {
    let mut folded: Vec<_> =
        name.chars().map(|it| if it.is_ascii_digit() { '*' } else { it }).collect();
    folded.dedup_by(|next, last| *next == '*' && *last == '*');
    folded.into_iter().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbered_threads_share_a_name() {
        assert_eq!(super::folded("pool-1-thread-20"), "pool-*-thread-*");
    }
}
