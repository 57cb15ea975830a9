//! The samples of one stretch, on their way from the probes through the reader into evidence.

use std::collections::VecDeque;

use loopscope_common::account::{Head, Off, Stretch};
use loopscope_common::wire::{self, sample_gap};

use super::Scope;
use super::inside::InsideLoop;
use super::origins::{Allowance, Looks};
use super::saturation::Sorter;
use crate::analysis::evidence::Evidence;
use crate::probe::ThreadSlot;
use crate::reader::{Glance, Observation, Request, Sample, Sleeper, StretchRef, detail};

/// Samples that are read at once, this close together, may show one instant of a thread.
const SAME_INSTANT_NS: u64 = 1_000_000;
/// The heap moves on, so samples are read once there are this many, whatever the threshold.
const READ_AT: usize = 12;
/// A stretch that sleeps much is looked at more often until so many samples show that, or it is this old.
const LEAST_SLEEPERS: u32 = 2;
const SEEK_SLEEPERS_NS: u64 = 500_000_000;
/// Beyond this many, the reader is too far behind.
const MOST_WAITING: usize = 256;

#[derive(Default)]
pub struct Samples {
    taking: VecDeque<Request<Glance>>,
    /// Where most of them need no names.
    sorter: Option<Sorter>,
    unread: Vec<Sample>,
    reading: Request<Vec<Observation>>,
    evidence: Evidence,
    pub inside: InsideLoop,
    pub looks: Looks,
    /// They are to be read as they come.
    is_wanted: bool,
    is_startup: bool,
    taken_at: u64,
    /// How many have found the thread asleep, and whether that is too few for the time that it slept.
    sleepers: u32,
    lacks_sleepers: bool,
    /// When a sample was last read at once, and the callback that it showed.
    last_read: (u64, Option<u64>),
    /// When one of those last showed the loop's own code, or another callback than the one before.
    pub between_callbacks_at: u64,
}

impl Samples {
    /// For a stretch of a loop that is known to be saturated.
    pub fn mostly_unnamed(scope: &Scope) -> Self {
        let sorter =
            scope.target.program.as_ref().and_then(|it| it.callback_of).map(|_| Sorter::default());
        Self { sorter, ..Self::default() }
    }

    pub fn are_mostly_unnamed(&self) -> bool {
        self.sorter.is_some()
    }

    /// From the clock.
    pub fn add_running(&mut self, scope: &mut Scope, sample: &wire::Sample) {
        let of = StretchRef { thread: ThreadSlot(sample.head.thread), began: sample.head.stretch };
        if self.taking.len() + self.unread.len() >= MOST_WAITING {
            scope.cx.journal.lose_sample();
        } else if scope.target.must_read_at_once() {
            self.taking.push_back(scope.target.reader.read_at_once(of, Sample::running(sample)));
        } else if let Some(program) = &scope.target.program {
            let sample = Sample::running(sample);
            let callback = program.callback_of.and_then(|of| of(&sample.capture));
            self.looks.note_sample(&sample.capture, callback);
            match &mut self.sorter {
                Some(sorter) => sorter.add(sample, callback, &mut self.unread),
                None => self.unread.push(sample),
            }
        }
    }

    pub fn look_if_due(&mut self, scope: &mut Scope, allowance: &Allowance, head: &Head, now: u64) {
        if self.sorter.as_ref().is_none_or(Sorter::is_lasting) || head.stretch.off.is_voluntary() {
            self.looks.look_if_due(scope, allowance, head, &self.evidence.origins, now);
        }
    }

    /// The clock finds no thread that sleeps, so the reader takes its stack.
    pub fn take_if_due(&mut self, scope: &mut Scope, head: &Head, age_ns: u64, now: u64) {
        let (stretch, tid) = (&head.stretch, scope.holder(head));
        let weight = now.saturating_sub(self.taken_at.max(stretch.began));
        self.is_startup = stretch.has(Stretch::STARTUP);
        let asleep = Off::ALL.into_iter().zip(stretch.off_ns).filter(|(off, _)| off.is_voluntary());
        self.lacks_sleepers = self.sleepers < LEAST_SLEEPERS
            && scope.target.program.is_some()
            && age_ns < SEEK_SLEEPERS_NS
            && asleep.map(|(_, ns)| ns).sum::<u64>() > age_ns / 4;
        if weight < sample_gap(age_ns) {
            return;
        }
        if let Some(fd) = stretch.callbacks.fd.checked_sub(1) {
            self.evidence.note_read(fd, || detail::of_fd(&*scope.cx.readers.kernel, tid, fd));
        }
        let sleeper = stretch.off.is_voluntary().then_some(Sleeper { tid, weight });
        if sleeper.is_some() && !self.taking.is_empty() {
            return;
        }
        self.taken_at = now;
        if scope.target.program.is_some()
            && self.taking.is_empty()
            && (sleeper.is_some()
                || (head.uv_loop != 0 && self.sorter.as_ref().is_none_or(Sorter::is_lasting)))
        {
            let of = StretchRef { thread: ThreadSlot(head.holder), began: stretch.began };
            let reader = &scope.target.reader;
            self.taking.push_back(match scope.target.must_read_at_once() {
                true => reader.glance_at_once(of, sleeper, head.uv_loop),
                false => reader.glance(of, tid, sleeper, head.uv_loop),
            });
        }
    }

    /// Has them read from now on.
    pub fn read_all(&mut self, stretch: &Stretch) {
        (self.is_wanted, self.is_startup) = (true, stretch.has(Stretch::STARTUP));
    }

    /// The same, for a Record that is to have all of them so far.
    pub fn read_to_end(&mut self, stretch: &Stretch) {
        self.read_all(stretch);
        self.sorter.iter_mut().for_each(|sorter| sorter.flush(&mut self.unread));
    }

    pub fn take_answers(&mut self, scope: &mut Scope, allowance: &mut Allowance) {
        self.looks.take_answers(&mut self.evidence.origins, allowance, scope.cx.now());
        while let Some(answer) = self.taking.front_mut().and_then(Request::take_answer) {
            self.taking.pop_front();
            let Ok(Glance { sample, timer_due }) = answer else { continue };
            self.evidence.note_timer(timer_due);
            self.sleepers +=
                u32::from(sample.as_ref().is_some_and(|it| it.observation.off != Off::No));
            let sample = sample.and_then(|sample| self.if_inside_loop(scope, sample));
            if let Some(sample) = sample {
                self.looks.note_sample(&sample.capture, sample.observation.stack.callback);
                self.unread.push(sample);
            }
        }
        for observation in self.reading.take_answer().into_iter().flatten().flatten() {
            self.evidence.add(observation);
        }
        if !self.reading.is_open() && self.sorter.is_some() {
            let unnamed = self.unread.iter().take_while(|it| !it.needs_names).count();
            self.unread.drain(..unnamed).for_each(|sample| self.evidence.add(sample.observation));
        }
        if !self.reading.is_open() && self.unread.len() >= if self.is_wanted { 1 } else { READ_AT }
        {
            let (samples, are_first) = (
                std::mem::take(&mut self.unread),
                self.evidence.samples == 0 && self.sorter.is_none(),
            );
            self.reading = scope.target.reader.read(samples, self.is_startup, are_first);
        }
    }

    /// A stack that was read at once tells whether the thread is in its loop.
    fn if_inside_loop(&mut self, scope: &mut Scope, mut sample: Sample) -> Option<Sample> {
        let Some((now, stretch)) = sample.read_at else { return Some(sample) };
        let stack = &mut sample.observation.stack;
        let (at, callback) = std::mem::replace(&mut self.last_read, (now, stack.callback));
        if stack.library.is_some()
            && !stack.is_partial
            && (stack.callback.is_none() || (callback.is_some() && callback != stack.callback))
        {
            self.between_callbacks_at = now;
        }
        if now < at + SAME_INSTANT_NS && callback == stack.callback {
            stack.callback = None;
        }
        scope.owner.note_stack(stack.library);
        (scope.owner.is_programs() || self.inside.note(stack, &stretch, now)).then_some(sample)
    }

    /// Short sleeps that keep step with the ticks may be missed by all of them.
    pub fn needs_more_ticks(&self) -> bool {
        self.lacks_sleepers
    }

    pub fn are_all_read(&self) -> bool {
        self.taking.is_empty()
            && self.unread.is_empty()
            && !self.reading.is_open()
            && !self.looks.await_answers()
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }
}
