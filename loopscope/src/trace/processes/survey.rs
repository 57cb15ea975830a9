//! What one thread has done since it was last surveyed, and which row that counts in.

use loopscope_common::activity::{Activity, Counts};
use loopscope_common::cpu::needs_socket;
use loopscope_common::own_wait::Certainty;
use loopscope_common::wire;

use super::target::Target;
use crate::analysis::waste;
use crate::probe::governor::Ticks;
use crate::probe::{LoopSlot, ThreadSlot};
use crate::reader::detail;
use crate::record::{Model, Tid};
use crate::runtime::LoopSign;
use crate::trace::loops::{GroupKey, Rows, WasteSampler};
use crate::trace::tracer::Context;

/// A thread's model follows what it did in about this long.
const MODEL_WINDOW_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy)]
pub struct ThreadRef {
    pub slot: ThreadSlot,
    pub tid: Tid,
    pub serves: Option<LoopSlot>,
    pub is_gone: bool,
}

#[derive(Default)]
pub struct Survey {
    /// For a thread that has no loop.
    pub group: Option<GroupKey>,
    sampler: Option<WasteSampler>,
    /// The last survey found nothing, nor will the next unless it runs.
    is_idle: bool,
    ticks: Ticks,
    /// Its counts at the last survey, and when that was.
    surveyed: (Counts, u64),
    /// The same for when its model's window opened, and for when its counts last went into a row.
    window: (Counts, u64),
    booked: (Counts, u64),
}

impl Survey {
    pub fn new(now: u64) -> Self {
        let start = (Counts::default(), now);
        Self { surveyed: start, window: start, booked: start, ..Self::default() }
    }

    /// Its count of switches, if it is idle.
    pub fn idle_at(&self) -> Option<u64> {
        self.is_idle.then_some(self.surveyed.0.switches)
    }

    pub fn is_sampling(&self) -> bool {
        self.sampler.is_some()
    }

    /// Moves its times on as if it had been in the surveys that it slept through, up to `last`.
    pub fn skip_to(&mut self, last: u64) {
        if last <= self.surveyed.1 {
            return;
        }
        self.ticks.add(&Counts::default(), last - self.surveyed.1);
        if self.booked.1 == self.surveyed.1 {
            self.booked.1 = last;
        }
        self.surveyed.1 = last;
        let age_ns = last.saturating_sub(self.window.1);
        if age_ns >= MODEL_WINDOW_NS {
            self.window = (self.surveyed.0, last - age_ns % MODEL_WINDOW_NS);
        }
    }

    pub fn take(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        rows: &mut Rows,
        thread: ThreadRef,
    ) -> Option<()> {
        let activity = cx.backend.threads().activity(thread.slot);
        let state = cx.backend.threads().state(thread.slot);
        let now = state.exit.map_or_else(|| cx.now(), |(_, at)| at);
        let is_too_old = |sampler: &mut WasteSampler| {
            let row = rows.of(self.group.as_ref(), thread.serves);
            sampler.is_too_old(now, row.is_some_and(|it| it.waste.has_seen_scripts()))
        };
        if let Some(sampler) = self.sampler.take_if(is_too_old) {
            sampler.stop(cx);
        }
        let counts = Counts { cpu_ns: activity.cpu_ns(now), ..activity.counts }
            .zip(self.surveyed.0, u64::max);
        let (before, then) = std::mem::replace(&mut self.surveyed, (counts, now));
        let (recent, span_ns) = (counts.since(before), now.saturating_sub(then));
        cx.levels.suspect(self.ticks.add(&recent, span_ns));
        target.costs.add(recent);
        self.is_idle = recent == Counts::default()
            && !self.ticks.is_suspect()
            && !self.is_sampling()
            && self.model().is_none();
        if rows.of(None, thread.serves).is_some() {
            rows.groups.leave(self.group.take());
        } else if !state.is_replaced {
            self.classify(cx, target, rows, thread, &activity);
        }
        let row = rows.of(self.group.as_ref(), thread.serves)?;
        row.add(counts.since(self.booked.0));
        self.booked = (counts, now);
        row.failures.note(&*cx.readers.kernel, thread.tid, &activity.failing, &recent);
        // All waste is in calls.
        (!thread.is_gone && recent.waits + recent.receives + recent.sends + recent.scan_ns > 0)
            .then_some(())?;
        let found = Some(waste::findings(&recent, span_ns)).filter(|found| !found.is_empty())?;
        row.waste.note(cx, thread.tid, &found, &activity.waste_fds, now);
        if !self.is_sampling() {
            self.sampler = row.waste.start_sampler(cx, (thread.slot, thread.tid), now);
        }
        Some(())
    }

    /// Takes a sample that may show where its waste comes from.
    pub fn add_sample(
        &mut self,
        cx: &mut Context,
        target: &Target,
        rows: &mut Rows,
        serves: Option<LoopSlot>,
        sample: &wire::Sample,
    ) -> Option<()> {
        let sources =
            &mut rows.of(self.group.as_ref(), serves).filter(|_| self.is_sampling())?.waste;
        match sources.has_enough(target) {
            true => self.sampler.take()?.stop(cx),
            false => sources.add_sample(cx, target, sample),
        }
        Some(())
    }

    fn model(&self) -> Option<Model> {
        let ((counts, now), (opening, opened)) = (self.surveyed, self.window);
        waste::model(&counts.since(opening), now.saturating_sub(opened))
    }

    /// Puts a thread that has no loop in the group for its model.
    fn classify(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        rows: &mut Rows,
        thread: ThreadRef,
        activity: &Activity,
    ) -> Option<()> {
        let (model, (counts, now), (opening, opened)) = (self.model(), self.surveyed, self.window);
        let is_window_over = now >= opened + MODEL_WINDOW_NS;
        if is_window_over {
            self.window = (counts, now);
        }
        let model =
            model.filter(|&model| self.group.as_ref().is_none_or(|key| key.model != model))?;
        // A thread that spins on its own wait is a loop, though that may not have been shown yet.
        let own = cx.backend.threads().own_wait(thread.slot);
        if model == Model::BusyPoll
            && matches!(own.certainty, Certainty::Confirmed | Certainty::Known)
            && (own.site.kind.has_fd() || counts.since(opening).spin_passes != [0, 0])
        {
            return None;
        }
        if target.program.is_none() && !target.looks.is_under_way() {
            target.look_again(now);
        }
        if !target.is_settled() && model == Model::Blocking
            || target.program.is_none() && !target.is_named
        {
            return None;
        }
        if model == Model::Blocking {
            // Nearly every program reads a pipe now and then. That is its model only if it has no other.
            let (fd, call) = (activity.waste_fds.blocked_fd, activity.waste_fds.blocked_call);
            let fd_type = detail::of_fd(&*cx.readers.kernel, target.pid.main_thread(), fd).fd_type;
            let is_socket = matches!(fd_type.as_deref(), Some("tcp" | "udp" | "unix" | "socket"))
                || needs_socket(call);
            let is_its_model =
                is_socket || (is_window_over && target.is_named && !rows.shows_a_loop());
            (is_its_model && target.loop_sign() != LoopSign::Marked).then_some(())?;
        }
        let began = self.booked.1.max(now.saturating_sub(MODEL_WINDOW_NS));
        let key = rows.groups.join(cx, target, thread.tid, model, began);
        rows.groups.leave(self.group.replace(key));
        Some(())
    }
}
