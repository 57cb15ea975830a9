//! The rows of one process: its loops, and its groups of threads that have none.

mod failing;
mod group;
mod heap;
mod lookups;
mod owner;
mod profile;
mod row;
mod sync_io;
mod traced;
mod waste;

use std::collections::BTreeMap;

use loopscope_common::call::WaitKind;

pub use self::group::GroupKey;
use self::group::Groups;
pub use self::owner::Owner;
pub use self::row::Row;
use self::traced::TracedLoop;
pub use self::waste::WasteSampler;
use super::processes::Target;
use super::schedule::Needs;
use super::tracer::Context;
use crate::probe::{LoopSlot, Message};
use crate::record::Tid;

#[derive(Default)]
pub struct Rows {
    loops: BTreeMap<LoopSlot, Box<TracedLoop>>,
    pub groups: Groups,
    /// Those that have ended, until their summaries are written.
    ended: Vec<Row>,
}

impl Rows {
    pub fn add_loop(&mut self, slot: LoopSlot, tid: Tid) {
        self.loops.insert(slot, TracedLoop::new(slot, tid).into());
    }

    pub fn loops(&self) -> impl ExactSizeIterator<Item = &TracedLoop> {
        self.loops.values().map(|traced| &**traced)
    }

    /// The row that a thread counts in: its group's, or that of its loop if that is shown.
    pub fn of(&mut self, group: Option<&GroupKey>, serves: Option<LoopSlot>) -> Option<&mut Row> {
        match group {
            Some(key) => self.groups.row(key),
            None => self.loops.get_mut(&serves?)?.shown_row(),
        }
    }

    pub fn shows_a_loop(&self) -> bool {
        self.loops().any(TracedLoop::is_shown)
    }

    /// Whether a row has Records to come though nothing happens.
    pub fn is_ending(&self) -> bool {
        !self.ended.is_empty() || self.loops().any(TracedLoop::is_orphan)
    }

    pub fn has_waited(&self) -> bool {
        self.loops().any(TracedLoop::has_waited)
    }

    /// Returns whether a loop has waited for the first time.
    pub fn note_first_waits(&mut self, cx: &mut Context) -> bool {
        self.loops.values_mut().fold(false, |any, it| it.note_first_wait(cx) | any)
    }

    /// Gives it back if there is no such loop, or no room.
    pub fn deliver(
        &mut self,
        cx: &mut Context,
        slot: LoopSlot,
        message: Message,
    ) -> Option<Message> {
        match self.loops.get_mut(&slot) {
            Some(traced) => traced.deliver(cx, message),
            None => Some(message),
        }
    }

    /// Returns whether the process's uprobes should be looked at now, as for a new loop.
    pub fn step(&mut self, cx: &mut Context, target: &mut Target, is_last: bool) -> bool {
        self.loops.values_mut().fold(false, |any, it| it.step(cx, target, is_last) | any)
    }

    /// Has the next tick look at each loop, even one at rest.
    pub fn wake(&mut self) {
        self.loops.values_mut().for_each(|it| it.wake());
    }

    pub fn needs(&self, must_read_at_once: bool) -> Needs {
        self.loops().map(|it| it.needs(must_read_at_once)).fold(Needs::default(), Needs::and)
    }

    /// Returns whether a loop can go on that had to wait.
    pub fn take_answers(&mut self, cx: &mut Context, target: &mut Target) -> bool {
        self.groups.rows().for_each(|row| row.waste.take_answers());
        self.loops.values_mut().fold(false, |any, it| it.take_answers(cx, target) | any)
    }

    pub fn awaits_owner(&self) -> bool {
        self.loops().any(TracedLoop::awaits_owner)
    }

    pub fn awaits_answers(&self) -> bool {
        self.loops().any(TracedLoop::awaits_answers)
    }

    /// The waits of the shown loops that libuv does not run, and whether libuv's count of passes has
    /// been found for every loop.
    pub fn waits(&self, cx: &mut Context, target: &Target) -> (Vec<WaitKind>, bool) {
        let shown: Vec<_> =
            self.loops().filter(|it| it.is_shown()).map(|it| it.wait(cx, target)).collect();
        (shown.iter().filter_map(|it| it.0).collect(), shown.iter().all(|it| it.1))
    }

    pub fn note_coverage(&mut self, cx: &mut Context, target: &Target) {
        self.loops.values_mut().for_each(|it| it.note_coverage(cx, target));
    }

    pub fn read_heaps_if_due(&mut self, cx: &mut Context, target: &Target) {
        self.loops.values_mut().for_each(|it| it.read_heap_if_due(cx, target));
    }

    /// How many passes the loops have made.
    pub fn passes(&self, cx: &mut Context) -> u64 {
        self.loops.keys().map(|&slot| cx.backend.loops().head(slot).totals.iterations).sum()
    }

    /// How many passes the loops have made since the last call.
    pub fn take_passes(&mut self, cx: &mut Context) -> u64 {
        self.loops.values_mut().map(|it| it.take_passes(cx)).sum()
    }

    pub fn write_intervals(&mut self, cx: &mut Context, target: &mut Target) {
        let is_last = cx.journal.is_ending();
        self.loops.values_mut().for_each(|it| it.write_interval(cx, target, is_last));
        self.groups.write_intervals(cx, target, cx.now());
    }

    /// Writes the last interval of each loop that no thread serves, and with `exited_at` of each group.
    pub fn remove_ended(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        is_served: impl Fn(LoopSlot) -> bool,
        exited_at: Option<u64>,
    ) {
        for (_, traced) in self.loops.extract_if(.., |&slot, it| it.has_ended(is_served(slot))) {
            self.ended.push(traced.finish(cx, target));
        }
        if let Some(at) = exited_at {
            self.groups.write_intervals(cx, target, at);
            self.ended.extend(std::mem::take(&mut self.groups).into_rows());
        }
    }

    /// Of the rows that have ended, or of `all`.
    pub fn write_summaries(&mut self, cx: &mut Context, target: &mut Target, all: bool) {
        self.ended.drain(..).for_each(|row| row.write_summary(cx, target));
        if all {
            let loops = self.loops.values_mut().filter_map(|it| it.shown_row());
            loops.chain(self.groups.rows()).for_each(|row| row.write_summary(cx, target));
        }
    }
}
