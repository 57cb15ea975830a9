//! Where the instant on the screen lies in the trace.

use jiff::SignedDuration;
use ratatui::prelude::*;

use super::Scene;
use crate::output::tui::player::{Mode, Origin};
use crate::output::words::{duration, share};

pub fn draw(frame: &mut Frame, area: Rect, scene: &Scene) {
    let (player, at_ns) = (scene.player, scene.player.at_ns());
    let mode = match player.mode() {
        Mode::Paused => "PAUSED",
        Mode::Playing | Mode::Live => "PLAYING",
        Mode::Reading => "READING",
        Mode::Ended => "END",
    };
    let since = SignedDuration::from_nanos(at_ns.try_into().unwrap_or(i64::MAX));
    let time = scene.state().began.and_then(|began| began.checked_add(since).ok());
    let time = time.map(|it| it.strftime("%H:%M:%SZ ").to_string()).unwrap_or_default();
    let more = if player.length_is_final || player.origin == Origin::Live { "" } else { "+" };
    let speed =
        if player.origin == Origin::Live { String::new() } else { format!("  {}x", player.speed) };
    let place = format!(" {:>7} of {}{more}{speed}", duration(at_ns), duration(player.length_ns));

    let mut line =
        Line::from(vec![format!(" {mode:<7} ").reversed().bold(), format!(" {time}").into()]);
    let track = usize::from(area.width).saturating_sub(line.width() + place.chars().count() + 1);
    let passed = (share(at_ns, player.length_ns) * track as f64) as usize;
    line.push_span(Span::styled(format!("{}●", "━".repeat(passed)), scene.theme.work()));
    line.push_span("─".repeat(track - passed).dim());
    line.push_span(place);
    frame.render_widget(line, area);
}
