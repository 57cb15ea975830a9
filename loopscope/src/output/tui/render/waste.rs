//! What the selected loop wastes, each finding with its advice.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::wrap::wrap;
use crate::output::tui::state::LoopHistory;
use crate::output::waste;

const STACK_LINES: usize = 4;

/// Stacks get shorter until all fits in `height` rows.
pub fn lines(history: &LoopHistory, width: usize, height: usize) -> Vec<Line<'static>> {
    let with_frames = |most_frames| {
        let mut lines = Vec::new();
        for finding in history.findings().sorted() {
            let title = wrap(&waste::headline(finding), width.saturating_sub(2));
            lines.extend(title.iter().map(|line| Line::from(format!("  {line}")).bold()));
            let explanation = waste::explanation(finding, most_frames);
            let wrapped = explanation.iter().flat_map(|line| wrap(line, width.saturating_sub(4)));
            lines.extend(wrapped.map(|line| Line::from(format!("    {line}"))));
        }
        lines
    };
    let fitting = (1..=STACK_LINES).rev().map(with_frames).find(|lines| lines.len() <= height);
    fitting.unwrap_or_else(|| with_frames(0).into_iter().take(height).collect())
}
