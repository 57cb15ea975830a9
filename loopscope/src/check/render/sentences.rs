//! A verdict's outcome, budgets and comparisons in words. Text from a target is cleaned here.

use crate::check::verdict::{
    Amount, Apart, Compared, Finding, Judged, Outcome, Problem, ProblemKind, SetApart, Verdict,
};
use crate::output::words::{ABSENT, clean, count, duration, explain, number, percent};
use crate::record::Frame;

/// One reason why a check did not pass.
pub struct Reason<'a> {
    /// A few words, none of them from a target.
    pub title: String,
    pub sentence: String,
    pub findings: &'a [Finding],
}

pub fn failure_reasons(verdict: &Verdict) -> Vec<Reason<'_>> {
    let broken = verdict.budgets.iter().filter(|it| it.broken).map(budget);
    let regressed = verdict.comparisons.iter().filter(|it| it.regressed).map(comparison);
    broken.chain(regressed).chain(verdict.problems.iter().map(problem)).collect()
}

/// `Failed: max-stall is broken; lag-p99 regressed`
pub fn headline(verdict: &Verdict) -> String {
    let mut reasons = Vec::new();
    for Reason { title, .. } in failure_reasons(verdict) {
        if !reasons.contains(&title) {
            reasons.push(title);
        }
    }
    let outcome = match verdict.outcome {
        Outcome::Passed => {
            let kept = verdict.budgets.len() as u64;
            reasons.extend((kept > 0).then(|| format!("{} kept", count(kept, "budget"))));
            reasons.extend((!verdict.comparisons.is_empty()).then(|| "no regression".into()));
            let unattributed = verdict.unattributed().map(|it| count(it, "synchronous call"));
            reasons.extend(unattributed.map(|calls| format!("{calls} not attributed")));
            "Passed"
        }
        Outcome::Failed => "Failed",
        Outcome::Inconclusive => "Inconclusive",
    };
    if reasons.is_empty() { outcome.into() } else { format!("{outcome}: {}", reasons.join("; ")) }
}

/// `npm test, 5 runs, 3 loops judged`
pub fn scope(verdict: &Verdict) -> String {
    let (runs, loops) = (count(verdict.runs as u64, "run"), count(verdict.loops as u64, "loop"));
    format!("{}, {runs}, {loops} judged", explain::text(&verdict.subject))
}

fn rounded(amount: Amount) -> String {
    match amount {
        Amount::Ns(0) => "0".into(),
        Amount::Ns(ns) => duration(ns),
        Amount::Count(count) => count.to_string(),
        Amount::Share(share) => percent(share),
    }
}

fn exact(amount: Amount) -> String {
    match amount {
        Amount::Ns(ns) => format!("{} ms", ns as f64 / 1e6),
        Amount::Count(count) => count.to_string(),
        Amount::Share(share) => format!("{}%", (share * 1e8).round() / 1e6),
    }
}

/// Rounding must not hide on which side of the limit a figure is.
fn beside(figure: Option<Amount>, limit: Amount) -> String {
    match figure {
        Some(figure) if rounded(figure) == rounded(limit) => exact(figure),
        Some(figure) => rounded(figure),
        None => ABSENT.into(),
    }
}

pub fn budget(judged: &Judged) -> Reason<'_> {
    let state = match (judged.broken, judged.measured) {
        (true, _) => "is broken",
        (false, Some(_)) => "is kept",
        (false, None) => "was not measured",
    };
    let title = format!("{} {state}", judged.budget);
    let measured = beside(judged.measured, judged.limit);
    let wall = judged.wall.map(|it| beside(Some(it), judged.limit)).filter(|it| *it != measured);
    let wall = wall.map(|it| format!(" ({it} by the wall clock)")).unwrap_or_default();
    let on = judged.on.as_deref().map(|it| format!(", on {}", explain::text(it)));
    let (limit, on) = (exact(judged.limit), on.unwrap_or_default());
    let sentence = match judged.measured {
        Some(_) => format!("{title}: {measured}{wall} against a limit of {limit}{on}"),
        None => title.clone(),
    };
    Reason { title, sentence, findings: &judged.findings }
}

pub fn budget_rows(verdict: &Verdict) -> Vec<[String; 5]> {
    let row = |judged: &Judged| {
        let result = match (judged.broken, judged.measured) {
            (true, _) => "BROKEN",
            (false, Some(_)) => "kept",
            (false, None) => "NOT MEASURED",
        };
        let [measured, wall] = [judged.measured, judged.wall].map(|it| beside(it, judged.limit));
        [judged.budget.into(), exact(judged.limit), measured, wall, result.into()]
    };
    let head = ["BUDGET", "LIMIT", "JUDGED", "WALL CLOCK", "RESULT"].map(String::from);
    [head].into_iter().chain(verdict.budgets.iter().map(row)).collect()
}

fn is_of_a_culprit(compared: &Compared) -> bool {
    compared.figure == "stalls"
}

/// `lag-p99`, or `stalls in render (report.js)`: without a line, so that it outlives an edit.
pub fn figure(compared: &Compared) -> String {
    match compared.findings.first().and_then(|it| it.culprit.clone()) {
        Some(frame) if is_of_a_culprit(compared) => {
            format!("stalls in {}", explain::culprit(&Frame { line: None, ..frame }))
        }
        _ => compared.figure.into(),
    }
}

fn change(ratio: f64) -> String {
    match ratio {
        _ if !ratio.is_finite() => ABSENT.into(),
        3.0.. => format!("x{}", number(ratio)),
        _ => format!("{:+}%", ((ratio - 1.0) * 100.0).round() as i64),
    }
}

/// Of the medians, which stand beside it. The effect size is less where they are small.
fn change_of(compared: &Compared) -> String {
    let [before, after] = [compared.baseline, compared.measured].map(|amount| match amount {
        Amount::Ns(value) | Amount::Count(value) => value as f64,
        Amount::Share(share) => share,
    });
    if compared.new { "new".into() } else { change(after / before) }
}

fn p_value(p: f64) -> String {
    if p < 0.001 { "<0.001".into() } else { format!("{p:.3}") }
}

/// `+50% for each event, four fifths of it in encodeCart (cart.js:12)`
fn growth(compared: &Compared) -> Option<String> {
    let parts = compared
        .grown
        .iter()
        .map(|it| format!("{} of it in {}", fraction(it.share), explain::culprit(&it.culprit)));
    let each = if compared.figure == "busy-per-event" { " for each event" } else { "" };
    parts
        .reduce(|all, part| format!("{all}, {part}"))
        .map(|parts| format!("{}{each}, {parts}", change_of(compared)))
}

/// No finer than samples can tell.
fn fraction(share: f64) -> &'static str {
    match share {
        0.9.. => "nearly all",
        0.77.. => "four fifths",
        0.58.. => "two thirds",
        0.42.. => "half",
        0.27.. => "a third",
        _ => "a fifth",
    }
}

pub fn comparison(compared: &Compared) -> Reason<'_> {
    let state = if compared.regressed { "regressed" } else { "did not regress" };
    let title = match compared.new && compared.regressed {
        true => "a new culprit stalls the loop".into(),
        false => format!("{} {state}", compared.figure),
    };
    let sentence = format!(
        "{} {state}: from {} to {} ({}); effect size {:.2}, which counts from {}; p {}{}",
        figure(compared),
        rounded(compared.baseline),
        rounded(compared.measured),
        change_of(compared),
        compared.ratio,
        compared.least_ratio,
        p_value(compared.p_value),
        growth(compared).map(|it| format!(". {it}")).unwrap_or_default(),
    );
    Reason { title, sentence, findings: &compared.findings }
}

/// Leaves out the culprits that the baseline has and that are no worse.
pub fn comparison_rows(verdict: &Verdict) -> Vec<[String; 6]> {
    let row = |it: &Compared| {
        let result = if it.regressed { "REGRESSED" } else { "ok" };
        let (baseline, now) = (rounded(it.baseline), rounded(it.measured));
        [figure(it), baseline, now, change_of(it), p_value(it.p_value), result.into()]
    };
    let shown =
        verdict.comparisons.iter().filter(|it| it.regressed || it.new || !is_of_a_culprit(it));
    let head = ["FIGURE", "BASELINE", "NOW", "CHANGE", "P", "RESULT"].map(String::from);
    [head].into_iter().chain(shown.map(row)).collect()
}

pub fn problem(problem: &Problem) -> Reason<'_> {
    let title = match problem.kind {
        ProblemKind::Timeout => "the time ran out",
        ProblemKind::Interrupted => "the check was interrupted",
        ProblemKind::CommandFailed => "a command failed",
        ProblemKind::NoBudget => "no budget was given",
        ProblemKind::NoLoop => "no loop was judged",
        ProblemKind::LostData => "data was lost",
        ProblemKind::NotMeasured => "a figure was not measured",
    };
    Reason { title: title.into(), sentence: clean(&problem.message), findings: &problem.findings }
}

/// `loading modules: 2 stalls, total 900 ms, worst 600 ms`
pub fn set_apart(apart: &SetApart) -> String {
    let what = match apart.kind {
        Apart::Startup => "start-up and exit",
        Apart::Loading => "loading modules",
        Apart::Tooling => "package manager and test runner",
        Apart::Warmup => "warm-up",
        Apart::Held => "preempted, throttled or stopped",
        Apart::Saturated => "many short callbacks (counted in lag and utilization)",
        Apart::Allowed => "allowed",
    };
    let reason = apart.reason.as_deref().map(|it| format!(" ({})", clean(it))).unwrap_or_default();
    let (total, worst) = (duration(apart.total_ns), duration(apart.worst_ns));
    format!("{what}{reason}: {}, total {total}, worst {worst}", count(apart.stalls, "stall"))
}
