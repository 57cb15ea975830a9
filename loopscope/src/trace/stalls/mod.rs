//! Follows the stretches of one loop that are getting long, and has them reported as stalls while
//! they last and when they end.

mod inside;
mod origins;
mod parking;
mod passes;
mod report;
mod samples;
mod saturation;

use std::collections::BTreeMap;

use loopscope_common::account::{Head, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::wire::{self, StallEnded};

use self::origins::Allowance;
use self::parking::Parking;
use self::passes::Passes;
use self::report::{Report, Reports};
use self::samples::Samples;
use self::saturation::Saturation;
use super::loops::{Owner, Row};
use super::processes::Target;
use super::schedule::Needs;
use super::tracer::Context;
use crate::probe::{Hint, LoopSlot, ThreadSlot};
use crate::process::procfs::epoll::is_closed;
use crate::record::Tid;

/// How long to wait for the message that ends a stretch before taking it as lost.
const GRACE_NS: u64 = 100_000_000;
/// Beyond this many that wait for their Records, the reader is too far behind.
const MOST_OPEN: usize = 1024;
/// An overloaded loop has one stall after another. Each is reported only as it ends, unless it is this old.
const OVERLOADED_REPORT_NS: u64 = 500_000_000;
const FD_CHECK_GAP_NS: u64 = 25_000_000;

/// The loop that the stretches are of.
pub struct Scope<'a> {
    pub cx: &'a mut Context,
    pub target: &'a mut Target,
    pub slot: LoopSlot,
    pub tid: Tid,
    pub row: &'a mut Row,
    pub owner: &'a mut Owner,
}

impl Scope<'_> {
    /// The thread that is in the loop's stretch.
    fn holder(&mut self, head: &Head) -> Tid {
        self.cx.backend.threads().state(ThreadSlot(head.holder)).tid
    }

    /// Has the loop end as of the start of its stretch.
    fn end_loop(&mut self, head: &Head) {
        self.cx
            .backend
            .threads()
            .tell(ThreadSlot(head.holder), Hint::LoopEnded(head.stretch.began));
    }
}

#[derive(Default)]
pub struct Stalls {
    /// By when they began.
    open: BTreeMap<u64, OpenStretch>,
    pub passes: Passes,
    parking: Parking,
    saturation: Saturation,
    allowance: Allowance,
    fd_check_due: u64,
}

#[derive(Default)]
struct OpenStretch {
    samples: Samples,
    reports: Reports,
    /// The stretch as it was last seen, and when.
    seen: Option<(Stretch, u64)>,
    /// When it was first found to be over. The message that says so may not have been read yet.
    over_at: Option<u64>,
    /// Its last report has been asked for, if it has any.
    has_ended: bool,
    /// Its thread, if only a stack can tell the probes its phase.
    needs_phase: Option<ThreadSlot>,
}

impl Stalls {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn needs(&self, owner: &Owner, must_read_at_once: bool) -> Needs {
        let is_inside = |open: &OpenStretch| open.samples.inside.is_on() || owner.is_programs();
        let current = self.open.values().filter(|open| open.over_at.is_none());
        Needs {
            // An overloaded loop is in a long stretch all the time.
            is_urgent: self
                .open
                .values()
                .any(|it| !it.has_ended && !it.samples.are_mostly_unnamed())
                || self.passes.unseen().is_open(),
            is_immediate: current
                .clone()
                .any(|it| it.samples.needs_more_ticks() || (must_read_at_once && is_inside(it))),
            due: current.filter_map(|it| it.samples.looks.due).min(),
        }
    }

    fn open(&mut self, scope: &Scope, began: u64) -> &mut OpenStretch {
        self.open.entry(began).or_insert_with(|| {
            match self.saturation.is_known(&scope.cx.settings) {
                true => OpenStretch {
                    samples: Samples::mostly_unnamed(scope),
                    ..OpenStretch::default()
                },
                false => OpenStretch::default(),
            }
        })
    }

    pub fn add_sample(&mut self, scope: &mut Scope, sample: &wire::Sample) {
        if self.open.len() >= MOST_OPEN {
            return scope.cx.journal.lose_sample();
        }
        self.open(scope, sample.head.stretch).samples.add_running(scope, sample);
    }

    pub fn end(&mut self, scope: &mut Scope, event: &StallEnded) {
        if self.open.len() >= MOST_OPEN && !self.open.contains_key(&event.stretch.began) {
            return scope.cx.journal.lose_stall();
        }
        let open = self.open.entry(event.stretch.began).or_default();
        (open.has_ended, open.over_at) = (true, Some(event.ended));
        open.reports.ask(scope, &self.passes, Report::Ended, event.stretch, event.ended);
    }

    /// Looks at the loop's current stretch. `head` was read after `now`. Returns whether the process's
    /// marker should be attached.
    pub fn scan(&mut self, scope: &mut Scope, head: Head, now: u64, is_last: bool) -> bool {
        self.end_past_stretches(scope, &head, now);
        let sample_after_ns = scope.cx.settings.sample_after().as_nanos() as u64;
        let age_ns = head.stretch_age(now).filter(|&age_ns| {
            age_ns >= sample_after_ns
                && self.open.len() < MOST_OPEN
                && scope.row.of().is_some()
                && !self.has_lost_its_fd(scope, &head, age_ns, now)
        });
        let wants_marker = age_ns.is_some_and(|age_ns| {
            self.follow(scope, head, age_ns, now, is_last);
            let moved_at = self.open(scope, head.stretch.began).samples.between_callbacks_at;
            self.passes.look_inside(scope, &head, moved_at, now)
        });
        self.take_answers(scope);
        wants_marker
    }

    fn follow(&mut self, scope: &mut Scope, mut head: Head, age_ns: u64, now: u64, is_last: bool) {
        self.open(scope, head.stretch.began);
        let open = self.open.entry(head.stretch.began).or_default();
        open.reports.is_in_callback |= self.parking.is_in_callback(scope, &head);
        open.samples.take_if_due(scope, &head, age_ns, now);
        open.samples.look_if_due(scope, &self.allowance, &head, now);
        scope.cx.backend.loops().advance(&mut head, now);
        open.seen = Some((head.stretch, now));
        let is_stall = age_ns >= scope.cx.settings.threshold_ns();
        // Only a stack can tell the phase of a loop that was busy at attach, or has no phase uprobes.
        let needs_phase = (is_stall || head.stretch.has(Stretch::BEFORE_TRACE))
            && scope.target.uprobes.has_phases();
        open.needs_phase = needs_phase.then_some(ThreadSlot(head.holder));
        if is_stall || needs_phase {
            open.samples.read_all(&head.stretch);
        }
        let is_news = !open.samples.are_mostly_unnamed() || age_ns >= OVERLOADED_REPORT_NS;
        if is_stall && (is_last || (is_news && open.reports.is_due(now))) {
            let kind = if is_last { Report::CutShort } else { Report::SoFar };
            open.reports.ask(scope, &self.passes, kind, head.stretch, now);
        }
    }

    /// Ends the loop if its fd has been closed. Even the system call probes miss a close by another thread.
    fn has_lost_its_fd(&mut self, scope: &mut Scope, head: &Head, age_ns: u64, now: u64) -> bool {
        if head.site.kind != WaitKind::Epoll || head.holder == 0 || now < self.fd_check_due {
            return false;
        } else if is_closed(scope.holder(head), head.site.fd) {
            scope.end_loop(head);
            return true;
        }
        self.fd_check_due = now + (age_ns / 8).min(FD_CHECK_GAP_NS);
        false
    }

    /// Gives up on the end of each stretch that is long over. One that was reported is ended with
    /// what was last seen of it.
    fn end_past_stretches(&mut self, scope: &mut Scope, head: &Head, now: u64) {
        for (_, open) in self
            .open
            .iter_mut()
            .filter(|(began, it)| **began != head.stretch.began && !it.has_ended)
        {
            open.has_ended = now > *open.over_at.get_or_insert(now) + GRACE_NS;
            if let Some((stretch, at)) =
                open.seen.filter(|_| open.has_ended && open.reports.has_begun())
            {
                open.reports.ask(scope, &self.passes, Report::Ended, stretch, at);
            }
        }
    }

    /// Takes each stretch as far as the reader's answers allow. Their Records keep their order.
    pub fn take_answers(&mut self, scope: &mut Scope) {
        let mut is_first = true;
        self.open.retain(|&began, open| {
            if let Some(stretch) = open.reports.asked_for() {
                open.samples.read_to_end(stretch);
            }
            open.samples.take_answers(scope, &mut self.allowance);
            if let Some((thread, phase)) = open
                .needs_phase
                .filter(|_| open.over_at.is_none())
                .zip(open.samples.evidence().phase())
            {
                scope.cx.backend.threads().tell(thread, Hint::Phase(began, phase));
            }
            if is_first {
                open.reports.advance(scope, &open.samples, &mut self.parking);
            }
            is_first &= open.reports.is_idle();
            let is_done = open.has_ended && open.reports.is_idle();
            if is_done && open.samples.evidence().samples > 0 {
                self.saturation.note(&open.samples.evidence().runs, &scope.cx.settings);
            }
            if is_done && !open.reports.is_of_slow_callback {
                open.samples.looks.were_in_vain(&mut self.allowance, scope.cx.now());
            }
            !is_done
        });
    }

    pub fn awaits_answers(&self) -> bool {
        self.open.values().any(|open| !open.reports.is_idle())
    }
}
