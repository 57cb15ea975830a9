//! A verdict for a job summary. Whatever may come from a target is inside code.

use super::lines::join;
use super::{sections, sentences};
use crate::check::verdict::Verdict;
use crate::output::report::markdown::{code, escape};

/// It begins and ends with a blank line, so that it can be appended to other Markdown.
pub fn markdown(verdict: &Verdict) -> String {
    let mut blocks = vec![
        "## loopscope check".into(),
        format!("**{}**", sentences::headline(verdict)),
        code(&sentences::scope(verdict)),
    ];
    blocks.extend(table(&sentences::budget_rows(verdict)));
    blocks.extend(table(&sentences::comparison_rows(verdict)));
    let mut explained = Vec::new();
    for reason in sentences::failure_reasons(verdict) {
        let lines = sections::explain(&reason, &mut explained);
        blocks.push(format!("### {}\n\n{}", reason.title, fenced(&lines)));
    }
    for (title, lines) in sections::background(verdict, &explained) {
        let lines = fenced(&lines);
        blocks.push(format!("<details><summary>{title}</summary>\n\n{lines}\n\n</details>"));
    }
    format!("\n{}\n\n", blocks.join("\n\n"))
}

/// Only a row's first cell can hold text from a target.
fn table<const N: usize>(rows: &[[String; N]]) -> Option<String> {
    let (head, rows) = rows.split_first().filter(|(_, rows)| !rows.is_empty())?;
    let mut table = format!("| {} |\n|---|{}---|", head.join(" | "), "--:|".repeat(N - 2));
    for (label, figures) in rows.iter().filter_map(|row| row.split_first()) {
        let (label, figures) = (code(&label.replace('|', r"\x7c")), figures.join(" | "));
        table += &format!("\n| {label} | {} |", figures.replace('<', "&lt;"));
    }
    Some(table)
}

/// A backtick alone cannot end the block, and stays so that template strings are readable.
fn fenced(lines: &[String]) -> String {
    let parts: Vec<_> = join(lines).split('`').map(escape).collect();
    format!("```text\n{}```", parts.join("`").replace("``", r"`\x60"))
}
