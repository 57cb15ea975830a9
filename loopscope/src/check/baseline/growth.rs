//! Which functions the time has gone to, where busy time has regressed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::compare::matches;
use super::{Baseline, Name, ms};
use crate::analysis::evidence::share;
use crate::check::checkout::Checkout;
use crate::check::run::Run;
use crate::check::verdict::Grown;
use crate::record::Frame;

pub const MOST_FUNCTIONS: usize = 50;
const MOST_NAMED: usize = 3;
/// A function is named if it has this share of the gain, and its own gain is this many times the
/// error that sampling alone would give it.
const LEAST_SHARE: f64 = 0.15;
const LEAST_ERRORS: f64 = 3.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    #[serde(flatten)]
    pub name: Name,
    /// The busy time that was blamed on it in each run, as estimated from samples.
    pub busy_ms: Vec<f64>,
    /// At its heaviest line in the first run that had it.
    #[serde(skip)]
    frame: Frame,
}

/// Those that took the most time, by name.
pub fn functions(runs: &[Run], checkout: &Checkout) -> Vec<Function> {
    let mut all = BTreeMap::new();
    for (at, run) in runs.iter().enumerate() {
        // Samples count the time for which a thread was kept from its CPU too.
        let own_ns = share(run.hot.busy_ns, run.busy_ns, run.wall_busy_ns);
        for spot in run.hot.top(4 * MOST_FUNCTIONS) {
            let new = || (spot.culprit.clone(), vec![0; runs.len()]);
            let sum =
                &mut all.entry(Name::of_frame(&spot.culprit, checkout)).or_insert_with(new).1[at];
            *sum = u64::saturating_add(*sum, (spot.share * own_ns as f64) as u64);
        }
    }
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_by_key(|(_, (_, ns))| Reverse(ns.iter().copied().fold(0, u64::saturating_add)));
    all.truncate(MOST_FUNCTIONS);
    all.sort();
    let function = |(name, (frame, ns)): (Name, (Frame, Vec<u64>))| Function {
        name,
        busy_ms: ns.into_iter().map(ms).collect(),
        frame,
    };
    all.into_iter().map(function).collect()
}

/// `scaled` turns one side's times for each run into the figure that was compared.
pub fn grown(
    before: &Baseline,
    after: &Baseline,
    scaled: impl Fn(&Baseline, &[f64]) -> Vec<f64>,
) -> Vec<Grown> {
    let mean =
        |of: &Baseline, ms: &[f64]| scaled(of, ms).iter().sum::<f64>() / of.events.len() as f64;
    // The variance of that mean, as the number of samples follows a Poisson distribution.
    let variance = |of: &Baseline, ms: &[f64]| {
        let runs = of.events.len();
        mean(of, ms) * mean(of, &vec![of.sample_ms; runs]) / runs as f64
    };
    let whole_gain = mean(after, &after.busy_ms) - mean(before, &before.busy_ms);
    let names = |of: &Baseline| Vec::from_iter(of.functions.iter().map(|it| it.name.clone()));
    let pairs = after.functions.iter().zip(matches(&names(before), &names(after)));
    let grown = pairs.filter_map(|(now, then)| {
        let then = then.map_or(&[][..], |at| &before.functions[at].busy_ms);
        let gain = mean(after, &now.busy_ms) - mean(before, then);
        let error = (variance(after, &now.busy_ms) + variance(before, then)).sqrt();
        let is_clear =
            whole_gain > 0.0 && gain >= (LEAST_SHARE * whole_gain).max(LEAST_ERRORS * error);
        is_clear.then(|| Grown { culprit: now.frame.clone(), share: gain / whole_gain })
    });
    let mut grown: Vec<_> = grown.filter(|_| !before.functions.is_empty()).collect();
    grown.sort_by(|a, b| b.share.total_cmp(&a.share));
    grown.truncate(MOST_NAMED);
    // Others may have shrunk.
    let all: f64 = grown.iter().map(|it| it.share).sum();
    grown.iter_mut().for_each(|it| it.share /= all.max(1.0));
    grown
}
