//! Compares runs with a baseline. A regression needs both an effect size and statistical support.

use super::statistics::{change, median};
use super::{ANONYMOUS, Baseline, Culprit, Name, growth};
use crate::check::checkout::{Checkout, is_same_file};
use crate::check::run::findings::Findings;
use crate::check::verdict::{Amount, Compared, FindingKind};
use crate::file_url;
use crate::process::identity::describe::file_name;

/// The chance of any false support in one check, shared among its figures.
const SIGNIFICANCE: f64 = 0.05;
/// With this many events in each run, they measure how much work was asked for.
pub const MANY_EVENTS: f64 = 200.0;
/// How far a run's time is corrected for the speed of its CPU, at most.
const MOST_CORRECTION: f64 = 1.5;

/// How a figure is compared: the floor, in its own unit, and the least ratio that counts.
struct Scale(&'static str, fn(f64) -> Amount, f64, f64);

const BUSY_PER_EVENT: Scale = Scale("busy-per-event", from_ms, 0.005, 1.15);
const BUSY: Scale = Scale("busy", from_ms, 20.0, 1.2);
const LAG: Scale = Scale("lag-p99", from_ms, 10.0, 1.5);
const WASTE: Scale = Scale("waste", |percent| Amount::Share(percent / 100.0), 2.0, 1.5);
const LEAST_STALL_RATIO: f64 = 1.5;

fn from_ms(ms: f64) -> Amount {
    Amount::Ns((ms * 1e6) as u64)
}

fn compared(
    Scale(figure, unit, floor, least_ratio): Scale,
    before: &[f64],
    after: &[f64],
) -> Compared {
    let change = change(before, after, floor);
    Compared {
        figure,
        baseline: unit(median(before)),
        measured: unit(median(after)),
        ratio: change.ratio,
        least_ratio,
        p_value: change.p_value,
        regressed: change.ratio >= least_ratio,
        new: false,
        findings: Vec::new(),
        grown: Vec::new(),
    }
}

pub fn compare(
    before: &Baseline,
    after: &Baseline,
    findings: &Findings,
    checkout: &Checkout,
) -> Vec<Compared> {
    let by_event = before.events.iter().chain(&after.events).all(|&events| events >= MANY_EVENTS);
    let (usual_prepare_ns, can_correct) =
        (median(&before.pace_ns), have_like_pass_rates(before, after));
    let as_compared = |of: &Baseline, busy_ms: &[f64]| -> Vec<f64> {
        let slowness = |at: usize| match of.pace_ns.get(at).filter(|_| can_correct) {
            Some(ns) => (ns / usual_prepare_ns).clamp(1.0 / MOST_CORRECTION, MOST_CORRECTION),
            None => 1.0,
        };
        let runs = busy_ms.iter().zip(&of.events).enumerate();
        runs.map(|(at, (ms, events))| if by_event { ms / events / slowness(at) } else { *ms })
            .collect()
    };
    let [then, now] = [before, after].map(|of| as_compared(of, &of.busy_ms));
    let mut all = vec![
        compared(if by_event { BUSY_PER_EVENT } else { BUSY }, &then, &now),
        compared(LAG, &before.lag_p99_ms, &after.lag_p99_ms),
    ];
    if !before.waste_percent.is_empty() && !after.waste_percent.is_empty() {
        let waste = compared(WASTE, &before.waste_percent, &after.waste_percent);
        let findings = findings.top(FindingKind::Waste, |_| waste.regressed);
        all.push(Compared { findings, ..waste });
    }

    // A run that served more requests may have more stalls.
    let usual_events = median(&before.events);
    let share = |events: &f64| if by_event { (usual_events / events).min(1.0) } else { 1.0 };
    let work = after.events.iter().map(share).collect();
    let stalls = Stalls { kept_from_ms: before.kept_from_ms.max(after.kept_from_ms), work };
    let total_gain =
        median(&stalls.total_excess(after, true)) - median(&stalls.total_excess(before, false));
    let zeros = vec![0.0; before.events.len()];
    let unknown = Culprit { stalls: zeros.clone(), total_ms: zeros, ..Culprit::default() };
    let names = |of: &Baseline| Vec::from_iter(of.culprits.iter().map(|it| it.name.clone()));
    for (now, then) in after.culprits.iter().zip(matches(&names(before), &names(after))) {
        let then = then.map(|at| &before.culprits[at]);
        let (mut figure, gain) = stalls.compare(then.unwrap_or(&unknown), now);
        // Time that only moved from another culprit, as when a function is renamed, is no regression.
        figure.regressed &= total_gain * 2.0 >= gain;
        figure.new = then.is_none();
        figure.findings = findings.top(FindingKind::Stall, |it| Name::of(it, checkout) == now.name);
        // What most runs do not have is noise, and would only weaken the other tests.
        if median(&now.stalls) >= 1.0 {
            all.push(figure);
        }
    }

    let tests = all.len() as f64;
    for figure in &mut all {
        figure.p_value = (figure.p_value * tests).min(1.0);
        figure.regressed &= figure.p_value < SIGNIFICANCE;
    }
    if all[0].regressed {
        all[0].grown = growth::grown(before, after, as_compared);
    }
    all
}

/// Passes that follow each other closely find the caches warm, so the prepare phase measures the
/// CPU only if both sides make about as many passes for each event.
fn have_like_pass_rates(before: &Baseline, after: &Baseline) -> bool {
    let passes = |of: &Baseline| median(&of.iterations) / median(&of.events);
    median(&before.pace_ns) > 0.0
        && !after.pace_ns.is_empty()
        && (0.8..1.25).contains(&(passes(after) / passes(before)))
}

/// Compares the time of culprits. Stretches under `kept_from_ms` have none, so a stall that one
/// side lacks is taken to have lasted just that long: code that takes about that long then does not
/// look new.
struct Stalls {
    kept_from_ms: f64,
    /// For each new run, the share of its stalls that counts.
    work: Vec<f64>,
}

impl Stalls {
    fn scaled(&self, values: impl IntoIterator<Item = f64>, is_new: bool) -> Vec<f64> {
        let share = |at: usize| if is_new { self.work[at] } else { 1.0 };
        values.into_iter().enumerate().map(|(at, value)| value * share(at)).collect()
    }

    fn excess(&self, culprit: &Culprit, is_new: bool) -> Vec<f64> {
        let runs = culprit.total_ms.iter().zip(&culprit.stalls);
        self.scaled(runs.map(|(ms, stalls)| (ms - stalls * self.kept_from_ms).max(0.0)), is_new)
    }

    fn total_excess(&self, of: &Baseline, is_new: bool) -> Vec<f64> {
        let add = |sums: Vec<f64>, culprit| {
            sums.iter().zip(self.excess(culprit, is_new)).map(|(a, b)| a + b).collect()
        };
        of.culprits.iter().fold(vec![0.0; of.events.len()], add)
    }

    /// Also gives the time that a run gained.
    fn compare(&self, then: &Culprit, now: &Culprit) -> (Compared, f64) {
        let count =
            median(&then.stalls).max(median(&self.scaled(now.stalls.clone(), true))).max(1.0);
        let (before, after) = (self.excess(then, false), self.excess(now, true));
        let scale = Scale("stalls", from_ms, count * self.kept_from_ms, LEAST_STALL_RATIO);
        let (baseline, measured) =
            (from_ms(median(&then.total_ms)), from_ms(median(&now.total_ms)));
        let gain = median(&after) - median(&before);
        (Compared { baseline, measured, ..compared(scale, &before, &after) }, gain)
    }
}

/// For each of `after`, the place of its match in `before`: by function and path, failing that by function and
/// file name, failing that with a star for any word, and last by function alone.
pub(super) fn matches(before: &[Name], after: &[Name]) -> Vec<Option<usize>> {
    let passes: [fn(&Name, &Name) -> bool; 4] = [
        // An earlier release kept the escapes of a source map's URL.
        |a, b| a.file == b.file || file_url::decoded(&a.file) == b.file,
        |a, b| file_name(&a.file) == file_name(&b.file),
        |a, b| is_same_file(&a.file, &b.file),
        |a, _| a.function != ANONYMOUS,
    ];
    let (mut free, mut found): (Vec<_>, _) = ((0..before.len()).collect(), vec![None; after.len()]);
    for is_alike in passes {
        for (found, now) in found.iter_mut().zip(after).filter(|(found, _)| found.is_none()) {
            let is_match = |it: &Name| it.function == now.function && is_alike(it, now);
            *found = free.iter().position(|&at| is_match(&before[at])).map(|at| free.remove(at));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_was_saved_with_escapes_matches_its_own_file_among_others_of_its_name() {
        let name = |file: &str| Name { function: ANONYMOUS.into(), file: file.into() };
        let before = ["app/%5Bshop%5D/page.js", "app/%5Bid%5D/page.js"].map(name);
        assert_eq!(matches(&before, &[name("app/[id]/page.js")]), [Some(1)]);
    }
}
