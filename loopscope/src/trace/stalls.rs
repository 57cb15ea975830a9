//! Follows stretches that are getting long: takes their stacks, and reports them as stalls while
//! they last and when they end.

use loopscope_common::account::{Head, Off, Phase, Stretch};
use loopscope_common::thread::Thread;
use loopscope_common::wire::{Sample, StallEnded, sample_gap};

use super::journal::Journal;
use super::target::Target;
use super::tracer::Tracer;
use super::watch::{Watch, phase_hint};
use crate::analysis::stall::{Evidence, describe};
use crate::probe::Probes;
use crate::probe::slots::field;
use crate::process::Tid;
use crate::record::Body;
use crate::stack::capture::Capture;
use crate::stack::native::Unwinder;

/// A stall is reported this often at first, and less often as it goes on.
const REPORT_GAP_NS: std::ops::Range<u64> = 250_000_000..1_000_000_000;
/// How long to wait for the message that ends a stretch before taking it as lost.
const GRACE_NS: u64 = 100_000_000;

pub struct OpenStretch {
    began: u64,
    /// Given when it is first reported.
    id: Option<u64>,
    evidence: Evidence,
    /// The stretch as it was last seen, and when.
    seen: Option<(Stretch, u64)>,
    report_due: u64,
    sample_due: u64,
}

impl Watch {
    fn stretch(&mut self, began: u64) -> &mut OpenStretch {
        let index = self.open.iter().position(|open| open.began == began).unwrap_or_else(|| {
            let evidence = Evidence::default();
            self.open.push(OpenStretch {
                began,
                id: None,
                evidence,
                seen: None,
                report_due: 0,
                sample_due: 0,
            });
            self.open.len() - 1
        });
        &mut self.open[index]
    }

    fn report(&mut self, stretch: &Stretch, until: u64, ongoing: bool, journal: &mut Journal) {
        let Some(of) = self.of() else { return };
        self.ledger.stalls += u64::from(self.stretch(stretch.began).id.is_none());
        let open = self.stretch(stretch.began);
        let mut stall = describe(of, stretch, until.saturating_sub(stretch.began), &open.evidence);
        stall.id = *open.id.get_or_insert_with(|| journal.next_stall());
        stall.ongoing = ongoing;
        open.report_due =
            until + (stall.duration_ns / 4).clamp(REPORT_GAP_NS.start, REPORT_GAP_NS.end);
        journal.write(stretch.began, Body::Stall(Box::new(stall)));
    }

    /// Forgets stretches that are over. One that was reported and whose end was lost is closed
    /// with what was last seen of it.
    fn close_stale(&mut self, current: u64, now: u64, journal: &mut Journal) {
        let is_stale = |open: &OpenStretch| {
            open.began != current && now > open.seen.map_or(open.began, |(_, at)| at) + GRACE_NS
        };
        let unended = self.open.iter().filter(|open| is_stale(open) && open.id.is_some());
        for (stretch, at) in unended.filter_map(|open| open.seen).collect::<Vec<_>>() {
            self.report(&stretch, at, false, journal);
        }
        self.open.retain(|open| !is_stale(open));
    }
}

impl Tracer {
    /// A stack that the clock took of a running thread.
    pub fn take_sample(&mut self, sample: &Sample) {
        let Some(watch) = self.watches.get_mut(&sample.head.account) else { return };
        let Some(target) = self.targets.get_mut(&watch.pid).filter(|_| watch.shown.is_some())
        else {
            return;
        };
        let open = watch.stretch(sample.head.stretch);
        let capture = Capture::from_sample(sample);
        study(&self.probes, target, &mut self.unwinder, sample.head.thread, &capture, open);
    }

    pub fn stall_ended(&mut self, event: &StallEnded) {
        let Some(watch) = self.watches.get_mut(&event.account) else { return };
        watch.report(&event.stretch, event.ended, false, &mut self.journal);
        watch.open.retain(|open| open.began != event.stretch.began);
    }

    /// Looks at a loop's current stretch. `head` was read after `now`.
    pub fn scan(&mut self, mut head: Head, now: u64, is_last: bool) {
        let Some(watch) = self.watches.get_mut(&head.slot).filter(|watch| watch.shown.is_some())
        else {
            return;
        };
        watch.close_stale(head.stretch.began, now, &mut self.journal);
        let Some(age) = head.deaf_for(now).filter(|&age| age >= self.sample_after_ns) else {
            return;
        };
        let watch_pid = watch.pid;
        let open = watch.stretch(head.stretch.began);
        if head.stretch.off.is_voluntary()
            && now >= open.sample_due
            && let Some(target) = self.targets.get_mut(&watch_pid)
            && let Some(capture) = capture_asleep(&self.probes, target, &head)
        {
            open.sample_due = now + sample_gap(age);
            study(&self.probes, target, &mut self.unwinder, head.holder, &capture, open);
        }
        head.settle(now, phase_hint(&self.probes, &head));
        open.seen = Some((head.stretch, now));
        if age >= self.settings.threshold.as_nanos() as u64 && (now >= open.report_due || is_last) {
            watch.report(&head.stretch, now, true, &mut self.journal);
        }
    }
}

/// The stack of a thread that is asleep in a stretch, if it stays asleep while that is copied.
fn capture_asleep(probes: &Probes, target: &Target, head: &Head) -> Option<Capture> {
    let tid = Tid(probes.threads.slots.get(head.holder, field!(Thread, tid)));
    let task = probes.task(tid).filter(|task| task.off != Off::No)?;
    let capture = Capture::from_memory(task.registers, &target.image.as_ref()?.memory)?;
    let began = probes
        .accounts
        .slots
        .get(head.slot, field!(loopscope_common::account::Account, head.stretch.began));
    (task.slept_until(&probes.task(tid)?) && began == head.stretch.began).then_some(capture)
}

fn study(
    probes: &Probes,
    target: &mut Target,
    unwinder: &mut Unwinder,
    thread: u32,
    capture: &Capture,
    open: &mut OpenStretch,
) -> Option<()> {
    let (image, libuv) = (target.image.as_ref()?, target.libuv.as_ref()?);
    let frames = unwinder.unwind(&image.modules, capture.registers(), &capture.over(&image.memory));
    // The outermost `uv_run` is the loop's own.
    let phase = frames.iter().rev().find_map(|frame| {
        let (module, address) = image.modules.at(frame.pc)?;
        std::sync::Arc::ptr_eq(&module.elf, &libuv.elf)
            .then(|| libuv.layout.phase_of_return(address))?
    });
    let account = probes.threads.slots.get(thread, field!(Thread, account));
    let stretch = probes
        .accounts
        .slots
        .get(account, field!(loopscope_common::account::Account, head.stretch));
    let is_startup = stretch.began == open.began && stretch.has(Stretch::STARTUP);
    // Before its first poll a loop can only have run timers. Any other `uv_run` is a nested one.
    let phase = match phase.map(Phase::from) {
        Some(phase) if !is_startup || phase == Phase::Timers => phase,
        _ if is_startup => Phase::Outside,
        _ => return None,
    };
    open.evidence.phase = Some(phase);
    if stretch.began == open.began && stretch.has(Stretch::BEFORE_TRACE) && target.has_phases() {
        probes.threads.slots.set(thread, field!(Thread, rules.phase), phase);
    }
    Some(())
}
