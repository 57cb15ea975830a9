//! Reading a process takes its locks, which slows a storm of short ones by more than any probe does. So
//! while they come too fast for the budget, each is left alone until it has lived for a moment. One that
//! has ended by then without ever waiting was no loop, and is never read.

use std::collections::BTreeMap;

use loopscope_common::own_wait::Certainty;

use crate::probe::{LoopSlot, ThreadSlot};
use crate::record::Pid;
use crate::trace::tracer::Context;

const MOMENT_NS: u64 = 20_000_000;
/// Reading them may take this share of the budget, and run ahead of that by so many processes.
const READING_SHARE: f64 = 0.2;
const CREDIT: f64 = 32.0;

#[derive(Default)]
pub struct Newcomers {
    waiting: BTreeMap<Pid, Newcomer>,
    /// The processes that reading would be ahead by, if all were read; and when that was.
    ahead: (f64, u64),
    is_storm: bool,
    /// In the governor's window: all that came, and those that were read.
    counts: (u64, u64),
}

#[derive(Default)]
pub struct Newcomer {
    since: u64,
    pub threads: Vec<ThreadSlot>,
    pub loops: Vec<(LoopSlot, ThreadSlot)>,
}

impl Newcomers {
    /// Takes a thread of a process that is not traced yet. Returns whether that has to wait.
    pub fn holds_thread(&mut self, pid: Pid, slot: ThreadSlot, now: u64) -> bool {
        if !self.waiting.contains_key(&pid) {
            self.ahead.0 = (self.ahead.0 + 1.0).min(2.0 * CREDIT);
            self.counts = (self.counts.0 + 1, self.counts.1 + u64::from(!self.is_storm));
            if !self.is_storm {
                return false;
            }
        }
        let new = || Newcomer { since: now, ..Newcomer::default() };
        self.waiting.entry(pid).or_insert_with(new).threads.push(slot);
        true
    }

    pub fn holds_loop(&mut self, pid: Pid, slot: LoopSlot, first: ThreadSlot) -> bool {
        self.waiting.get_mut(&pid).map(|it| it.loops.push((slot, first))).is_some()
    }

    pub fn has_loop(&self, slot: LoopSlot) -> bool {
        self.waiting.values().flat_map(|it| &it.loops).any(|it| it.0 == slot)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Frees the slots of those that were no loop, and gives those that are to be traced now.
    pub fn take_due(&mut self, cx: &mut Context, now: u64, is_last: bool) -> Vec<(Pid, Newcomer)> {
        let allowed_ns =
            cx.settings.budget() * READING_SHARE * now.saturating_sub(self.ahead.1).max(1) as f64;
        self.ahead =
            ((self.ahead.0 - allowed_ns / cx.levels.prices.processes(0, 1) as f64).max(0.0), now);
        if self.is_storm != (self.ahead.0 > CREDIT) {
            self.is_storm = !self.is_storm;
            cx.backend.host_wide().wake_at_exec(!self.is_storm);
        }
        let mut due: Vec<_> =
            self.waiting.extract_if(.., |_, it| is_last || now >= it.since + MOMENT_NS).collect();
        due.retain(|(_, Newcomer { threads, loops, .. })| {
            let is_traced = threads.iter().any(|&it| cx.backend.threads().state(it).exit.is_none())
                || loops
                    .iter()
                    .any(|&(it, _)| cx.backend.loops().wait(it).certainty != Certainty::None);
            if !is_traced {
                loops.iter().for_each(|&(slot, _)| cx.backend.loops().release(slot));
                threads.iter().for_each(|&slot| cx.backend.threads().release(slot));
            }
            is_traced
        });
        self.counts.1 += due.len() as u64;
        due
    }

    /// What they have paid since the last call: for the probes, and in all.
    pub fn take_cost_ns(&mut self, cx: &Context) -> [u64; 2] {
        let (all, read) = std::mem::take(&mut self.counts);
        [cx.levels.prices.processes(all, 0), cx.levels.prices.processes(all, read)]
    }
}
