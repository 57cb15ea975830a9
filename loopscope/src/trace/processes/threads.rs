//! The traced threads of one process: which are there, and what each runs and serves.

use std::collections::BTreeMap;

use super::survey::{Survey, ThreadRef};
use super::target::Target;
use crate::probe::{LoopSlot, ThreadSlot};
use crate::record::{ExitReason, Tid};
use crate::trace::loops::Rows;
use crate::trace::tracer::Context;

#[derive(Default)]
pub struct Threads {
    all: BTreeMap<ThreadSlot, TracedThread>,
    /// One has come, gone or execed since this was last taken.
    have_changed: bool,
    /// The status of the last one to go, if the probes saw it exit, and when it went.
    exit: (Option<i32>, u64),
    /// What any of them has died of.
    exit_reason: Option<ExitReason>,
    /// When the last survey of all of them began.
    surveyed_at: u64,
}

pub struct TracedThread {
    pub slot: ThreadSlot,
    pub tid: Tid,
    pub serves: Option<LoopSlot>,
    /// It had exited by the last tick, so its last messages have been read.
    pub is_gone: bool,
    has_exited: bool,
    execs: u32,
    /// Its count of switches, if surveys have nothing to do until it runs again.
    asleep_at: Option<u64>,
    pub survey: Box<Survey>,
}

impl Threads {
    pub fn add(&mut self, cx: &mut Context, target: &Target, slot: ThreadSlot) {
        let (state, survey) = (cx.backend.threads().state(slot), Box::new(Survey::new(cx.now())));
        let thread = TracedThread {
            slot,
            tid: state.tid,
            serves: state.serves,
            is_gone: false,
            has_exited: false,
            execs: 0,
            asleep_at: None,
            survey,
        };
        if target.program.is_some() {
            thread.apply_rules(cx, target);
        }
        self.all.insert(slot, thread);
        self.have_changed = true;
    }

    pub fn ids(&self) -> impl Iterator<Item = (ThreadSlot, Tid)> {
        self.iter().map(|thread| (thread.slot, thread.tid))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &TracedThread> {
        self.all.values()
    }

    pub fn get_mut(&mut self, slot: ThreadSlot) -> Option<&mut TracedThread> {
        self.all.get_mut(&slot)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_changed)
    }

    pub fn exit(&self) -> (Option<i32>, u64) {
        self.exit
    }

    pub fn exit_reason(&self) -> Option<ExitReason> {
        self.exit_reason
    }

    /// Whether there is none, or one has exited.
    pub fn is_ending(&self) -> bool {
        self.is_empty() || self.iter().any(|thread| thread.has_exited)
    }

    /// Returns whether one has execed, and whether one has exited or serves another loop.
    pub fn refresh(&mut self, cx: &mut Context) -> (bool, bool) {
        let (mut has_execed, mut has_changed) = (false, false);
        for thread in self.all.values_mut() {
            let state = cx.backend.threads().state(thread.slot);
            if state.execs != std::mem::replace(&mut thread.execs, state.execs) {
                (thread.tid, has_execed) = (state.pid.main_thread(), true);
            }
            has_changed |= thread.serves != state.serves || state.exit.is_some();
            (thread.serves, thread.has_exited) = (state.serves, state.exit.is_some());
        }
        self.have_changed |= has_execed;
        (has_execed, has_changed)
    }

    pub fn apply_rules(&self, cx: &mut Context, target: &Target) {
        self.iter().for_each(|thread| thread.apply_rules(cx, target));
    }

    /// Has those that serve a loop which is shown sampled as often as can be afforded.
    pub fn set_profile_rate(&self, cx: &mut Context, target: &Target, rows: &mut Rows) {
        let chance = cx.levels.chance(&cx.settings, &target.costs);
        for thread in self.iter().filter(|thread| thread.serves.is_some()) {
            let is_wanted = target.program.is_some() && rows.of(None, thread.serves).is_some();
            cx.backend.threads().set_chance(thread.slot, if is_wanted { chance } else { 0 });
        }
    }

    /// Adds what they have done to their rows. Returns whether one is being sampled for waste.
    pub fn survey(&mut self, cx: &mut Context, target: &mut Target, rows: &mut Rows) -> bool {
        let (now, mut is_sampling) = (cx.now(), false);
        for thread in self.all.values_mut() {
            if thread
                .asleep_at
                .is_none_or(|switches| cx.backend.threads().has_run(thread.slot, switches))
            {
                thread.take_survey(cx, target, rows, self.surveyed_at);
                is_sampling |= thread.survey.is_sampling();
            }
        }
        rows.groups.introduce(cx);
        self.surveyed_at = now;
        is_sampling
    }

    /// Has the next survey take in all of them, whether or not they have run.
    pub fn wake(&mut self) {
        self.all.values_mut().for_each(|thread| thread.wake(self.surveyed_at));
    }

    /// Each that has exited is marked in one call, and removed in the next.
    pub fn remove_exited(&mut self, cx: &mut Context, target: &mut Target, rows: &mut Rows) {
        for (slot, mut thread) in self.all.extract_if(.., |_, thread| thread.is_gone) {
            thread.take_survey(cx, target, rows, self.surveyed_at);
            if let Some(row) = rows.of(None, thread.serves) {
                let now = cx.now();
                row.profiler
                    .end_sleep(slot, cx.backend.threads().sampling(slot).sampled_sleep_ns(now));
            }
            rows.groups.introduce(cx);
            rows.groups.leave(thread.survey.group.take());
            let state = cx.backend.threads().state(slot);
            if let Some((code, at)) = state.exit.filter(|&(_, at)| at > self.exit.1) {
                self.exit = ((!state.is_replaced).then_some(code), at);
            }
            self.exit_reason = self.exit_reason.or(state.reason);
            self.have_changed = true;
            cx.backend.threads().release(slot);
        }
        for thread in self.all.values_mut().filter(|thread| thread.has_exited) {
            thread.is_gone = true;
            cx.schedule.note_change(cx.readers.kernel.now());
        }
    }
}

impl TracedThread {
    /// An exec clears the rules, and those of the last program must not come back.
    fn apply_rules(&self, cx: &mut Context, target: &Target) {
        let threads = cx.backend.threads();
        if threads.state(self.slot).execs == self.execs {
            threads.set_rules(self.slot, &target.rules(self.tid));
        }
    }

    fn take_survey(&mut self, cx: &mut Context, target: &mut Target, rows: &mut Rows, last: u64) {
        self.wake(last);
        let thread = ThreadRef {
            slot: self.slot,
            tid: self.tid,
            serves: self.serves,
            is_gone: self.is_gone,
        };
        self.survey.take(cx, target, rows, thread);
        self.asleep_at = self.survey.idle_at();
    }

    fn wake(&mut self, last_survey: u64) {
        if self.asleep_at.take().is_some() {
            self.survey.skip_to(last_survey);
        }
    }
}
