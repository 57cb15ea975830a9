//! The histogram of a loop's lag over the whole trace.

use ratatui::prelude::*;

use crate::output::tui::render::layout::{fitted, prose};
use crate::output::tui::render::{Theme, bars};
use crate::output::tui::state::LoopHistory;
use crate::output::tui::state::trend::LAG_BOUNDS_NS;
use crate::output::words;

const WORDS_WIDTH: usize = 18;
/// Lags from here on are drawn as trouble.
const SLOW_NS: u64 = 100_000_000;

pub fn draw(frame: &mut Frame, mut area: Rect, history: &LoopHistory, theme: Theme) {
    let (trend, width) = (&history.trend, usize::from(area.width));
    let Some(shares) = trend.lag_shares() else {
        return fitted(frame, &mut area, ("Lag", ""), prose("Not measured.", width));
    };
    let line = |(at, share): (usize, f64)| {
        let range = match LAG_BOUNDS_NS.get(at + 1) {
            Some(&ns) => format!("< {}", words::duration(ns)),
            None => format!("≥ {}", words::duration(LAG_BOUNDS_NS[at])),
        };
        let percent = words::about(trend.lag_is_sampled, words::percent(share));
        let style = if LAG_BOUNDS_NS[at] >= SLOW_NS { theme.alarm() } else { theme.work() };
        let bar = Span::styled(bars::bar(share, width.saturating_sub(WORDS_WIDTH)), style);
        Line::from(vec![format!("  {range:<8} {percent:>6} ").into(), bar])
    };
    let title = format!("Lag over {}", words::duration(trend.lag_span_ns));
    let lines = shares.into_iter().enumerate().map(line).collect();
    fitted(frame, &mut area, (&title, "share of time"), lines);
}
