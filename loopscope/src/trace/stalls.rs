//! Follows stretches that are getting long, and reports them as stalls while they last and when
//! they end.

use loopscope_common::account::{Head, Stretch};
use loopscope_common::thread::Thread;
use loopscope_common::wire::{Sample, StallEnded, sample_gap};

use super::detail;
use super::parking;
use super::python::Stay;
use super::sampling::{Unread, holder};
use super::target::Target;
use super::tracer::Tracer;
use super::watch::{Watch, rules_of};
use crate::analysis::evidence::Evidence;
use crate::analysis::stall::{Lengths, MOST_STACKS, MOST_STACKS_SO_FAR, describe};
use crate::probe::CLOCK_PERIOD;
use crate::probe::slots::field;
use crate::record::{Body, LimitKind};
use crate::runtime::libuv::next_timer_ns;

/// A stall is reported this often at first, and less often as it goes on.
const REPORT_GAP_NS: std::ops::Range<u64> = 250_000_000..1_000_000_000;
/// How long to wait for the message that ends a stretch before taking it as lost.
const GRACE_NS: u64 = 100_000_000;
/// Samples that are read at once, this close together, may show one instant of a thread.
const SAME_INSTANT_NS: u64 = 1_000_000;
/// The heap moves on, so samples are not left unread for long, whatever the threshold.
const MOST_UNREAD: usize = 12;
const UNSEEN: &str = "Some stalls may be missed: at the light level, long runs without a sleep \
                      could not be told from busy polling; --level full sees them all.";

#[derive(Default)]
pub struct OpenStretch {
    /// Given when it is first reported.
    id: Option<u64>,
    unread: Vec<Unread>,
    evidence: Evidence,
    /// The stretch as it was last seen, and when.
    seen: Option<(Stretch, u64)>,
    /// When it was first found to be over. The message that says so may not have been read yet.
    over_at: Option<u64>,
    report_due: u64,
    sampled_at: u64,
    stay: Stay,
    /// When a sample was last read at once, and the callback that it showed.
    last_read: (u64, Option<u64>),
    /// It was reported as ended when the thread left its loop.
    is_closed: bool,
    /// Its thread was seen asleep where only a callback of the loop can be.
    is_in_callback: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Report {
    SoFar,
    /// It goes on, and the trace does not.
    CutShort,
    Ended,
}

impl OpenStretch {
    pub fn seems_to_write(&self) -> bool {
        let mut names = self.evidence.frames.iter().filter_map(|frame| frame.function.as_deref());
        names
            .any(|name| ["write", "Write", "flush", "Flush"].iter().any(|word| name.contains(word)))
    }
}

impl Watch {
    fn stretch(&mut self, began: u64) -> &mut OpenStretch {
        self.rest = None;
        self.open.entry(began).or_default()
    }
}

impl Tracer {
    pub fn take_sample(&mut self, sample: &Sample) {
        self.keep(sample.head.loop_slot, sample.head.stretch, Unread::running(sample));
    }

    /// Adds a sample to the stretch that began at `began`.
    fn keep(&mut self, slot: u32, began: u64, mut sample: Unread) -> Option<()> {
        let watch = self.watches.get_mut(&slot).filter(|watch| watch.row.shown.is_some())?;
        watch.rest = None;
        let open = watch.open.entry(began).or_default();
        let image = self.targets.get_mut(&watch.pid).and_then(|target| target.image.as_mut());
        if let Some(image) = image.filter(|image| image.reader.must_read_at_once()) {
            let now = self.probes.now();
            let mut head = self.probes.head(slot);
            head.advance_to(now, &rules_of(&self.probes, &head));
            let stack = sample.read_at_once(&self.probes, image, slot, began);
            let (at, callback) =
                std::mem::replace(&mut open.last_read, (self.probes.now(), stack.callback));
            if now < at + SAME_INSTANT_NS && callback == stack.callback {
                stack.callback = None;
            }
            // It may have imported an extension, or started this thread, since the map was read.
            let outermost = stack.native.last().filter(|_| open.unread.len() < 2);
            if outermost.is_some_and(|frame| image.modules.at(frame.pc).is_none()) {
                image.modules.refresh(&mut self.binaries);
            }
            watch.driver.library = stack.library.or(watch.driver.library);
            if !watch.driver.is_programs() && !open.stay.note(stack, &head.stretch, now) {
                return None;
            }
        }
        open.unread.push(sample);
        Some(())
    }

    /// Whether a stretch or a spin is being sampled whose stacks cannot wait.
    pub fn is_reading_at_once(&self) -> bool {
        let stretching = self.watches.values().filter(|watch| {
            watch.open.values().any(|open| {
                open.over_at.is_none() && (open.stay.is_on() || watch.driver.is_programs())
            })
        });
        let spinning = self.hunts.keys().filter_map(|slot| Some(self.members.get(slot)?.pid));
        let mut pids = stretching.map(|watch| watch.pid).chain(spinning);
        pids.any(|pid| self.targets.get(&pid).is_some_and(Target::must_read_at_once))
    }

    pub fn stall_ended(&mut self, event: &StallEnded) {
        self.report(event.loop_slot, &event.stretch, event.ended, Report::Ended);
        if let Some(watch) = self.watches.get_mut(&event.loop_slot) {
            watch.open.remove(&event.stretch.began);
        }
    }

    /// Looks at a loop's current stretch. `head` was read after `now`.
    pub fn scan(&mut self, mut head: Head, now: u64, is_last: bool) -> Option<()> {
        self.close_stale(&head, now);
        let age = head.stretch_age(now).filter(|&age| age >= self.sample_after_ns)?;
        if self.watches.get(&head.slot)?.row.shown.is_none()
            || head.stretch.began < self.levels.resumed_at
        {
            return None;
        }
        if self.confirm_loop(&head, age, now).is_some() {
            self.look_for_passes(&head, age, now);
        }
        if head.is_fd_closed(&rules_of(&self.probes, &head)) {
            return None;
        }
        let watch = self.watches.get_mut(&head.slot)?;
        let target = self.targets.get(&watch.pid)?;
        let is_in_callback = parking::is_in_callback(&self.probes, watch, &head);
        let open = watch.stretch(head.stretch.began);
        open.is_in_callback |= is_in_callback;
        let since_sample = now.saturating_sub(open.sampled_at.max(head.stretch.began));
        let mut asleep = None;
        if since_sample >= sample_gap(age) {
            open.sampled_at = now;
            if head.stretch.off.is_voluntary() {
                asleep = Unread::asleep(&self.probes, target, &head, age, since_sample);
            }
            if let Some(fd) = head.stretch.callbacks.fd.checked_sub(1) {
                open.evidence
                    .note_read(fd, || detail::of_fd(&self.probes, holder(&self.probes, &head), fd));
            }
            let timer =
                target.image.as_ref().and_then(|image| next_timer_ns(&image.memory, head.uv_loop));
            open.evidence.note_timer(timer);
        }
        head.advance_to(now, &rules_of(&self.probes, &head));
        open.seen = Some((head.stretch, now));
        let is_stall = age >= self.settings.threshold.as_nanos() as u64;
        let is_due = is_stall && (now >= open.report_due || is_last);
        // Only a stack can tell the phase of a loop that was busy at attach, or has no phase uprobes.
        let needs_phase =
            (is_stall || head.stretch.has(Stretch::BEFORE_TRACE)) && target.has_phases();
        let is_full = open.unread.len() >= MOST_UNREAD;
        if let Some(sample) = asleep {
            self.keep(head.slot, head.stretch.began, sample);
        }
        if is_stall || needs_phase || is_full {
            let phase = self.read_samples(head.slot, &head.stretch)?.evidence.phase();
            if let Some(phase) = phase.filter(|_| needs_phase) {
                self.probes.threads.slots.set(head.holder, field!(Thread, rules.phase), phase);
                self.probes.threads.slots.set(
                    head.holder,
                    field!(Thread, rules.phase_stretch),
                    head.stretch.began,
                );
            }
        }
        if is_due {
            self.report(
                head.slot,
                &head.stretch,
                now,
                if is_last { Report::CutShort } else { Report::SoFar },
            );
        }
        Some(())
    }

    fn read_samples(&mut self, slot: u32, stretch: &Stretch) -> Option<&mut OpenStretch> {
        let watch = self.watches.get_mut(&slot)?;
        let target = self.targets.get_mut(&watch.pid)?;
        let open = watch.stretch(stretch.began);
        if let Some(image) =
            target.image.as_mut().filter(|_| open.evidence.samples == 0 && !open.unread.is_empty())
        {
            image.modules.refresh(&mut self.binaries);
        }
        for sample in open.unread.drain(..) {
            sample.read(target, stretch.has(Stretch::STARTUP), &mut open.evidence);
        }
        Some(open)
    }

    fn report(&mut self, slot: u32, stretch: &Stretch, until: u64, kind: Report) -> Option<()> {
        let watch = self.watches.get(&slot).filter(|_| stretch.began >= self.levels.resumed_at)?;
        let (of, span) = (watch.row.of()?, stretch.began..until);
        let (duration_ns, threshold_ns) =
            (until.saturating_sub(stretch.began), self.settings.threshold.as_nanos() as u64);
        if !self.journal.admits(duration_ns) {
            return None;
        }
        // Passes that no probe saw can hide only in time on the CPU.
        let ran_ns = duration_ns.saturating_sub(stretch.off_ns.iter().sum());
        let unseen_ns = if stretch.has(Stretch::STARTUP) {
            0
        } else {
            watch.unseen.within(span.clone()).min(ran_ns)
        };
        let is_counted = watch.unmarked.within(span.clone()) > watch.unseen.within(span);
        // The count places each end only to within a tick, and both errors shorten the stall.
        let uncertain_ns =
            unseen_ns + if is_counted { 2 * CLOCK_PERIOD.as_nanos() as u64 } else { 0 };
        if duration_ns - unseen_ns < threshold_ns / 2 {
            if kind == Report::Ended {
                let target = self.targets.get_mut(&of.pid)?;
                target.limit(LimitKind::StallsMissed, UNSEEN);
                target.announce(&mut self.journal, until);
            }
            return None;
        }
        self.read_samples(slot, stretch)?;
        let (watch, target) = (self.watches.get_mut(&slot)?, self.targets.get_mut(&of.pid)?);
        let may_park = parking::may_park(watch);
        let open = watch.open.get_mut(&stretch.began)?;
        open.evidence.began_unwatched =
            self.levels.coverage(stretch.began..until, &watch.unseen).no_calls_ns > 0;
        open.evidence.place_new_frames(|frames| target.place(frames));
        let (mut stretch, mut until, mut kind) = (*stretch, until, kind);
        if target.must_read_at_once() && !watch.driver.is_programs() {
            let stay = open.stay.cut(&watch.driver, &stretch, until).filter(|_| !open.is_closed);
            (stretch, until) = stay.filter(|(stay, until)| *until >= stay.began + threshold_ns)?;
            if open.stay.is_over() {
                (kind, open.is_closed) = (Report::Ended, true);
            }
        }
        let duration_ns = until.saturating_sub(stretch.began);
        let slow_ns = self.settings.slow_callback.as_nanos() as u64;
        let lengths = Lengths { threshold_ns, slow_ns };
        let most_stacks = match kind {
            Report::SoFar => MOST_STACKS_SO_FAR,
            _ if self.settings.all_stacks => usize::MAX,
            _ => MOST_STACKS,
        };
        let mut stall = describe(&stretch, duration_ns, &open.evidence, lengths, most_stacks);
        // Fewer samples are read in time than are taken, which may be too few to show saturation.
        if target.must_read_at_once() && open.evidence.runs.show_no_slow_callback(threshold_ns) {
            stall.culprit = None;
        }
        open.report_due = until + (duration_ns / 4).clamp(REPORT_GAP_NS.start, REPORT_GAP_NS.end);
        if may_park && open.id.is_none() && !open.is_in_callback && parking::seems_parked(&stall) {
            return self.park(slot, stretch.began);
        }
        watch.row.ledger.stalls += u64::from(open.id.is_none());
        stall.uncertain_ns = (uncertain_ns > 0).then_some(uncertain_ns);
        (stall.of, stall.ongoing) = (of, kind != Report::Ended);
        stall.id = *open.id.get_or_insert_with(|| self.journal.next_stall());
        let blamed = stall.blamed().filter(|_| self.journal.takes_source);
        stall.source = blamed.and_then(|frame| target.excerpt(frame));
        watch.row.culprits.note(&stall);
        if target.announced.is_some() {
            target.announce(&mut self.journal, until);
        }
        self.journal.write(stretch.began, Body::Stall(Box::new(stall)));
        Some(())
    }

    /// Forgets stretches that are over. One that was reported and whose end was lost is closed
    /// with what was last seen of it.
    fn close_stale(&mut self, head: &Head, now: u64) -> Option<()> {
        let open = self.watches.get_mut(&head.slot)?.open.iter_mut();
        let stale: Vec<_> = open
            .filter(|(began, _)| **began != head.stretch.began)
            .filter_map(|(&began, open)| {
                (now > *open.over_at.get_or_insert(now) + GRACE_NS)
                    .then_some((began, open.id.and(open.seen)))
            })
            .collect();
        for (began, reported) in stale {
            if let Some((stretch, at)) = reported {
                self.report(head.slot, &stretch, at, Report::Ended);
            }
            self.watches.get_mut(&head.slot)?.open.remove(&began);
        }
        Some(())
    }
}
