//! The latest stalls of all loops, the newest first and with its stack.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{Theme, section};
use crate::output::tui::state::{SeenStall, State};
use crate::output::verdict::Severity;
use crate::output::{explain, wording};

const STACK_LINES: usize = 6;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, theme: Theme) {
    let threshold = state.threshold_ns.map(|ns| format!(" of {} or more", wording::duration(ns)));
    let area = section(frame, area, &format!("Recent stalls{}", threshold.unwrap_or_default()));
    let line = |seen: &SeenStall| {
        let words = if state.is_live(seen) {
            Span::styled(wording::stall(&seen.stall), theme.severity(Severity::Blocked).bold())
        } else {
            wording::past_stall(&seen.stall).into()
        };
        let (time, label) = (wording::clock(seen.time), state.label(seen.stall.of));
        Line::from(vec![format!("  {time}  {label}  ").into(), words])
    };
    let mut lines: Vec<_> = state.stalls.iter().take(area.height.into()).map(line).collect();
    match state.stalls.front().filter(|_| !lines.is_empty()) {
        Some(newest) => {
            let explanation = explain::explanation(&newest.stall, STACK_LINES);
            lines.splice(1..1, explanation.iter().map(|line| format!("    {line}").into()));
        }
        None => lines.push("  none".into()),
    }
    frame.render_widget(Paragraph::new(lines), area);
}
