//! Where a culprit is: its source lines, and its stack.

use ratatui::prelude::*;
use unicode_width::UnicodeWidthStr;

use crate::output::tui::render::Theme;
use crate::output::tui::render::layout::{headed, prose};
use crate::output::tui::render::wrap::shorten;
use crate::output::words::clean;
use crate::record::{Frame, Source};

const MOST_LINES: usize = 15;
pub const MOST_FRAMES: usize = 200;

/// `lines` are those of `explain::stack`.
pub fn stack(lines: &[String], width: usize) -> Vec<Line<'static>> {
    headed("Stack", lines.iter().flat_map(|line| prose(line, width)).collect())
}

pub fn lines(
    culprit: Option<&Frame>,
    source: Option<&Source>,
    width: usize,
    theme: Theme,
) -> Vec<Line<'static>> {
    let Some(culprit) = culprit.filter(|it| it.file.is_some()) else { return Vec::new() };
    let Some(source) = source else {
        let why = "None: the file could not be read, or --no-source was given.";
        return headed("Source", prose(why, width));
    };
    let shown = |text: &str| clean(&text.replace('\t', "    "));
    let digits = (u64::from(source.first_line) + source.lines.len() as u64).to_string().len();
    let room = width.saturating_sub(digits + 5);
    let mut lines = Vec::new();
    for (number, text) in (u64::from(source.first_line)..).zip(&source.lines).take(MOST_LINES) {
        if culprit.line.map(u64::from) != Some(number) {
            let gutter = format!("  {number:>digits$} │ ").dim();
            lines.push(Line::from(vec![gutter, shorten(&shown(text), room).into()]));
            continue;
        }
        let column =
            source.column.and_then(|it| text.char_indices().nth(it.checked_sub(1)? as usize));
        let (before, after) = text.split_at(column.map_or(0, |(at, _)| at));
        let mut before = shown(before);
        // In a long line, the culprit is brought into view.
        if before.width() > room * 3 / 4 {
            let kept = before.char_indices().nth_back(room / 3).map_or(0, |(at, _)| at);
            before = format!("…{}", &before[kept..]);
        }
        let text = shorten(&format!("{before}{}", shown(after)), room);
        lines.push(Line::styled(format!("> {number:>digits$} │ {text}"), theme.alarm().bold()));
        if column.is_some() {
            let caret =
                Span::styled(format!("{}^", " ".repeat(before.width())), theme.alarm().bold());
            lines.push(Line::from(vec![format!("  {:digits$} │ ", "").dim(), caret]));
        }
    }
    headed("Source", lines)
}
