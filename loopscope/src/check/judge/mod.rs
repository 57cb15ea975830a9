//! From runs to a verdict.

mod budgets;

use std::collections::BTreeMap;

use super::baseline::statistics::median;
use super::baseline::{Baseline, compare};
use super::checkout::Checkout;
use super::rules::Rules;
use super::run::attribution::Class;
use super::run::findings::Findings;
use super::run::{LOST_SAMPLES, Run, StallTotals};
use super::verdict::{Apart, FindingKind, Outcome, Problem, ProblemKind, SetApart, Verdict};
use crate::analysis::routes::{self, BusyRoutes, ByRoute};
use crate::output::words::count;
use crate::record::RouteLoad;

pub const NO_BUDGET: &str = "no budget was given, so nothing can be judged; add one such as \
                             --max-stall 100ms, a loopscope.toml, --baseline or --save-baseline";

pub struct Judge<'a> {
    pub rules: &'a Rules,
    pub baseline: Option<&'a Baseline>,
    pub saves_baseline: bool,
    pub checkout: &'a Checkout,
}

impl Judge<'_> {
    pub fn has_budget(&self) -> bool {
        self.rules.has_budget() || self.baseline.is_some() || self.saves_baseline
    }

    pub fn verdict(&self, subject: String, runs: &[Run]) -> Verdict {
        let findings = Findings::merged(runs.iter().map(|run| &run.findings));
        let mut problems: Vec<_> = runs.iter().flat_map(|run| run.problems.clone()).collect();
        let is_whole = problems.is_empty();
        let mut verdict = Verdict {
            subject,
            runs: runs.len(),
            loops: runs.iter().map(|run| run.loops).max().unwrap_or(0),
            budgets: budgets::judge(runs, &findings, self.rules, &mut problems),
            culprits: findings.top(FindingKind::Stall, |_| true),
            routes: routes_of(runs),
            notes: runs.iter().flat_map(|run| run.notes.clone()).collect(),
            ..Verdict::default()
        };
        self.set_apart(runs, &mut verdict);
        if let Some(calls) = verdict.unattributed() {
            verdict.notes.push(format!(
                "Nothing says who made {}, as the stacks could not be read in time. \
                 They were not judged; --record keeps them with their paths.",
                count(calls, "synchronous call")
            ));
        }
        if let Some(before) = self.baseline.filter(|_| is_whole) {
            let after = Baseline::of(runs, self.rules, self.checkout);
            problems.extend(mismatch(before, &after));
            if problems.is_empty() {
                verdict.comparisons = compare::compare(before, &after, &findings, self.checkout);
            }
            if before.functions.is_empty()
                && verdict.comparisons.first().is_some_and(|busy| busy.regressed)
            {
                verdict.notes.push("The baseline has no profile, so nothing says which functions grew; save it again.".into());
            }
            if !before.waste_percent.is_empty() && runs.iter().any(|run| run.lacks_waste) {
                let message = format!("waste cannot be compared: {}", budgets::NO_CALLS);
                problems.push(Problem::new(ProblemKind::NotMeasured, message));
            }
            let (then, now) = (median(&before.events), median(&after.events));
            if then.max(now) >= compare::MANY_EVENTS && then.max(now) > 1.5 * then.min(now) {
                verdict.notes.push(format!(
                    "A run served {now:.0} events and one of the baseline {then:.0}, so warm-up weighs \
                     differently; send a fixed number of requests, or add --warmup."
                ));
            }
            if before.events.len() + runs.len() < 6 {
                verdict.notes.push(
                    "So few runs show only a large regression; use --runs 5 on both sides.".into(),
                );
            }
        }
        let has_baseline = self.baseline.is_some() || self.saves_baseline;
        if has_baseline && runs.iter().any(|run| run.may_have_misplaced(0)) {
            problems.push(Problem::new(ProblemKind::LostData, LOST_SAMPLES));
        }
        if !self.has_budget() && is_whole {
            problems.push(Problem::new(ProblemKind::NoBudget, NO_BUDGET));
        }
        problems.sort_by(|a, b| (a.kind, &a.message).cmp(&(b.kind, &b.message)));
        problems.dedup();
        verdict.notes.sort();
        verdict.notes.dedup();

        let has_failed = verdict.budgets.iter().any(|it| it.broken)
            || verdict.comparisons.iter().any(|it| it.regressed)
            || problems.iter().any(|it| it.kind == ProblemKind::Timeout);
        verdict.outcome = match (has_failed, problems.is_empty()) {
            (true, _) => Outcome::Failed,
            (false, true) => Outcome::Passed,
            (false, false) => Outcome::Inconclusive,
        };
        verdict.problems = problems;
        self.add_paths(&mut verdict);
        verdict
    }

    fn set_apart(&self, runs: &[Run], verdict: &mut Verdict) {
        let mut all = BTreeMap::<Class, StallTotals>::new();
        for (&class, &totals) in runs.iter().flat_map(|run| &run.set_apart) {
            all.entry(class).or_default().add(totals);
        }
        for (at, reason) in self.rules.allow.iter().map(|it| &it.reason).enumerate() {
            if !all.contains_key(&Class::Allowed(at)) {
                verdict.notes.push(format!("The allowance {reason:?} matched nothing."));
            }
        }
        for (class, StallTotals { stalls, total_ns, worst_ns }) in all {
            let (kind, reason) = match class {
                Class::Allowed(at) => (Apart::Allowed, Some(self.rules.allow[at].reason.clone())),
                Class::Apart(kind) => (kind, None),
                Class::Judged => continue,
            };
            let runs = runs.len() as u64;
            let (stalls, total_ns) = (stalls.div_ceil(runs), total_ns / runs);
            verdict.set_apart.push(SetApart { kind, reason, stalls, total_ns, worst_ns });
        }
    }

    fn add_paths(&self, verdict: &mut Verdict) {
        let findings = (verdict.budgets.iter_mut().flat_map(|it| &mut it.findings))
            .chain(verdict.comparisons.iter_mut().flat_map(|it| &mut it.findings))
            .chain(verdict.problems.iter_mut().flat_map(|it| &mut it.findings))
            .chain(&mut verdict.culprits);
        for finding in findings {
            let own = finding.culprit.as_ref().filter(|frame| frame.package.is_none());
            finding.path = own.and_then(|frame| self.checkout.relative(frame.file.as_deref()?));
        }
    }
}

fn routes_of(runs: &[Run]) -> Vec<RouteLoad> {
    let (mut stalls, mut busy) = (ByRoute::default(), BusyRoutes::default());
    for run in runs {
        stalls.add_all(&run.stalled_routes);
        busy.add_all(&run.hot.routes);
    }
    routes::top(&stalls, &busy)
}

fn mismatch(before: &Baseline, after: &Baseline) -> Option<Problem> {
    let flag = if before.include != after.include {
        "--include"
    } else if before.warmup_ms != after.warmup_ms {
        "--warmup"
    } else {
        return None;
    };
    let message =
        format!("the baseline was saved with another {flag}; use the same, or save it again");
    Some(Problem::new(ProblemKind::NotMeasured, message))
}
