//! The stalls of all loops grouped by culprit, each group with its advice.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::section;
use super::wrap::wrap;
use crate::output::tui::state::State;
use crate::output::{clean, explain};

/// As many whole groups as fit in `height` rows.
pub fn lines(state: &State, width: usize, height: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for group in explain::telling(state.culprits.top(height / 2)) {
        let title = wrap(&explain::group(&group), width.saturating_sub(2));
        let advice = wrap(&clean(&group.advice), width.saturating_sub(4));
        if lines.len() + title.len() + advice.len() > height {
            break;
        }
        lines.extend(title.iter().map(|line| Line::from(format!("  {line}")).bold()));
        lines.extend(advice.iter().map(|line| Line::from(format!("    {line}"))));
    }
    lines
}

pub fn draw(frame: &mut Frame, area: Rect, mut lines: Vec<Line<'static>>) {
    if lines.is_empty() {
        lines.push("  none".into());
    }
    let area = section(frame, area, "Culprits");
    frame.render_widget(Paragraph::new(lines), area);
}
