//! An overloaded loop has one long stretch after another, each of many short callbacks. Naming all of
//! their stacks would take much of a core, and tell no more than the profile does. So once a loop is
//! known to be like that, a sample is named only if its callback lasts.

use crate::analysis::evidence::Runs;
use crate::reader::Sample;
use crate::trace::Settings;

/// So many such stretches in a row show it.
const LEAST_STRETCHES: u32 = 8;
/// A callback lasts if it may have had so many samples in a row.
const LASTING: usize = 4;

/// Of one loop.
#[derive(Default)]
pub struct Saturation {
    stretches: u32,
}

impl Saturation {
    /// Takes a stretch whose samples have been read.
    pub fn note(&mut self, runs: &Runs, settings: &Settings) {
        self.stretches = match runs.count > 1 && runs.longest < settings.threshold_ns() / 4 {
            true => (self.stretches + 1).min(2 * LEAST_STRETCHES),
            false => self.stretches.saturating_sub(1),
        };
    }

    pub fn is_known(&self, settings: &Settings) -> bool {
        self.stretches >= LEAST_STRETCHES && settings.profile_hz.is_some() && !settings.all_stacks
    }
}

/// Sorts the samples of one stretch by whether their callback lasts.
#[derive(Default)]
pub struct Sorter {
    callback: Option<u64>,
    /// The samples of that callback, and those of them that wait for more.
    count: usize,
    held: Vec<Sample>,
}

impl Sorter {
    /// Adds the samples that can now be sorted to `sorted`, in order.
    pub fn add(&mut self, sample: Sample, callback: Option<u64>, sorted: &mut Vec<Sample>) {
        if callback.zip(self.callback).is_some_and(|(new, old)| new != old) {
            self.flush(sorted);
            self.count = 0;
        }
        (self.callback, self.count) = (callback.or(self.callback), self.count + 1);
        self.held.push(sample);
        if self.is_lasting() {
            sorted.append(&mut self.held);
        }
    }

    pub fn is_lasting(&self) -> bool {
        self.count >= LASTING
    }

    /// Takes those that wait to be of a short callback.
    pub fn flush(&mut self, sorted: &mut Vec<Sample>) {
        sorted.extend(self.held.drain(..).map(|sample| sample.left_unnamed(self.callback)));
    }
}
