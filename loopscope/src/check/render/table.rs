//! A verdict for a terminal or a CI log. The outcome comes last, where a log is opened.

use unicode_width::UnicodeWidthStr;

use super::lines::{cut, join, wrap};
use super::{sections, sentences};
use crate::check::verdict::Verdict;

const WIDEST_CELL: usize = 50;

pub fn table(verdict: &Verdict) -> String {
    let mut blocks = vec![
        wrap(&format!("loopscope check: {}", sentences::scope(verdict)), 0),
        aligned(&sentences::budget_rows(verdict)),
        aligned(&sentences::comparison_rows(verdict)),
    ];
    let mut told = Vec::new();
    blocks.extend(sentences::objections(verdict).iter().map(|it| sections::explain(it, &mut told)));
    for (title, lines) in sections::background(verdict, &told) {
        blocks.push([vec![title.into()], lines].concat());
    }
    blocks.push(vec![sentences::headline(verdict)]);
    blocks.retain(|block| !block.is_empty());
    join(&blocks.join(&String::new()))
}

/// The first and last columns are words, and the others figures. A head alone gives nothing.
fn aligned<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    if rows.len() < 2 {
        return Vec::new();
    }
    let rows: Vec<_> =
        rows.iter().map(|row| row.each_ref().map(|it| cut(it, WIDEST_CELL))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let cell = |(at, text): (usize, &String)| {
        let gap = " ".repeat(widths[at] - text.width());
        if at == 0 || at == N - 1 { format!("{text}{gap}") } else { format!("{gap}{text}") }
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ")).collect()
}
