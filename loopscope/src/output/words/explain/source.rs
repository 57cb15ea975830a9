//! The source lines around a culprit.

use crate::output::words::{clean, cut};
use crate::record::{Frame, Source};

/// In text: so many lines on each side of the culprit's, and so much of each.
const LINES_AROUND: u64 = 1;
const WIDTH: usize = 110;

pub struct SourceLine {
    pub number: u64,
    pub is_culprit: bool,
    /// Clean, and split at the culprit's column if it has that.
    pub text: (String, Option<String>),
}

/// In a line that is wider than `room`, the culprit is brought into view.
pub fn source_lines(
    culprit: &Frame,
    source: &Source,
    room: usize,
) -> impl Iterator<Item = SourceLine> {
    let shown = |text: &str| clean(&text.replace('\t', "    "));
    (u64::from(source.first_line)..).zip(&source.lines).map(move |(number, line)| {
        let is_culprit = culprit.line.map(u64::from) == Some(number);
        let column = source.column.filter(|_| is_culprit).and_then(|it| it.checked_sub(1));
        let Some((at, _)) = column.and_then(|it| line.char_indices().nth(it as usize)) else {
            return SourceLine { number, is_culprit, text: (shown(line), None) };
        };
        let mut before = shown(&line[..at]);
        if before.chars().count() > room * 3 / 4 {
            let kept = before.char_indices().nth_back(room / 3).map_or(0, |(at, _)| at);
            before = format!("…{}", &before[kept..]);
        }
        SourceLine { number, is_culprit, text: (before, Some(shown(&line[at..]))) }
    })
}

/// `> 41 |   out(row);`, between its neighbours.
pub fn source(culprit: Option<&Frame>, source: Option<&Source>) -> Vec<String> {
    let Some((culprit, source)) = culprit.zip(source) else { return Vec::new() };
    let at = u64::from(culprit.line.unwrap_or(0));
    let digits = (at + LINES_AROUND).to_string().len();
    let line = |SourceLine { number, is_culprit, text: (before, after) }| {
        let (mark, text) =
            (if is_culprit { '>' } else { ' ' }, before + &after.unwrap_or_default());
        format!("{mark} {number:>digits$} | {}", cut(&text, WIDTH)).trim_end().into()
    };
    let near =
        source_lines(culprit, source, WIDTH).filter(|it| it.number.abs_diff(at) <= LINES_AROUND);
    near.map(line).collect()
}
