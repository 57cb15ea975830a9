//! The latest stalls of all loops, the newest first.

use ratatui::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::culprits::brief_cause;
use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::fitted;
use crate::output::tui::render::wrap::{fit, shorten};
use crate::output::tui::state::SeenStall;
use crate::output::words;

pub fn draw(frame: &mut Frame, mut area: Rect, scene: &Scene) {
    let (state, width) = (scene.state(), usize::from(area.width));
    let several = state.loops().len() > 1;
    let line = |seen: &SeenStall| {
        let (end, style) = match (state.is_live(seen), seen.stall.ongoing) {
            (true, _) => (" so far", scene.theme.alarm().bold()),
            (false, true) => (" or more", Style::new()),
            (false, false) => ("", Style::new()),
        };
        let mut line = Line::from(seen.time.strftime("  %H:%M:%SZ ").to_string().dim());
        if several {
            line.push_span(format!("{}: ", shorten(&state.label(seen.stall.of), width / 4)));
        }
        line.push_span(Span::styled(words::stall_length(&seen.stall) + end, style));
        let room = width.saturating_sub(line.width());
        let parts =
            Some(words::stall_parts(&seen.stall, false)).filter(|it| it.concat().width() <= room);
        let parts = parts.unwrap_or_else(|| words::stall_parts(&seen.stall, true));
        let words =
            fit(parts.each_ref().map(String::as_str), &brief_cause(seen.stall.own_cause()), room);
        line.push_span(Span::styled(words, style));
        line
    };
    let mut lines: Vec<_> = state.stalls.iter().take(area.height.into()).map(line).collect();
    if lines.is_empty() {
        lines.push("  none".into());
    }
    let threshold = state.threshold_ns.map(|ns| format!("{} or more", words::duration(ns)));
    fitted(frame, &mut area, ("Recent stalls", &threshold.unwrap_or_default()), lines);
}
