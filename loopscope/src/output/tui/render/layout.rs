//! Cuts the screen into titled sections.

use std::cell::Cell;

use ratatui::prelude::*;
use ratatui::style::Styled;
use ratatui::widgets::{Block, Borders, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::wrap::wrap;

pub fn take_top(rest: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(rest.height.into()) as u16;
    let taken = Rect { height, ..*rest };
    (rest.y, rest.height) = (rest.y + height, rest.height - height);
    taken
}

pub fn take_bottom(rest: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(rest.height.into()) as u16;
    rest.height -= height;
    Rect { y: rest.bottom(), height, ..*rest }
}

/// Draws a rule with a title and, if it fits, a note at its right. Returns the area under it.
pub fn section(frame: &mut Frame, area: Rect, title: &str, note: &str) -> Rect {
    let plain = Style::new().not_dim();
    let heading = Line::from(vec!["─".into(), format!(" {title} ").set_style(plain.bold())]);
    let mut block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    if !note.is_empty() && heading.width() + note.width() + 4 <= area.width.into() {
        let note = vec![format!(" {note} ").set_style(plain), "─".into()];
        block = block.title(Line::from(note).right_aligned());
    }
    let inner = block.inner(area);
    if !area.is_empty() {
        frame.render_widget(block.title(heading), area);
    }
    inner
}

/// A section of as many rows as its lines need, from the top of `rest`.
pub fn fitted(frame: &mut Frame, rest: &mut Rect, (title, note): (&str, &str), lines: Vec<Line>) {
    let area = section(frame, take_top(rest, 1 + lines.len()), title, note);
    frame.render_widget(Paragraph::new(lines), area);
}

/// A section that may be longer than its area. This keeps `scroll` within it.
pub fn scrolled(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    lines: Vec<Line>,
    scroll: &Cell<usize>,
) {
    let hidden = lines.len().saturating_sub(area.height.saturating_sub(1).into());
    scroll.set(scroll.get().min(hidden));
    let note = match (scroll.get(), hidden - scroll.get()) {
        (0, 0) => String::new(),
        (0, below) => format!("↓ {below} more"),
        (above, 0) => format!("↑ {above} more"),
        (above, below) => format!("↑ {above} ↓ {below} more"),
    };
    let area = section(frame, area, title, &note);
    frame.render_widget(Paragraph::new(Vec::from_iter(lines.into_iter().skip(scroll.get()))), area);
}

/// Text that is already clean, wrapped and indented.
pub fn prose(text: &str, width: usize) -> Vec<Line<'static>> {
    wrap(text, width.saturating_sub(2)).iter().map(|line| format!("  {line}").into()).collect()
}

/// Lines under a heading of their own; nothing if there are none.
pub fn headed(heading: &str, mut lines: Vec<Line<'static>>) -> Vec<Line<'static>> {
    if !lines.is_empty() {
        lines.insert(0, heading.to_owned().bold().into());
    }
    lines
}
