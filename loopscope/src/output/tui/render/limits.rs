//! What cannot be seen of the selected loop and its process, and why.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::section;
use super::wrap::wrap;
use crate::output::tui::state::{LoopHistory, State};
use crate::output::{clean, wording};

pub fn lines(state: &State, selected: Option<&LoopHistory>, width: usize) -> Vec<Line<'static>> {
    let of_process = state.process(selected).into_iter().flat_map(|process| &process.limits);
    let merged = selected.and_then(|it| it.found.as_ref()).and_then(wording::merged_phases);
    let merged = merged.map(|words| format!("Merged phases: {words}."));
    let mut lines = Vec::new();
    for limit in of_process.map(|limit| clean(limit)).chain(merged) {
        for (at, line) in wrap(&limit, width.saturating_sub(2)).into_iter().enumerate() {
            lines.push(format!("{} {line}", if at == 0 { '•' } else { ' ' }).into());
        }
    }
    lines
}

pub fn draw(frame: &mut Frame, area: Rect, lines: Vec<Line>) {
    let title = match lines.len().saturating_sub(area.height.saturating_sub(1).into()) {
        _ if lines.is_empty() => "Limits: none".into(),
        0 => "Limits".into(),
        hidden => format!("Limits ({})", wording::count(hidden as u64, "more line")),
    };
    let area = section(frame, area, &title);
    frame.render_widget(Paragraph::new(lines), area);
}
