//! The lines that follow a verdict's figures: why it did not pass, and what was left out of it.

use super::finding;
use super::lines::wrap;
use super::sentences::{self, Objection};
use crate::check::verdict::{Finding, Verdict};
use crate::output::words::{clean, count};

const MOST_FINDINGS: usize = 5;

/// An objection and its findings. Those in `told` get one line, and the others are added to it.
pub fn explain<'a>(objection: &Objection<'a>, told: &mut Vec<&'a Finding>) -> Vec<String> {
    let mut lines = wrap(&objection.sentence, 0);
    for found in objection.findings.iter().take(MOST_FINDINGS) {
        lines.push(String::new());
        if told.contains(&found) {
            lines.extend(wrap(&format!("{}, as above", finding::who(found)), 2));
        } else {
            lines.extend(finding::in_full(found));
            told.push(found);
        }
    }
    if objection.findings.len() > MOST_FINDINGS {
        lines.extend([String::new(), more(objection.findings.len())]);
    }
    lines
}

fn more(all: usize) -> String {
    format!("  and {}, which --json lists", count((all - MOST_FINDINGS) as u64, "more finding"))
}

/// The titles and lines of the sections that have any. Culprits in `told` are not repeated.
pub fn background(verdict: &Verdict, told: &[&Finding]) -> Vec<(&'static str, Vec<String>)> {
    fn listed(items: impl Iterator<Item = String>) -> Vec<String> {
        items.flat_map(|item| wrap(&item, 2)).collect()
    }
    let is_told =
        |it: &Finding| told.iter().any(|told| (told.kind, &told.culprit) == (it.kind, &it.culprit));
    let others: Vec<_> = verdict.culprits.iter().filter(|it| !is_told(it)).collect();
    let brief = |it: &&Finding| format!("{}: {}", finding::who(it), finding::what(it));
    let mut culprits = listed(others.iter().take(MOST_FINDINGS).map(brief));
    culprits.extend((others.len() > MOST_FINDINGS).then(|| more(others.len())));
    let apart = if verdict.runs > 1 { "Set apart, in a mean run" } else { "Set apart" };
    let all = [
        (if told.is_empty() { "Culprits" } else { "Other culprits" }, culprits),
        (apart, listed(verdict.set_apart.iter().map(sentences::set_apart))),
        ("Notes", listed(verdict.notes.iter().map(|note| clean(note)))),
    ];
    all.into_iter().filter(|(_, lines)| !lines.is_empty()).collect()
}
