//! The lines that follow a verdict's figures: why it did not pass, and what was left out of it.

use super::finding;
use super::lines::wrap;
use super::sentences::{self, Reason};
use crate::check::verdict::{Finding, Verdict};
use crate::output::words::{clean, count, request};

const MOST_FINDINGS: usize = 5;

/// A reason and its findings. Those in `explained` get one line, and the others are added to it.
pub fn explain<'a>(reason: &Reason<'a>, explained: &mut Vec<&'a Finding>) -> Vec<String> {
    let mut lines = wrap(&reason.sentence, 0);
    for found in reason.findings.iter().take(MOST_FINDINGS) {
        lines.push(String::new());
        if explained.contains(&found) {
            lines.extend(wrap(&format!("{}, as above", finding::who(found)), 2));
        } else {
            lines.extend(finding::in_full(found));
            explained.push(found);
        }
    }
    if reason.findings.len() > MOST_FINDINGS {
        lines.extend([String::new(), more(reason.findings.len())]);
    }
    lines
}

fn more(all: usize) -> String {
    format!("  and {}, which --json lists", count((all - MOST_FINDINGS) as u64, "more finding"))
}

/// The titles and lines of the sections that have any. Culprits in `explained` are not repeated.
pub fn background(verdict: &Verdict, explained: &[&Finding]) -> Vec<(&'static str, Vec<String>)> {
    fn listed(items: impl Iterator<Item = String>) -> Vec<String> {
        items.flat_map(|item| wrap(&item, 2)).collect()
    }
    let is_explained =
        |it: &Finding| explained.iter().any(|was| was.kind == it.kind && was.culprit == it.culprit);
    let others: Vec<_> = verdict.culprits.iter().filter(|it| !is_explained(it)).collect();
    let brief = |it: &&Finding| format!("{}: {}", finding::who(it), finding::what(it));
    let mut culprits = listed(others.iter().take(MOST_FINDINGS).map(brief));
    culprits.extend((others.len() > MOST_FINDINGS).then(|| more(others.len())));
    let apart = if verdict.runs > 1 { "Set apart, in a mean run" } else { "Set apart" };
    let all = [
        (if explained.is_empty() { "Culprits" } else { "Other culprits" }, culprits),
        ("Routes", listed(request::lines(&verdict.routes, MOST_FINDINGS).into_iter())),
        (apart, listed(verdict.set_apart.iter().map(sentences::set_apart))),
        ("Notes", listed(verdict.notes.iter().map(|note| clean(note)))),
    ];
    all.into_iter().filter(|(_, lines)| !lines.is_empty()).collect()
}
