//! A verdict for a terminal or a CI log. The outcome comes last, where a log is opened.

use super::lines::{cut, join, wrap};
use super::{sections, sentences};
use crate::check::verdict::Verdict;
use crate::output::words::columns;

const WIDEST_CELL: usize = 50;

pub fn table(verdict: &Verdict) -> String {
    let mut blocks = vec![
        wrap(&format!("loopscope check: {}", sentences::scope(verdict)), 0),
        aligned(&sentences::budget_rows(verdict)),
        aligned(&sentences::comparison_rows(verdict)),
    ];
    let mut explained = Vec::new();
    blocks.extend(
        sentences::failure_reasons(verdict).iter().map(|it| sections::explain(it, &mut explained)),
    );
    for (title, lines) in sections::background(verdict, &explained) {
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
    columns(&rows, 1..N - 1)
}
