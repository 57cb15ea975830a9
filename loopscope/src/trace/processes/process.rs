//! One traced process, from its arrival to its last Record.

use std::sync::Arc;

use loopscope_common::wire;

use super::adoption::Adoption;
use super::hung::HungSearch;
use super::idle::IdleWatch;
use super::pool::TracedPool;
use super::program;
use super::target::Target;
use super::threads::Threads;
use crate::probe::governor::Mode;
use crate::probe::{LoopSlot, LoopWait, Message, ThreadSlot};
use crate::process::Handle;
use crate::reader::{Health, Libuv};
use crate::record::{Body, Exit, ExitReason, Limit, LimitKind, Tid};
use crate::runtime::LoopSign;
use crate::trace::levels::{Costs, Wanted, Window};
use crate::trace::loops::Rows;
use crate::trace::schedule::Needs;
use crate::trace::tracer::Context;

pub struct TracedProcess {
    pub target: Target,
    threads: Threads,
    rows: Rows,
    pool: Option<TracedPool>,
    adoption: Option<Adoption>,
    hung: HungSearch,
    idle: IdleWatch,
    /// The controller has let go of it, and it lives on.
    is_released: bool,
    /// One of its threads is being sampled for waste, as of the last survey.
    samples_waste: bool,
    is_marker_on_trial: bool,
}

/// What came of a reader's answers.
#[derive(Default)]
pub struct Answered {
    pub needs_tick: bool,
    /// Its adoption is over: whether any thread is followed, and whether the user named it.
    pub adopted: Option<(bool, bool)>,
}

impl TracedProcess {
    /// One whose threads the probes have taken on by themselves.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            threads: Threads::default(),
            rows: Rows::default(),
            pool: None,
            adoption: None,
            hung: HungSearch::default(),
            idle: IdleWatch::default(),
            is_released: false,
            samples_waste: false,
            is_marker_on_trial: false,
        }
    }

    pub fn adopting(target: Target) -> Self {
        Self { adoption: Some(Adoption::of_all_threads()), ..Self::new(target) }
    }

    pub fn is_released(&self) -> bool {
        self.is_released
    }

    pub fn is_adopting(&self) -> bool {
        self.adoption.as_ref().is_some_and(Adoption::is_of_all_threads)
    }

    /// Of its threads and its loops.
    pub fn counts(&self) -> (usize, usize) {
        (self.threads.iter().len(), self.rows.loops().len())
    }

    pub fn state_limit(&mut self, cx: &mut Context, limit: &Limit) {
        if self.target.status.is_announced() {
            self.target.state_limit(cx, limit.kind, &limit.text, cx.now());
        }
    }

    pub fn add_thread(&mut self, cx: &mut Context, slot: ThreadSlot) {
        self.threads.add(cx, &self.target, slot);
        if self.is_released {
            self.release(cx);
        }
    }

    pub fn add_loop(&mut self, slot: LoopSlot, first: ThreadSlot) {
        let first = self.threads.iter().find(|thread| thread.slot == first);
        let thread =
            first.or_else(|| self.threads.iter().find(|thread| thread.serves == Some(slot)));
        self.rows.add_loop(slot, thread.map_or(Tid(self.target.pid.0), |thread| thread.tid));
    }

    /// Gives it back if the loop is not one of this process's.
    pub fn deliver(
        &mut self,
        cx: &mut Context,
        slot: LoopSlot,
        message: Message,
    ) -> Option<Message> {
        self.rows.deliver(cx, slot, message)
    }

    pub fn add_waste_sample(&mut self, cx: &mut Context, sample: &wire::Sample) -> Option<()> {
        let thread = self.threads.get_mut(ThreadSlot(sample.head.thread))?;
        thread.survey.add_sample(cx, &self.target, &mut self.rows, thread.serves, sample)
    }

    /// Asks each thread what has become of it, and returns whether anything has.
    pub fn refresh_threads(&mut self, cx: &mut Context) -> bool {
        let (has_execed, has_changed) = self.threads.refresh(cx);
        if has_execed {
            self.note_exec(cx);
        }
        has_execed || has_changed
    }

    /// Its uprobes stay, as the next program may use the same libuv.
    fn note_exec(&mut self, cx: &mut Context) {
        let now = cx.now();
        program::forget(&mut self.target, now);
        self.hung = HungSearch::default();
        cx.levels.mark_stale();
        if cx.settings.policy.is_open_ended {
            self.release(cx);
        } else if self.target.uprobes.libuv().is_none() {
            self.set_libuv(cx, None);
        }
        self.target.look(now);
    }

    /// Ends its threads as if they had exited.
    pub fn release(&mut self, cx: &mut Context) {
        (self.is_released, self.target.handle, self.target.is_named) = (true, None, false);
        (self.adoption, self.hung) = (None, HungSearch::default());
        self.set_libuv(cx, None);
        let now = cx.now();
        self.threads.ids().for_each(|(slot, _)| cx.backend.threads().unfollow(slot, now));
        cx.schedule.note_change(now);
    }

    /// Whether its loops have to wait until more is known of it. Their messages are kept meanwhile.
    fn is_unread(&self) -> bool {
        self.target.looks.is_under_way()
            || self.target.uprobes.is_starting()
            || self.adoption.is_some()
    }

    /// Its part of a tick.
    pub fn step(&mut self, cx: &mut Context, now: u64, is_last: bool) {
        // A new loop's process may have forked without an exec, or loaded its library late.
        if !is_last && self.rows.note_first_waits(cx) {
            self.target.look_again(now);
        }
        if is_last || !self.is_unread() {
            if !self.target.status.is_announced() {
                self.announce_if_settled(cx);
            }
            if self.rows.step(cx, &mut self.target, is_last) {
                self.threads.wake();
                self.threads.set_profile_rate(cx, &self.target, &mut self.rows);
                self.equip(cx);
            }
            self.meter_marker(cx, now);
            self.hung.ask_if_due(cx, &self.target, &self.threads, &self.rows, now);
        }
        if self.target.looks.due().is_some_and(|due| due <= now) {
            self.target.look(now);
        }
    }

    /// On a spin a marker costs a second's budget well within one window.
    fn meter_marker(&mut self, cx: &mut Context, now: u64) {
        let Target { costs, uprobes, .. } = &mut self.target;
        let passes =
            (uprobes.has_marker() && !uprobes.counts_passes()).then(|| self.rows.passes(cx));
        if costs.marker.meter(passes, (cx.levels.prices, costs.others), cx.settings.budget(), now) {
            self.equip(cx);
        }
        self.is_marker_on_trial = self.target.costs.marker.is_on_trial(now);
    }

    /// The waits of its loops, if a tick has nothing to do for as long as they sleep there.
    pub fn rest(&self) -> Option<impl Iterator<Item = (LoopSlot, LoopWait)>> {
        let is_idle = !self.target.reader.may_have_answers()
            && self.adoption.is_none()
            && !self.threads.is_ending()
            && !self.rows.is_ending();
        let waits = self.rows.loops().filter_map(|it| Some((it.slot(), it.rest()?)));
        (is_idle && self.rows.loops().all(|it| it.rest().is_some())).then_some(waits)
    }

    pub fn needs(&self) -> Needs {
        let is_at_once = self.target.must_read_at_once();
        let of_loops = self.rows.needs(is_at_once);
        of_loops.and(Needs {
            is_urgent: is_at_once || self.samples_waste,
            is_immediate: (is_at_once && self.samples_waste) || self.is_marker_on_trial,
            due: self
                .hung
                .due()
                .filter(|_| !self.is_unread())
                .into_iter()
                .chain(self.target.looks.due())
                .min(),
        })
    }

    fn announce_if_settled(&mut self, cx: &mut Context) {
        if self.target.is_of_note() && self.target.is_settled() && !self.is_adopting() {
            self.target.announce(cx, cx.now());
        }
    }

    pub fn awaits_answers(&self) -> bool {
        self.is_unread()
            || self.target.has_drafts()
            || self.target.uprobes.awaits_answers()
            || self.hung.is_under_way()
            || self.idle.awaits_answer()
            || self.rows.awaits_answers()
            || self.pool.as_ref().is_some_and(TracedPool::awaits_answers)
    }

    pub fn take_answers(&mut self, cx: &mut Context) -> Answered {
        let Some(health) = self.target.reader.check() else { return Answered::default() };
        let (was_unread, awaited_marker, now) =
            (self.is_unread(), self.target.uprobes.awaits_marker(), cx.now());
        if self.target.status.note_health(health) {
            self.health_changed(cx, health);
        }
        let (look, was_starting) =
            (self.target.looks.take_answer(now), self.target.uprobes.is_starting());
        let has_looked = look.is_some();
        if let Some(libuv) = look.and_then(|look| program::learn(cx, &mut self.target, look.ok())) {
            self.set_libuv(cx, libuv);
        }
        if self.target.uprobes.take_answers(now) || has_looked {
            self.threads.apply_rules(cx, &self.target);
            self.note_coverage(cx);
        }
        if has_looked || (was_starting && !self.target.uprobes.is_starting()) {
            program::note_change(cx, &mut self.target, !has_looked);
            self.rows.wake();
            self.announce_if_settled(cx);
        }
        if let Some(pool) = &mut self.pool {
            pool.take_answers(cx, &mut self.target, &self.threads);
        }
        let found = self.hung.take_answer(cx, &mut self.target, &self.threads, &self.rows);
        self.adoption = self.adoption.take().or(found);
        let adopted = self.advance_adoption(cx);
        let has_owner = self.rows.take_answers(cx, &mut self.target);
        self.idle.take_answer(cx, &self.target);
        self.target.take_drafts(cx);
        let has_marker = awaited_marker && !self.target.uprobes.awaits_marker();
        Answered {
            needs_tick: has_owner || has_marker || (was_unread && !self.is_unread()),
            adopted,
        }
    }

    /// States that the reader has been given up on. Once it answers again, what was refused is retried.
    fn health_changed(&mut self, cx: &mut Context, health: Health) {
        if health != Health::Answering {
            return self.target.announce_again(cx, cx.now());
        } else if !self.target.uprobes.has_phases() {
            self.set_libuv(cx, None);
        }
        self.target.uprobes.forget_refused_markers();
        self.pool.iter_mut().for_each(|pool| pool.retry(cx, &mut self.target));
        self.target.looks.note_recovery(cx.now());
    }

    /// Drops its uprobes, and puts new ones in this libuv.
    pub fn set_libuv(&mut self, cx: &mut Context, libuv: Option<Arc<Libuv>>) {
        let target = &mut self.target;
        target.uprobes.reset(
            cx,
            libuv.clone(),
            target.handle.as_ref().map(|it| (it, &target.reader)),
        );
        (target.costs, self.pool) = (Costs::default(), None);
        target.status.keep_limits(|kind| kind != LimitKind::NoPool);
        match libuv.map(|libuv| TracedPool::start(cx, target, libuv)) {
            Some(Err(why)) => target.status.limit(LimitKind::NoPool, why),
            pool => self.pool = pool.and_then(Result::ok),
        }
        self.equip(cx);
    }

    /// Threads are followed once the program is known and its uprobes are in place.
    fn advance_adoption(&mut self, cx: &mut Context) -> Option<(bool, bool)> {
        let (target, is_of_all) = (&mut self.target, self.adoption.as_ref()?.is_of_all_threads());
        (!target.looks.is_under_way() && !target.uprobes.awaits_answers()).then_some(())?;
        if target.program.is_some() {
            target.ruled_since.get_or_insert(cx.now());
        }
        let has_any = self.adoption.as_mut()?.advance(cx, target)?;
        self.adoption = None;
        is_of_all.then_some(())?;
        // Marked loops are known from the process's memory, and a command has yet to start.
        if target.loop_sign() != LoopSign::Marked && target.looks.has_had_any() {
            self.hung = HungSearch::after_adoption(cx.now());
        }
        let is_named = target.is_named;
        if !has_any {
            target.status.keep_limits(|_| false);
            self.release(cx);
        }
        Some((has_any, is_named))
    }

    /// Returns whether that leaves the next tick something to do.
    pub fn survey(&mut self, cx: &mut Context) -> bool {
        self.samples_waste = self.threads.survey(cx, &mut self.target, &mut self.rows);
        if self.target.loop_sign() == LoopSign::Marked
            && !self.is_unread()
            && self.rows.shows_a_loop()
        {
            let Target { uprobes, handle, reader, .. } = &mut self.target;
            handle.iter().for_each(|it| uprobes.watch_for_out_of_memory(cx, (it, reader)));
            self.rows.read_heaps_if_due(cx, &self.target);
        }
        self.samples_waste || self.target.reader.may_have_answers()
    }

    /// Ends a window of the governor's.
    pub fn end_window(&mut self, cx: &mut Context, window_ns: u64) -> Window {
        let hits = [self.rows.take_passes(cx), self.pool.as_mut().map_or(0, TracedPool::take_hits)];
        let Target { costs, uprobes, .. } = &mut self.target;
        let window =
            costs.end_window((&cx.settings, cx.levels.prices), uprobes, hits, window_ns, cx.now());
        if cx.levels.mode() == (Mode::Burst { has_phases: false })
            && costs.marker.is_affordable()
            && !uprobes.has_marker()
        {
            costs.marker.charge(window.share * window_ns as f64, cx.settings.budget());
        }
        if window.is_stale {
            cx.levels.mark_stale();
        }
        self.threads.set_profile_rate(cx, &self.target, &mut self.rows);
        if let Some(pool) = &mut self.pool {
            pool.govern(cx, &mut self.target, &mut self.threads, window.is_pool_dear);
        }
        window
    }

    /// Makes its uprobes fit the level.
    pub fn equip(&mut self, cx: &mut Context) {
        let target = &mut self.target;
        let (waits, are_all_libuvs) = self.rows.waits(cx, target);
        let is_counted =
            cx.settings.policy.rations_uprobes && target.uprobes.counts_passes() && are_all_libuvs;
        let has_marker =
            cx.levels.mode() != Mode::Full && !is_counted && target.costs.marker.is_affordable();
        let wanted = Wanted {
            phases: cx.levels.gives_phases(target.pid),
            marker: has_marker.then_some(waits),
        };
        let before = target.uprobes.flags(0);
        if let Some(handle) = &target.handle {
            target.uprobes.equip(cx, (handle, &target.reader), &wanted);
        }
        if target.uprobes.flags(0) != before {
            self.threads.apply_rules(cx, target);
        }
        self.note_coverage(cx);
    }

    pub fn note_coverage(&mut self, cx: &mut Context) {
        self.rows.note_coverage(cx, &self.target);
    }

    /// Returns whether a part of them is still to come.
    pub fn write_intervals(&mut self, cx: &mut Context) -> bool {
        if let Some(pool) = &mut self.pool {
            pool.end_interval(cx, &mut self.target, &mut self.threads);
        }
        self.rows.write_intervals(cx, &mut self.target);
        self.idle.look_if_due(cx, &mut self.target, &self.rows, self.threads.iter().len());
        self.target.reader.may_have_answers()
    }

    pub fn remove_exited_threads(&mut self, cx: &mut Context) {
        // Their last counts need their loops' rows.
        if !self.is_unread() && !self.rows.awaits_owner() {
            self.threads.remove_exited(cx, &mut self.target, &mut self.rows);
        }
    }

    pub fn has_exited(&self) -> bool {
        self.threads.is_empty() && self.adoption.is_none()
    }

    /// Writes the last Records of the loops that have ended. Returns whether the process has, and has
    /// written its own.
    pub fn remove_ended(&mut self, cx: &mut Context) -> bool {
        if self.is_unread() {
            return false;
        }
        let (code, at) = self.threads.exit();
        let is_served = |slot| self.threads.iter().any(|it| !it.is_gone && it.serves == Some(slot));
        self.rows.remove_ended(
            cx,
            &mut self.target,
            is_served,
            self.threads.is_empty().then_some(at),
        );
        let is_over =
            self.threads.is_empty() && !self.awaits_answers() && self.rows.loops().len() == 0;
        if is_over {
            if self.target.is_of_note() {
                self.target.announce(cx, at);
            }
            if let Some(pool) = &mut self.pool {
                pool.end_interval(cx, &mut self.target, &mut self.threads);
            }
            if self.target.status.is_announced() && !self.is_released {
                let signal = code.map(|code| code & 0x7f).filter(|&signal| signal != 0);
                let status = code.filter(|_| signal.is_none()).map(|code| code >> 8 & 0xff);
                // The kernel also marks a process that was dying anyway.
                let reason = self.threads.exit_reason().filter(|reason| match reason {
                    ExitReason::OomKilled => signal == Some(libc::SIGKILL),
                    _ => status != Some(0),
                });
                cx.journal
                    .write(at, Body::Exit(Exit { pid: self.target.pid, status, signal, reason }));
            }
            cx.levels.mark_stale();
        }
        if is_over || !(self.threads.is_empty() || self.target.has_drafts()) {
            self.rows.write_summaries(cx, &mut self.target, false);
        }
        is_over
    }

    /// Gives its handle, if it is still held.
    pub fn finish(mut self, cx: &mut Context) -> Option<Handle> {
        self.rows.write_summaries(cx, &mut self.target, true);
        self.target.handle
    }
}
