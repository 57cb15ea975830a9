//! The latest stalls of all loops, the newest first.

use ratatui::prelude::*;

use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::fitted;
use crate::output::tui::render::wrap::shorten;
use crate::output::tui::state::SeenStall;
use crate::output::words;

pub fn draw(frame: &mut Frame, mut area: Rect, scene: &Scene) {
    let (state, width) = (scene.state(), usize::from(area.width));
    let several = state.loops().len() > 1;
    let line = |seen: &SeenStall| {
        let (words, style) = match state.is_live(seen) {
            true => (words::stall(&seen.stall), scene.theme.alarm().bold()),
            false => (words::past_stall(&seen.stall), Style::new()),
        };
        let mut line = Line::from(seen.time.strftime("  %H:%M:%SZ ").to_string().dim());
        if several {
            line.push_span(format!("{}: ", shorten(&state.label(seen.stall.of), width / 4)));
        }
        line.push_span(Span::styled(shorten(&words, width.saturating_sub(line.width())), style));
        line
    };
    let mut lines: Vec<_> = state.stalls.iter().take(area.height.into()).map(line).collect();
    if lines.is_empty() {
        lines.push("  none".into());
    }
    let threshold = state.threshold_ns.map(|ns| format!("{} or more", words::duration(ns)));
    fitted(frame, &mut area, ("Recent stalls", &threshold.unwrap_or_default()), lines);
}
