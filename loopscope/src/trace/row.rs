//! What a loop and a group of threads have in common: a `loop` Record, intervals, waste and a summary.

use std::ops::Range;

use loopscope_common::activity::Counts;

use super::journal::Journal;
use super::target::Target;
use super::waste::Sources;
use crate::analysis::culprits::Culprits;
use crate::analysis::ledger::{Coverage, Ledger, Reading};
use crate::record::{self, Body, Interval, LoopRef, Summary};

const CULPRITS_LISTED: usize = 20;

#[derive(Default)]
pub struct Row {
    /// Its last `loop` Record; `None` while it is not shown.
    pub shown: Option<record::Loop>,
    pub ledger: Ledger,
    pub culprits: Culprits,
    /// The calls and CPU time of all the threads that have served it.
    pub counts: Counts,
    pub sources: Sources,
    began: u64,
    pub reported_until: u64,
}

impl Row {
    pub fn of(&self) -> Option<LoopRef> {
        self.shown.as_ref().map(|shown| shown.of)
    }

    /// Writes a `loop` Record, if it says anything new.
    pub fn show(&mut self, next: record::Loop, began: u64, now: u64, journal: &mut Journal) {
        if self.shown.as_ref() != Some(&next) {
            if self.shown.is_none() {
                (self.began, self.reported_until) = (began, began);
            }
            journal.write(if self.shown.is_some() { now } else { began }, Body::Loop(next.clone()));
            self.shown = Some(next);
        }
    }

    /// `reading` holds up to `until`.
    pub fn write_interval(
        &mut self,
        reading: Reading,
        until: u64,
        coverage: impl FnOnce(Range<u64>) -> Coverage,
        mut target: Option<&mut Target>,
        journal: &mut Journal,
    ) {
        let Some(of) = self.of() else { return };
        let began = std::mem::replace(&mut self.reported_until, until);
        let reading = Reading { counts: self.counts, ..reading };
        let Some((figures, totals, mut wastes)) =
            self.ledger.interval(reading, coverage(began..until))
        else {
            return;
        };
        journal.write(began, Body::Interval(Box::new(Interval { of, figures, totals })));
        if let Some(target) = target.as_mut().filter(|_| !wastes.is_empty()) {
            self.sources.evidence.place_new_frames(|frames| target.place(frames));
        }
        for mut waste in wastes.drain(..) {
            waste.of = of;
            self.sources.explain(&mut waste);
            let culprit = waste.culprit.as_ref().filter(|_| journal.takes_source);
            waste.source = culprit.and_then(|frame| target.as_mut()?.excerpt(frame));
            journal.write(began, Body::Waste(Box::new(waste)));
        }
    }

    pub fn write_summary(&self, journal: &mut Journal) {
        let Some(shown) = &self.shown else { return };
        let figures = self.ledger.whole();
        let summary = Summary {
            of: shown.of,
            figures,
            stalls: self.ledger.stalls,
            culprits: self.culprits.top(CULPRITS_LISTED),
            model: shown.model,
        };
        journal.write(self.began, Body::Summary(Box::new(summary)));
    }
}
