//! Histograms on bounds that are the same on every host, so that they add up.

use super::model::Value;

/// In seconds.
pub const LAG: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
pub const STALL: &[f64] = &[0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
pub const POOL_WAIT: &[f64] = &[0.0001, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0];

/// Lag is that of imaginary events that arrive at this rate.
const EVENTS_A_SECOND: f64 = 1000.0;

#[derive(Default)]
pub struct Histogram {
    bounds: &'static [f64],
    /// At most each bound, and then in all. Events of lag come in fractions.
    counts: Vec<f64>,
    sum: f64,
}

impl Histogram {
    pub fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0.0; bounds.len() + 1], sum: 0.0 }
    }

    fn each(&mut self) -> impl Iterator<Item = (f64, &mut f64)> {
        self.bounds.iter().copied().chain([f64::INFINITY]).zip(&mut self.counts)
    }

    pub fn add(&mut self, seconds: f64, count: f64) {
        self.each().filter(|(bound, _)| seconds <= *bound).for_each(|(_, all)| *all += count);
        self.sum += seconds * count;
    }

    /// Events that arrive while the loop waits for them.
    pub fn add_wait(&mut self, seconds: f64) {
        self.add(0.0, seconds * EVENTS_A_SECOND);
    }

    /// Events that arrive in stretches of this length, and so wait anything from 0 to that.
    pub fn add_stretches(&mut self, seconds: f64, count: f64) {
        self.each().for_each(|(bound, all)| *all += seconds.min(bound) * count * EVENTS_A_SECOND);
        self.sum += seconds * seconds / 2.0 * count * EVENTS_A_SECOND;
    }

    pub fn value(&self) -> Value {
        let counts = self.counts.iter().map(|count| count.round() as u64).collect();
        Value::Histogram { bounds: self.bounds, counts, sum: self.sum }
    }
}
