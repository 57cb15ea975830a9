//! One loop's time, a column for each interval: how busy it was, in which phases, and its stalls.
//! Each share has a row of its own with its name, so none is told by colour.

use ratatui::prelude::*;

use crate::output::tui::focus::Page;
use crate::output::tui::render::{Scene, bars};
use crate::output::tui::state::LoopHistory;
use crate::output::tui::state::trend::IntervalShares;
use crate::output::words::{self, sampled};
use crate::record::Phase;

/// A name with its gloss, and with that a share and a duration.
const NAME_WIDTH: usize = 22;
const WORDS_WIDTH: usize = NAME_WIDTH + 18;
/// Busy, poll wait, stalls and the axis.
const FIXED_ROWS: usize = 4;
const TALLEST_CHART: usize = 6;
/// Phases that never took more than this are left out, on the first page and on the loop's own.
const LEAST_SHOWN_SHARES: [f64; 2] = [0.02, 0.004];
const NOT_MEASURED: char = '·';

/// At most `height` rows, or the fixed ones. The phases that took least are the first to go.
pub fn lines(
    scene: &Scene,
    history: &LoopHistory,
    width: usize,
    height: usize,
) -> Vec<Line<'static>> {
    let Some(figures) = &history.figures else { return vec!["  Measuring…".into()] };
    let theme = scene.theme;
    let room = width.saturating_sub(WORDS_WIDTH + 1);
    let cell_width = if room >= 60 { 2 } else { 1 };
    let intervals = history.trend.latest(room / cell_width);
    let drawn_width = intervals.clone().count() * cell_width;
    let row = |words: String, style: Style, cell: &dyn Fn(&IntervalShares) -> [char; 2]| {
        let cells: String =
            intervals.clone().flat_map(|it| cell(it).into_iter().take(cell_width)).collect();
        Line::from(vec![format!("{words:<WORDS_WIDTH$}").into(), Span::styled(cells, style)])
    };
    let words = |name: &str, field: &str, ns: Option<u64>| {
        let Some(ns) = ns else { return format!("  {name:<NAME_WIDTH$} {:>6}", words::ABSENT) };
        let percent =
            sampled(figures, field, words::percent(words::share(ns, figures.duration_ns)));
        let time = if ns > 0 { words::duration(ns) } else { String::new() };
        format!("  {name:<NAME_WIDTH$} {percent:>6} {time:>7}")
    };

    let least = LEAST_SHOWN_SHARES[usize::from(scene.focus.page != Page::Loops)];
    let matters = |&phase: &_| intervals.clone().any(|it| it.share_of(phase) > Some(least));
    let weight = |phase| intervals.clone().filter_map(|it| it.share_of(phase)).sum::<f64>();
    let mut phases: Vec<_> = Phase::KNOWN.iter().copied().filter(matters).collect();
    phases.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
    // On a tall screen the chart has rows that the smallest phases would otherwise take.
    let spare = height.saturating_sub(FIXED_ROWS);
    phases.truncate(spare.min(3).max(spare.saturating_sub(3)));
    phases.sort();
    let chart_rows = (1 + spare - phases.len()).min(TALLEST_CHART);

    let mut lines = Vec::new();
    for at in (0..chart_rows).rev() {
        let words = match at {
            0 => words("busy", "busy_ns", Some(figures.busy_ns)),
            _ if at + 1 == chart_rows => format!("{:>1$}", "100% ", WORDS_WIDTH),
            _ => String::new(),
        };
        let cell = |it: &IntervalShares| [bars::column(it.utilization.into(), at, chart_rows); 2];
        lines.push(row(words, theme.work(), &cell));
    }
    let mark = |it: &IntervalShares| [if it.stalled { '▲' } else { ' ' }, ' '];
    lines.push(row(
        format!("  {:<NAME_WIDTH$} {:>6}", "stalls", history.stalls),
        theme.alarm(),
        &mark,
    ));
    let wait = |it: &IntervalShares| [bars::column(1.0 - f64::from(it.utilization), 0, 1); 2];
    let waited = words("poll wait", "poll_wait_ns", Some(figures.poll_wait_ns));
    lines.push(row(waited, theme.wait(), &wait));
    for phase in phases {
        let ns = figures.phases_ns.as_ref().map(|all| all.of(phase));
        let cell = |it: &IntervalShares| {
            [it.share_of(phase).map_or(NOT_MEASURED, |it| bars::column(it, 0, 1)); 2]
        };
        let name = words::phase(phase, scene.state().process(Some(history)).map(|it| it.runtime));
        lines.push(row(words(&name, "phases_ns", ns), theme.phase(phase), &cell));
    }

    let which = if history.summarised { "all" } else { "the last" };
    let span = format!("  in {which} {}", words::duration(figures.duration_ns));
    let (first, last) = (intervals.clone().next(), intervals.last());
    let shown_ns = first.zip(last).map_or(0, |(a, b)| b.span.end.saturating_sub(a.span.start));
    let ago = format!("-{} ", words::duration(shown_ns));
    let axis = match drawn_width.checked_sub(ago.chars().count() + 2) {
        Some(rule) => format!("{ago}{} 0", "─".repeat(rule)),
        None => String::new(),
    };
    lines.push(format!("{span:<WORDS_WIDTH$}{axis}").dim().into());
    lines
}
