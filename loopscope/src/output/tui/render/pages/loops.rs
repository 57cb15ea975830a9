//! The table of loops.

use ratatui::prelude::*;
use strum::VariantArray;

use crate::output::tui::focus::order::Column;
use crate::output::tui::render::layout::section;
use crate::output::tui::render::table::{Grid, figure};
use crate::output::tui::render::wrap::shorten;
use crate::output::tui::render::{Scene, bars};
use crate::output::tui::state::{LoopHistory, RECENT_SECONDS};
use crate::output::words::diagnosis::Severity;
use crate::output::words::{self, clean, sampled, waste};
use crate::record::Figures;

/// From these widths on there is room for the p99 lag, and then for the model.
const WIDE: u16 = 96;
const WIDER: u16 = 108;
const PROCESS_WIDTH: usize = 28;

pub fn draw(frame: &mut Frame, area: Rect, scene: &Scene, loops: &[&LoopHistory], selected: usize) {
    let (state, focus) = (scene.state(), scene.focus);
    let title = match (focus.filter.text.as_str(), state.loops().len()) {
        ("", ..=1) => "Loops".into(),
        ("", all) => format!("Loops ({all})"),
        (text, all) => format!("Loops ({} of {all} match \"{}\")", loops.len(), clean(text)),
    };
    let mut notes = Vec::from_iter(state.level.map(|level| words::level(level, state.overhead)));
    if loops.iter().filter_map(|it| it.figures.as_ref()).any(|it| !it.sampled.is_empty()) {
        notes.push("~ sampled".into());
    }
    let area = section(frame, area, &title, &notes.join(", "));

    let is_shown = |&column: &Column| {
        column != Column::Lag || area.width >= WIDE || focus.order.column == column
    };
    let columns: Vec<_> = Column::VARIANTS.iter().copied().filter(is_shown).collect();
    let label_width = usize::from(area.width / 4).max(12);
    let row = |it: &&LoopHistory| {
        Vec::from_iter(columns.iter().map(|&at| cell(scene, it, at, label_width)))
    };
    let headings = columns.iter().map(|&column| heading(scene, column)).collect();
    let mut grid = Grid([headings].into_iter().chain(loops.iter().map(row)).collect());
    if area.width >= WIDER {
        let model = |it: &&LoopHistory| it.found.as_ref().map(|it| words::model(it.model, None));
        let models = loops.iter().map(|it| model(it).unwrap_or(words::ABSENT.into()));
        for (row, model) in grid.0.iter_mut().zip(["MODEL".into()].into_iter().chain(models)) {
            row.push(format!(" {model}").into());
        }
    }
    if state.processes().count() > 1 {
        let room = grid.room(area).saturating_sub(1).min(PROCESS_WIDTH);
        let name =
            |it: &&LoopHistory| state.process(Some(it)).map(|it| shorten(&clean(&it.name), room));
        let names = loops.iter().map(|it| name(it).unwrap_or(words::ABSENT.into()));
        for (row, name) in grid.0.iter_mut().zip(["PROCESS".into()].into_iter().chain(names)) {
            row.push(format!(" {name}").into());
        }
    }
    let room = grid.room(area).saturating_sub(1);
    if room >= 4 {
        grid.0[0].push(if room >= 12 { " UTIL HISTORY" } else { " UTIL" }.into());
        for (row, history) in grid.0[1..].iter_mut().zip(loops) {
            let spark = history.trend.latest(room).map(|it| f64::from(it.utilization).max(0.01));
            let spark: String = spark.map(|share| bars::column(share, 0, 1)).collect();
            row.push(Line::styled(format!(" {spark}"), scene.theme.work()));
        }
    }
    grid.draw(frame, area, (!loops.is_empty()).then_some(selected));
}

fn heading(scene: &Scene, column: Column) -> Line<'static> {
    let order = scene.focus.order;
    let mark = match order.reversed {
        _ if order.column != column => "",
        true => "▲",
        false => "▼",
    };
    // Each has room for its usual figures, so that the columns stand still.
    let is_live = !scene.state().ended;
    let (title, width) = match column {
        Column::Loop => return format!("LOOP{mark}").into(),
        Column::State => return format!("{:<8}", format!("STATE{mark}")).into(),
        Column::Utilization => ("UTIL", 5),
        Column::Lag if is_live => ("P99 NOW", 8),
        Column::Lag => ("LAG P99", 8),
        Column::Rate => ("ITER/S", 7),
        Column::Waste => ("WASTE", 6),
        Column::Stalls => ("STALLS", 7),
        Column::LongestLag if is_live => (&*format!("LAG MAX {RECENT_SECONDS}s"), 12),
        Column::LongestLag => ("LAG MAX", 8),
    };
    figure(&format!("{:>width$}", format!("{mark}{title}")))
}

fn cell(scene: &Scene, history: &LoopHistory, column: Column, label_width: usize) -> Line<'static> {
    let measured = |field, words: fn(&Figures) -> Option<String>| {
        let figures = history.figures.as_ref();
        let words = figures.and_then(|it| Some(sampled(it, field, words(it)?)));
        Line::from(words.unwrap_or(words::ABSENT.into()))
    };
    match column {
        Column::Loop => {
            let threads = history.found.as_ref().and_then(|it| it.threads).filter(|&it| it > 1);
            let threads = threads.map(|it| format!(" x{it}")).unwrap_or_default();
            format!("{}{threads} ", shorten(&history.label(), label_width)).into()
        }
        Column::State if history.ended && !scene.state().ended => "ended".into(),
        Column::State => {
            let severity = scene.state().diagnosis_of(history).severity;
            Line::styled(word(severity), scene.theme.severity(severity))
        }
        Column::Utilization => measured("utilization", |it| Some(words::percent(it.utilization))),
        Column::Lag => measured("lag_ns", |it| Some(words::duration(it.lag_ns?.p99))),
        Column::Rate => measured("iterations", words::rate),
        Column::Waste => measured("waste_ns", |it| waste::total_cost(it).map(words::percent)),
        Column::Stalls => history.stalls.to_string().into(),
        Column::LongestLag => {
            let lag = scene.state().longest_lag_ns(history).map(words::duration);
            let marked = history
                .figures
                .as_ref()
                .zip(lag.clone())
                .map(|(it, lag)| sampled(it, "lag_ns", lag));
            marked.or(lag).unwrap_or(words::ABSENT.into()).into()
        }
    }
}

fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Unknown => words::ABSENT,
        Severity::Healthy => "healthy",
        Severity::Blind => "unseen",
        Severity::Wasting => "wasting",
        Severity::Strained => "strained",
        Severity::Stalled => "stalled",
        Severity::Stuck => "waiting",
        Severity::Blocked => "BLOCKED",
        Severity::OutOfMemory => "memory",
    }
}
