//! What a loop and a group of threads have in common: a `loop` Record, intervals, waste and a summary.

use loopscope_common::activity::Counts;

use super::failing::Failures;
use super::heap::HeapWatch;
use super::profile::Profiler;
use super::waste::WasteSources;
use crate::analysis::culprits::Culprits;
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::{Ledger, Reading};
use crate::analysis::profile::Hot;
use crate::analysis::routes::StalledRoutes;
use crate::record::{self, Body, Figures, Interval, LoopRef, Profile, Stall, Summary};
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

const CULPRITS_LISTED: usize = 20;

#[derive(Default)]
pub struct Row {
    /// Its last `loop` Record; `None` while it is not shown.
    shown: Option<record::Loop>,
    ledger: Ledger,
    culprits: Culprits,
    routes: StalledRoutes,
    /// The calls and CPU time of all the threads that have served it.
    counts: Counts,
    pub waste: WasteSources,
    pub failures: Failures,
    /// Only a loop gives it samples.
    pub profiler: Profiler,
    pub heap: HeapWatch,
    /// That of its last interval.
    utilization: f64,
    began: u64,
    reported_until: u64,
}

impl Row {
    pub fn shown(&self) -> Option<&record::Loop> {
        self.shown.as_ref()
    }

    pub fn of(&self) -> Option<LoopRef> {
        self.shown().map(|shown| shown.of)
    }

    pub fn add(&mut self, counts: Counts) {
        self.counts = self.counts.plus(counts);
        self.profiler.lose(counts.lost_profile_samples);
    }

    pub fn cpu_ns(&self) -> u64 {
        self.counts.cpu_ns
    }

    pub fn utilization(&self) -> f64 {
        self.utilization
    }

    pub fn note_stall(&mut self, stall: &Stall, is_new: bool) {
        self.ledger.stalls += u64::from(is_new);
        self.culprits.note(stall);
        self.routes.note(stall);
    }

    /// Writes a `loop` Record, if it says anything new.
    pub fn show(&mut self, cx: &mut Context, next: record::Loop, began: u64, now: u64) {
        if self.shown.as_ref() != Some(&next) {
            if self.shown.is_none() {
                (self.began, self.reported_until) = (began, began);
            }
            cx.journal
                .write(if self.shown.is_some() { now } else { began }, Body::Loop(next.clone()));
            self.shown = Some(next);
        }
    }

    /// `reading` holds up to `until`, and lacks the counts and the losses. `unseen` is when nothing saw
    /// the passes. Returns when the interval began.
    pub fn write_interval(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        reading: Reading,
        until: u64,
        unseen: &Gaps,
        is_last: bool,
    ) -> u64 {
        let (began, lost) = (std::mem::replace(&mut self.reported_until, until), cx.lost());
        let reading =
            Reading { counts: self.counts, lost: lost.all, lost_samples: lost.samples, ..reading };
        let coverage = cx.levels.coverage(began..until, target.uprobes.phase_gaps(), unseen);
        let Some(of) = self.of() else { return began };
        let mut span = Profile { of, ..Profile::default() };
        if let Some((mut figures, totals, wastes)) = self.ledger.interval(reading, coverage) {
            figures.failing = self.failures.take(&figures);
            figures.heap = self.heap.of_interval(cx, &figures, self.profiler.take_gc_ns());
            self.utilization = figures.utilization;
            (span.duration_ns, span.busy_ns) = (figures.duration_ns, figures.busy_ns);
            cx.journal.write(began, Body::Interval(Box::new(Interval { of, figures, totals })));
            self.waste.write(target, of, wastes, began);
        }
        // Not sooner, as it would delay the first interval. Most processes of a host never stall.
        if !cx.settings.policy.is_open_ended {
            target.index_symbols();
        }
        self.profiler.end_interval(cx, target, began, &span, is_last);
        began
    }

    pub fn write_summary(&self, cx: &mut Context, target: &mut Target) {
        let Some(shown) = &self.shown else { return };
        let (failing, heap) = (self.failures.last.clone(), self.heap.whole());
        let figures = Figures { failing, heap, ..self.ledger.whole() };
        let hot = target.take_hot(shown.of.id);
        let summary = Summary {
            of: shown.of,
            figures,
            stalls: self.ledger.stalls,
            culprits: self.culprits.top(CULPRITS_LISTED),
            hot: hot.top(Hot::LISTED),
            routes: self.routes.top(&hot),
            model: shown.model,
        };
        cx.journal.write(self.began, Body::Summary(Box::new(summary)));
    }
}
