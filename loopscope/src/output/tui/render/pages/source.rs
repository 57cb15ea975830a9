//! Where a culprit is: its source lines, and its stack.

use ratatui::prelude::*;
use unicode_width::UnicodeWidthStr;

use crate::output::tui::render::Theme;
use crate::output::tui::render::layout::{headed, prose};
use crate::output::tui::render::wrap::shorten;
use crate::output::words::explain::{SourceLine, source_lines};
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
    let digits = (u64::from(source.first_line) + source.lines.len() as u64).to_string().len();
    let room = width.saturating_sub(digits + 5);
    let mut lines = Vec::new();
    for line in source_lines(culprit, source, room).take(MOST_LINES) {
        let SourceLine { number, is_culprit, text: (before, after) } = line;
        if !is_culprit {
            let gutter = format!("  {number:>digits$} │ ").dim();
            lines.push(Line::from(vec![gutter, shorten(&before, room).into()]));
            continue;
        }
        let text = shorten(&format!("{before}{}", after.as_deref().unwrap_or_default()), room);
        lines.push(Line::styled(format!("> {number:>digits$} │ {text}"), theme.alarm().bold()));
        if after.is_some() {
            let caret =
                Span::styled(format!("{}^", " ".repeat(before.width())), theme.alarm().bold());
            lines.push(Line::from(vec![format!("  {:digits$} │ ", "").dim(), caret]));
        }
    }
    headed("Source", lines)
}
