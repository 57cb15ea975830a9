//! The table of loops.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{HighlightSpacing, Row, Table, TableState};
use unicode_width::UnicodeWidthStr;

use super::{Theme, section};
use crate::output::tui::state::{LoopHistory, State};
use crate::output::verdict::Severity;
use crate::output::{waste, wording};

/// Title and least width. On a narrow screen the last ones go first.
const COLUMNS: [(&str, u16); 8] = [
    ("STATE", 8),
    ("MODEL", 5),
    ("UTIL", 5),
    ("WASTE", 5),
    ("LAG P99", 7),
    ("MAX", 7),
    ("ITER/S", 6),
    ("STALLS", 6),
];
const MARK: &str = "> ";
const WIDEST_LABEL: usize = 30;

pub fn draw(
    frame: &mut Frame,
    area: Rect,
    state: &State,
    loops: &[&LoopHistory],
    selected: usize,
    theme: Theme,
) {
    let title = match loops.len() {
        1 => "Loops".into(),
        all => format!("Loops ({} of {all})", selected + 1),
    };
    let area = section(frame, area, &title);
    let label_width = loops.iter().map(|it| it.label().width()).max().unwrap_or(0);
    let mut widths = vec![label_width.min(WIDEST_LABEL) as u16];
    let mut room = area.width.saturating_sub(MARK.len() as u16 + widths[0]);
    let all_cells: Vec<_> = loops.iter().map(|it| cells(state, it, theme)).collect();
    for (at, (_, least)) in COLUMNS.into_iter().enumerate() {
        let width = all_cells.iter().map(|cells| cells[at].width() as u16).fold(least, u16::max);
        room = room.checked_sub(width + 1).inspect(|_| widths.push(width)).unwrap_or(0);
    }
    let shown = widths.len() - 1;
    let history_width = room.saturating_sub(2);
    widths.push(room.saturating_sub(1));

    let row = |label: String, cells: [Line<'static>; 8], history: Line<'static>| {
        let cells = cells.into_iter().take(shown).map(Line::right_aligned);
        Row::new([label.into()].into_iter().chain(cells).chain([history]))
    };
    let rows = loops.iter().zip(all_cells).map(|(it, cells)| {
        let history = format!(" {}", sparkline(it, history_width.into()));
        row(it.label(), cells, Line::styled(history, theme.work()))
    });
    let history_title = match history_width {
        12.. => " UTIL HISTORY",
        7.. => " HISTORY",
        _ => "",
    };
    let header = row("LOOP".into(), COLUMNS.map(|(title, _)| title.into()), history_title.into());
    let table = Table::new(rows, widths.into_iter().map(Constraint::Length))
        .header(header.style(Style::new().bold()))
        .highlight_symbol(MARK)
        .highlight_spacing(HighlightSpacing::Always)
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

fn cells(state: &State, history: &LoopHistory, theme: Theme) -> [Line<'static>; 8] {
    let severity =
        if history.ended { Severity::Unknown } else { state.verdict_of(history).severity };
    let word = match severity {
        Severity::Unknown if history.ended => "ended",
        Severity::Unknown => wording::ABSENT,
        Severity::Healthy => "healthy",
        Severity::Wasting => "wasting",
        Severity::Strained => "strained",
        Severity::Stalled => "stalled",
        Severity::Blocked => "BLOCKED",
    };
    let figures = history.figures.as_ref();
    let cell = |words: Option<String>| Line::from(words.unwrap_or(wording::ABSENT.into()));
    [
        Line::styled(word, theme.severity(severity)),
        cell(history.found.as_ref().map(|it| wording::model(it.model, it.threads))),
        cell(figures.map(|it| wording::percent(it.utilization))),
        cell(figures.and_then(waste::total_cost).map(wording::percent)),
        cell(figures.map(|it| wording::lag(it, |lag| lag.p99))),
        cell(figures.map(|it| wording::lag(it, |lag| lag.max))),
        cell(figures.and_then(wording::rate)),
        history.stalls.to_string().into(),
    ]
}

/// The latest intervals' utilization, on a fixed scale so that rows compare.
fn sparkline(history: &LoopHistory, width: usize) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let latest = history.utilization.iter().skip(history.utilization.len().saturating_sub(width));
    latest.map(|share| LEVELS[((share * 8.0) as usize).min(7)]).collect()
}
