//! A verdict as GitHub's workflow commands, which put each error on its line of a pull request.

use super::lines::escape_ci_commands;
use super::{finding, sentences};
use crate::check::verdict::{Finding, Outcome, Verdict};
use crate::output::words::clean;

/// The runner keeps this many errors of a step.
const MOST: usize = 10;
/// The runner cuts a message at 4,096 UTF-16 units.
const LONGEST_MESSAGE: usize = 2048;

struct Annotation<'a> {
    title: String,
    sentences: Vec<String>,
    finding: Option<&'a Finding>,
}

/// Empty for a check that passed.
pub fn annotations(verdict: &Verdict) -> String {
    let mut all = gather(verdict);
    let plain = |title: &str, sentence| Annotation {
        title: title.into(),
        sentences: vec![sentence],
        finding: None,
    };
    if all.len() > MOST {
        let left = all.split_off(MOST - 1).len();
        all.push(plain("more findings", format!("{left} more did not fit here; see the log.")));
    }
    if all.is_empty() && verdict.outcome != Outcome::Passed {
        all.push(plain("the check did not pass", sentences::headline(verdict)));
    }
    let commands: String = all.iter().map(Annotation::command).collect();
    // A command counts only at the start of a line, and the checked program may have left one open.
    if commands.is_empty() { commands } else { format!("\n{commands}") }
}

/// One for each line of code. Each reason's worst finding comes before any second worst.
fn gather(verdict: &Verdict) -> Vec<Annotation<'_>> {
    let failure_reasons = sentences::failure_reasons(verdict);
    let mut ranked = Vec::new();
    for reason in &failure_reasons {
        ranked.extend(reason.findings.is_empty().then_some((0, reason, None)));
        let findings = reason.findings.iter().enumerate();
        ranked.extend(findings.map(|(rank, finding)| (rank, reason, Some(finding))));
    }
    ranked.sort_by_key(|&(rank, ..)| rank);
    let mut all: Vec<Annotation> = Vec::new();
    for (_, reason, finding) in ranked {
        let sentence = reason.sentence.clone();
        let is_same = |other: &&mut Annotation| match (place(other.finding), place(finding)) {
            (None, None) => other.sentences.contains(&sentence),
            (theirs, ours) => theirs == ours,
        };
        match all.iter_mut().find(is_same) {
            Some(same) if same.sentences.contains(&sentence) => {}
            Some(same) => same.sentences.push(sentence),
            None => {
                let title = reason.title.clone();
                all.push(Annotation { title, sentences: vec![sentence], finding });
            }
        }
    }
    all
}

fn place(finding: Option<&Finding>) -> Option<(Option<&String>, Option<u32>)> {
    let culprit = finding?.culprit.as_ref()?;
    Some((culprit.file.as_ref().or(culprit.function.as_ref()), culprit.line))
}

impl Annotation<'_> {
    fn command(&self) -> String {
        let mut properties = Vec::new();
        let mut lines = self.sentences.clone();
        if let Some(found) = self.finding {
            if let Some(path) = &found.path {
                properties.push(format!("file={}", property(&clean(path))));
                let numbers = found.culprit.iter().flat_map(|it| [it.line, it.column]);
                let named = ["line", "col"].into_iter().zip(numbers.map_while(|it| it));
                properties.extend(named.map(|(name, number)| format!("{name}={number}")));
            }
            lines.push(format!("{}: {}", finding::who(found), finding::what(found)));
            lines.extend(finding::advice(found));
            lines.extend(finding::stack(found));
        }
        properties.push(format!("title={}", property(&format!("loopscope: {}", self.title))));
        let lines: Vec<_> = lines.iter().map(|line| escape_ci_commands(line)).collect();
        let message: String = lines.join("\n").chars().take(LONGEST_MESSAGE).collect();
        format!("::error {}::{}\n", properties.join(","), data(&message))
    }
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
