//! The file that `--save-baseline` writes: each figure of each run, one figure a line.

pub mod compare;
mod growth;
pub mod statistics;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checkout::Checkout;
use super::rules::{Included, Rules};
use super::run::Run;
use super::verdict::{Finding, FindingKind};
use crate::record::Frame;
use growth::{Function, MOST_FUNCTIONS};
use statistics::median;

const VERSION: u64 = 1;
/// Only those that took the most time are kept, so that the file stays small.
const MOST_CULPRITS: usize = 100;
const FIX: &str = "write it again with --save-baseline";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    loopscope_baseline: u64,
    pub kept_from_ms: f64,
    pub warmup_ms: f64,
    pub include: Vec<Included>,
    /// Each list has a value for each run.
    pub events: Vec<f64>,
    pub iterations: Vec<f64>,
    /// The median length of the prepare phase, which shows the CPU's speed; empty if not measured.
    pub pace_ns: Vec<f64>,
    pub busy_ms: Vec<f64>,
    pub lag_p99_ms: Vec<f64>,
    /// Empty if it was not measured.
    pub waste_percent: Vec<f64>,
    pub culprits: Vec<Culprit>,
    /// The busy time that one sample stands for, and where that time went; empty without a profile.
    #[serde(default)]
    pub sample_ms: f64,
    #[serde(default)]
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    #[serde(flatten)]
    pub name: Name,
    pub stalls: Vec<f64>,
    pub total_ms: Vec<f64>,
}

/// What stays the same when lines move, chunks are renamed and the checkout is elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    /// `(anonymous)` for a function without a name; the cause, in brackets, for no culprit.
    pub function: String,
    pub file: String,
}

pub const ANONYMOUS: &str = "(anonymous)";

impl Name {
    pub fn of(finding: &Finding, checkout: &Checkout) -> Self {
        let Some(frame) = &finding.culprit else {
            let function = format!("({})", finding.cause.unwrap_or_default());
            return Self { function, file: String::new() };
        };
        Self::of_frame(frame, checkout)
    }

    fn of_frame(frame: &Frame, checkout: &Checkout) -> Self {
        let function =
            frame.function.as_deref().filter(|_| !frame.is_anonymous()).unwrap_or(ANONYMOUS);
        let file = frame.file.as_deref().or(frame.module.as_deref()).unwrap_or_default();
        Self { function: function.into(), file: checkout.stable_name(file) }
    }
}

fn ms(ns: u64) -> f64 {
    (ns / 10_000) as f64 / 100.0
}

impl Baseline {
    pub fn of(runs: &[Run], rules: &Rules, checkout: &Checkout) -> Self {
        let each = |figure: fn(&Run) -> f64| runs.iter().map(figure).collect();
        let mut culprits = BTreeMap::new();
        for (at, run) in runs.iter().enumerate() {
            for finding in run.findings.of(FindingKind::Stall) {
                let name = Name::of(finding, checkout);
                let totals = culprits.entry(name).or_insert(vec![(0, 0u64); runs.len()]);
                totals[at].0 += finding.count;
                totals[at].1 = totals[at].1.saturating_add(finding.total_ns.unwrap_or(0));
            }
        }
        let mut culprits: Vec<_> = culprits.into_iter().collect();
        culprits.sort_by_key(|(_, runs)| {
            std::cmp::Reverse(runs.iter().map(|it| u128::from(it.1)).sum::<u128>())
        });
        culprits.truncate(MOST_CULPRITS);
        culprits.sort();
        let culprit = |(name, runs): (Name, Vec<(u64, u64)>)| Culprit {
            name,
            stalls: runs.iter().map(|it| it.0 as f64).collect(),
            total_ms: runs.iter().map(|it| ms(it.1)).collect(),
        };
        let waste = runs.iter().map(|run| Some((run.waste.as_ref()?.value * 1e4).round() / 100.0));
        let pace = runs
            .iter()
            .map(|run| Some(median(&run.prepare_means_ns).round()).filter(|&ns| ns > 0.0));
        let mut include = rules.include.clone();
        include.sort();
        include.dedup();
        Self {
            loopscope_baseline: VERSION,
            kept_from_ms: ms(runs.iter().map(|run| run.kept_from_ns).max().unwrap_or(0)),
            warmup_ms: ms(rules.warmup_ns()),
            include,
            events: each(|run| run.events as f64),
            iterations: each(|run| run.iterations as f64),
            pace_ns: pace.collect::<Option<_>>().unwrap_or_default(),
            busy_ms: each(|run| ms(run.busy_ns)),
            lag_p99_ms: each(|run| ms(run.lag_p99.value.judged)),
            waste_percent: waste.collect::<Option<_>>().unwrap_or_default(),
            culprits: culprits.into_iter().map(culprit).collect(),
            sample_ms: ms(runs
                .iter()
                .filter_map(|it| it.hot.busy_ns.checked_div(it.hot.samples))
                .max()
                .unwrap_or(0)),
            functions: growth::functions(runs, checkout),
        }
    }

    /// Fails with the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            loopscope_baseline: u64,
        }
        let invalid = |error: serde_json::Error| {
            let words: String = error.to_string().chars().take(200).collect();
            format!("it is not a baseline ({words}); {FIX}")
        };
        let version = serde_json::from_str::<Versioned>(text).map_err(invalid)?.loopscope_baseline;
        if version > VERSION {
            return Err(format!(
                "its version {version} is newer than this loopscope's {VERSION}; upgrade loopscope"
            ));
        }
        let baseline: Self = serde_json::from_str(text).map_err(invalid)?;
        let runs = baseline.events.len();
        let culprits = baseline.culprits.iter().flat_map(|it| [&it.stalls, &it.total_ms]);
        let optional =
            [&baseline.waste_percent, &baseline.pace_ns].into_iter().filter(|it| !it.is_empty());
        let required =
            [&baseline.events, &baseline.iterations, &baseline.busy_ms, &baseline.lag_p99_ms];
        let functions = baseline.functions.iter().map(|it| &it.busy_ms);
        let lists: Vec<_> =
            required.into_iter().chain(optional).chain(culprits).chain(functions).collect();
        let is_valid = |value: &f64| (0.0..1e15).contains(value);
        if runs == 0
            || baseline.culprits.len() > MOST_CULPRITS
            || baseline.functions.len() > MOST_FUNCTIONS
            || !is_valid(&baseline.sample_ms)
            || !(baseline.kept_from_ms > 0.0 && is_valid(&baseline.kept_from_ms))
            || !lists.iter().all(|list| list.len() == runs && list.iter().all(is_valid))
        {
            return Err(format!(
                "its lists differ in length, are empty or hold impossible values; {FIX}"
            ));
        }
        Ok(baseline)
    }

    /// JSON with each list of numbers on one line.
    pub fn text(&self) -> String {
        let pretty = serde_json::to_string_pretty(self).unwrap_or_default();
        let (mut text, mut in_numbers) = (String::new(), false);
        for line in pretty.lines() {
            let item = line.trim_start();
            let is_number = item.starts_with(|c: char| c.is_ascii_digit());
            if is_number {
                let (number, comma) = item.strip_suffix(',').map_or((item, ""), |it| (it, ", "));
                text.extend([number.strip_suffix(".0").unwrap_or(number), comma]);
            } else if in_numbers {
                text.push_str(item);
            } else {
                text.extend([if text.is_empty() { "" } else { "\n" }, line]);
            }
            in_numbers = is_number;
        }
        text + "\n"
    }
}
