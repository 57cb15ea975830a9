//! The selected loop: what it is, and how its wall time splits into poll wait and phases.

use ratatui::text::{Line, Span};

use super::Theme;
use crate::output::tui::state::{LoopHistory, State};
use crate::output::{waste, wording};
use crate::record::Phase;

/// A name, a share and a duration: all of an entry but its bar.
const WORDS_WIDTH: usize = 26;
const NARROWEST_ENTRY: usize = 38;

pub fn title(history: &LoopHistory) -> String {
    let span = history.figures.as_ref().map(|figures| {
        let which = if history.summarised { "all" } else { "last" };
        format!(", {which} {}", wording::duration(figures.duration_ns))
    });
    format!("{}{}", history.label(), span.unwrap_or_default())
}

pub fn lines(
    state: &State,
    history: &LoopHistory,
    width: usize,
    theme: Theme,
) -> Vec<Line<'static>> {
    let process = state.process(Some(history)).map(wording::process);
    let about: Vec<_> =
        process.into_iter().chain(history.found.iter().map(wording::loop_kind)).collect();
    let mut lines = vec![Line::from(format!("  {}", about.join(": ")))];
    let Some(figures) = &history.figures else { return lines };
    let efficiency = history.found.as_ref().and_then(|it| waste::efficiency(figures, it.model));
    lines.extend(efficiency.map(|words| Line::from(format!("  {words}"))));

    let mut parts = vec![("poll wait".to_owned(), figures.poll_wait_ns, theme.wait())];
    match &figures.phases_ns {
        None => parts.push(("busy".into(), figures.busy_ns, theme.work())),
        Some(phases) => {
            let shown = phases.iter().filter(|&(&phase, &ns)| ns > 0 || phase < Phase::Outside);
            parts.extend(shown.map(|(phase, &ns)| (phase.to_string(), ns, theme.work())));
        }
    }
    let columns = (width / NARROWEST_ENTRY).clamp(1, 2);
    let bar_width = (width / columns).saturating_sub(WORDS_WIDTH);
    let mut rows = vec![Line::default(); parts.len().div_ceil(columns)];
    let height = rows.len();
    for (at, (name, ns, style)) in parts.into_iter().enumerate() {
        let share = wording::share(ns, figures.duration_ns);
        let (percent, duration) = (wording::percent(share), wording::duration(ns));
        rows[at % height].push_span(format!("  {name:<9} {percent:>5} {duration:>7} "));
        rows[at % height].push_span(Span::styled(bar(share, bar_width), style));
    }
    lines.extend(rows);
    lines
}

/// Padded to `width`.
fn bar(share: f64, width: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * width as f64 * 8.0).round() as usize;
    format!("{:<width$}", "█".repeat(eighths / 8) + EIGHTHS[eighths % 8])
}
