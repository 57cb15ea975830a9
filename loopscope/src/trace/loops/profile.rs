//! One loop's profile: its samples on their way through the reader, and when they make a Record.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use loopscope_common::account::{Head, State};
use loopscope_common::profile::{LONG_SLEEP_NS, ProfileHead};
use loopscope_common::wire::sample_gap;

use super::lookups::Lookups;
use crate::analysis::profile::{Weighed, describe};
use crate::probe::{Hint, ThreadSlot};
use crate::reader::{Named, Request, Sleeper, StretchRef};
use crate::record::{Body, Profile, RequestDetail};
use crate::stack::capture::Capture;
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

/// Samples wait this long for the reader, as waking it costs more than naming a few.
const BATCH_GAP_NS: u64 = 90_000_000;
const EAGER_GAP_NS: u64 = 10_000_000;
/// Beyond this many that wait to be named, the reader is too far behind.
const MOST_UNNAMED: usize = 512;
/// A Record is due with twice the samples of the last, within these bounds. So the first answers come
/// soon, as they do when a quiet loop gets busy, and a steady one takes little room.
const SAMPLES: std::ops::Range<u64> = 20..2000;
/// It is also due at this age, or at the second if it has fewer samples than the least of those.
const SPANS_NS: [u64; 2] = [9_500_000_000, 59_500_000_000];

#[derive(Default)]
pub struct Profiler {
    /// Those that have yet to go to the reader, and since when.
    unsent: (Vec<Taken>, Vec<Capture>),
    unsent_since: Option<u64>,
    /// For each thread, the `sampled_sleep_ns` beyond which the last of those that is a sleep gains nothing.
    sleep_ends: BTreeMap<ThreadSlot, u64>,
    steps: VecDeque<Step>,
    unnamed: usize,
    /// The span so far, with when it began, and its samples that have been named.
    span: Option<(u64, Profile)>,
    named: Vec<Weighed>,
    lookups: Lookups,
    samples_before: u64,
    /// The last sleep that was sampled in each thread.
    sleeps: BTreeMap<ThreadSlot, Sleep>,
    /// Up to when the agent has itself accounted for a sleep that was not.
    looked_until: u64,
    taken: u64,
    lost: u64,
    /// The time of those that showed the collector, since that was last taken.
    gc_ns: u64,
}

#[derive(Clone, Copy)]
struct Taken {
    thread: ThreadSlot,
    weight: Weight,
}

#[derive(Clone, Copy)]
enum Weight {
    Running(u64),
    /// What the thread's `sampled_sleep_ns` grows by from this.
    FallingAsleep(u64),
    Asleep(u64),
}

/// These are taken in order.
enum Step {
    Naming(Vec<Taken>, Request<Named>),
    EndingSleeps(BTreeMap<ThreadSlot, u64>),
    /// With each thread's `sampled_sleep_ns` at the span's end.
    EndingSpan(u64, Profile, Vec<(ThreadSlot, u64)>),
}

struct Sleep {
    /// In `named`.
    index: usize,
    counted_ns: u64,
}

impl Profiler {
    pub fn add(&mut self, head: &ProfileHead, capture: Capture) {
        if self.unnamed >= MOST_UNNAMED {
            if head.weight_ns == 0 {
                self.end_sleep(ThreadSlot(head.thread), head.sampled_sleep_ns);
            }
            return self.lost += 1;
        }
        let weight = match head.weight_ns {
            0 => Weight::FallingAsleep(head.sampled_sleep_ns),
            ns => Weight::Running(ns),
        };
        self.unsent.0.push(Taken { thread: ThreadSlot(head.thread), weight });
        self.unsent.1.push(capture);
        (self.unnamed, self.taken) = (self.unnamed + 1, self.taken + 1);
    }

    /// The thread has exited, or the sample of its next sleep is lost.
    pub fn end_sleep(&mut self, thread: ThreadSlot, sampled_ns: u64) {
        if !self.sleeps.is_empty() || self.unnamed > 0 {
            self.sleep_ends.entry(thread).or_insert(sampled_ns);
        }
    }

    pub fn lose(&mut self, samples: u64) {
        self.lost += samples;
    }

    pub fn take_gc_ns(&mut self) -> u64 {
        std::mem::take(&mut self.gc_ns)
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.0.is_empty() && !self.awaits_answers()
    }

    pub fn awaits_answers(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Its part of a tick. `head` was read after `now`.
    pub fn step(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        head: &Head,
        now: u64,
        is_last: bool,
    ) {
        let (stretch, thread) = (&head.stretch, ThreadSlot(head.holder));
        let is_asleep = head.state == State::Busy && stretch.off.is_voluntary();
        if !self.unsent.0.is_empty() || !self.sleep_ends.is_empty() {
            // A sleep may become a stall, whose stack the reader must be free to take in time.
            let is_new_sleep = is_asleep && now < stretch.off_since + BATCH_GAP_NS;
            let gap_ns =
                match (is_new_sleep, self.lookups.are_eager() && !cx.settings.policy.is_open_ended)
                {
                    (true, _) => 2 * BATCH_GAP_NS,
                    (false, true) => EAGER_GAP_NS,
                    (false, false) => BATCH_GAP_NS,
                };
            let due = *self.unsent_since.get_or_insert(now) + gap_ns;
            if is_last || head.state == State::Ended || now >= due {
                self.send(cx, target);
                self.take_answers(cx, target);
            }
        }
        let from = self.looked_until.max(stretch.off_since + LONG_SLEEP_NS);
        let is_due = now > from + sample_gap(now.saturating_sub(stretch.off_since))
            || (is_last && now > from);
        if !is_asleep || !is_due || self.awaits_answers() {
            return;
        }
        let threads = cx.backend.threads();
        let sampling = threads.sampling(thread);
        if sampling.chance != 0 && !sampling.covers_whole_sleep() {
            let sleeper = Sleeper { tid: threads.state(thread).tid, weight: now - from };
            let taken = vec![Taken { thread, weight: Weight::Asleep(sleeper.weight) }];
            let of = StretchRef { thread, began: stretch.began };
            self.steps
                .push_back(Step::Naming(taken, target.reader.sleeper_for_profile(of, sleeper)));
            (self.looked_until, self.unnamed, self.taken) = (now, self.unnamed + 1, self.taken + 1);
        }
    }

    /// `take_answers` has to follow, as a step that asks nothing of the reader gets no later call.
    fn send(&mut self, cx: &Context, target: &Target) {
        self.unsent_since = None;
        let (taken, captures) = std::mem::take(&mut self.unsent);
        if !taken.is_empty() {
            let looks_up =
                cx.settings.requests != RequestDetail::Off && self.lookups.is_one_wanted();
            self.steps
                .push_back(Step::Naming(taken, target.reader.name_for_profile(captures, looks_up)));
        }
        if !self.sleep_ends.is_empty() {
            self.steps.push_back(Step::EndingSleeps(std::mem::take(&mut self.sleep_ends)));
        }
    }

    /// Adds an interval, given as a Record without samples, and ends the span if that is due.
    pub fn end_interval(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        began: u64,
        interval: &Profile,
        is_last: bool,
    ) {
        let (began, span) =
            self.span.get_or_insert((began, Profile { of: interval.of, ..Profile::default() }));
        span.duration_ns += interval.duration_ns;
        span.busy_ns += interval.busy_ns;
        let (now, longest_ns) = (cx.now(), SPANS_NS[usize::from(self.taken < SAMPLES.start)]);
        let is_asleep = !self.sleeps.is_empty() && span.busy_ns > LONG_SLEEP_NS;
        let is_due = is_last
            || self.taken >= (2 * self.samples_before).clamp(SAMPLES.start, SAMPLES.end)
            || span.duration_ns >= longest_ns
            // A long sleep has one sample.
            || (self.taken < SAMPLES.start && span.busy_ns >= SPANS_NS[0] / 10);
        if !is_due || (self.taken + self.lost == 0 && !is_asleep) {
            return;
        }
        let (began, span) =
            (*began, Profile { lost_samples: std::mem::take(&mut self.lost), ..span.span() });
        (self.span, self.samples_before) = (None, std::mem::take(&mut self.taken));
        self.send(cx, target);
        let naming = self.steps.iter().flat_map(|step| match step {
            Step::Naming(taken, _) => &taken[..],
            _ => &[],
        });
        let threads: std::collections::BTreeSet<_> =
            naming.map(|it| it.thread).chain(self.sleeps.keys().copied()).collect();
        let slept = |thread| (thread, cx.backend.threads().sampling(thread).sampled_sleep_ns(now));
        self.steps.push_back(Step::EndingSpan(
            began,
            span,
            threads.into_iter().map(slept).collect(),
        ));
        self.take_answers(cx, target);
    }

    pub fn take_answers(&mut self, cx: &mut Context, target: &mut Target) {
        while let Some(step) = self.steps.front_mut() {
            match step {
                Step::Naming(taken, request) => {
                    let Some(answer) = request.take_answer() else { return };
                    let taken = std::mem::take(taken);
                    self.unnamed -= taken.len();
                    match answer {
                        Ok(named) => self.add_named(cx, taken, named),
                        Err(_) => {
                            self.lost += taken.len() as u64;
                            for Taken { thread, weight } in taken {
                                if let Weight::FallingAsleep(ns) = weight {
                                    self.close_sleep(thread, ns);
                                }
                            }
                        }
                    }
                }
                Step::EndingSleeps(ends) => {
                    std::mem::take(ends).into_iter().for_each(|(it, ns)| self.close_sleep(it, ns));
                }
                Step::EndingSpan(began, span, slept) => {
                    let (began, span, slept) = (*began, span.span(), std::mem::take(slept));
                    self.write(target, began, span, &slept);
                }
            }
            self.steps.pop_front();
        }
    }

    fn add_named(&mut self, cx: &mut Context, taken: Vec<Taken>, named: Named) {
        cx.levels.naming.spend(named.cpu_ns);
        named.lookup.into_iter().for_each(|it| self.lookups.add(it));
        for (Taken { thread, weight }, stack) in taken.into_iter().zip(named.stacks) {
            if let Some(list) =
                stack.frame_list.filter(|&it| it != cx.backend.threads().sampling(thread).frames)
            {
                cx.backend.threads().tell(thread, Hint::Frames(list));
            }
            let (ns, is_asleep) = match weight {
                Weight::Running(ns) => (ns, false),
                Weight::Asleep(ns) => (ns, true),
                Weight::FallingAsleep(counted_ns) => {
                    self.count_sleep(thread, counted_ns);
                    self.sleeps.insert(thread, Sleep { index: self.named.len(), counted_ns });
                    (0, true)
                }
            };
            self.gc_ns += if stack.in_gc { ns } else { 0 };
            // Other samples can stand in for one of running code, but not for a sleep.
            if is_asleep || !stack.is_void {
                self.named.push(Weighed { stack, ns, is_asleep });
            }
        }
    }

    /// Gives a thread's last sampled sleep the time that it has gained.
    fn count_sleep(&mut self, thread: ThreadSlot, sampled_ns: u64) {
        if let Some(sleep) = self.sleeps.get_mut(&thread) {
            let (sample, ns) =
                (&mut self.named[sleep.index], sampled_ns.saturating_sub(sleep.counted_ns));
            sample.ns += ns;
            self.gc_ns += if sample.stack.in_gc { ns } else { 0 };
            sleep.counted_ns = sleep.counted_ns.max(sampled_ns);
        }
    }

    fn close_sleep(&mut self, thread: ThreadSlot, sampled_ns: u64) {
        if self.sleeps.get(&thread).is_some_and(|sleep| sleep.counted_ns <= sampled_ns) {
            self.count_sleep(thread, sampled_ns);
            self.sleeps.remove(&thread);
        }
    }

    fn write(
        &mut self,
        target: &mut Target,
        began: u64,
        span: Profile,
        slept: &[(ThreadSlot, u64)],
    ) {
        slept.iter().for_each(|&(thread, ns)| self.count_sleep(thread, ns));
        let named = Arc::new(std::mem::take(&mut self.named));
        // A sleep that has gained time in this span may go on into the next.
        self.sleeps.retain(|_, sleep| {
            let Weighed { stack, ns, .. } =
                &named[std::mem::replace(&mut sleep.index, self.named.len())];
            self.named.extend((*ns > 0).then(|| Weighed {
                stack: stack.clone(),
                ns: 0,
                is_asleep: true,
            }));
            *ns > 0
        });
        let span = Profile { samples: named.iter().filter(|it| it.ns > 0).count() as u64, ..span };
        let lookups = self.lookups.end_span();
        if span.samples + span.lost_samples > 0 {
            target.write_later(move |sources| {
                let profile = describe(&span, &named, &lookups, |frames| sources.place(frames));
                vec![(began, Body::Profile(Box::new(profile)))]
            });
        }
    }
}
