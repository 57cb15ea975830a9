//! The stalls of all loops grouped by culprit, and all that is known of one group.

use std::cell::Cell;
use std::cmp::Reverse;

use ratatui::prelude::*;

use super::{routes, source};
use crate::analysis::culprits::Key;
use crate::output::tui::render::layout::{fitted, headed, prose, scrolled, section, take_top};
use crate::output::tui::render::table::{Grid, figure};
use crate::output::tui::render::wrap::fit;
use crate::output::tui::render::{Scene, Theme, bars};
use crate::output::words::{self, duration, explain};
use crate::record::{Cause, CulpritGroup, LimitKind, Stall};

const BAR_WIDTH: usize = 24;
/// What a rule needs besides its title.
const TITLE_MARGIN: usize = 16;

pub fn draw(frame: &mut Frame, mut rest: Rect, scene: &Scene) {
    let (groups, width) = (scene.state().groups(), usize::from(rest.width));
    let row = scene.focus.of_culprits.row(groups.iter().map(Key::of));
    let Some(group) = groups.get(row) else {
        let threshold = scene.state().threshold_ns.map_or("the threshold".into(), duration);
        let words = format!("None. No loop has gone {threshold} without polling.");
        return fitted(frame, &mut rest, ("Stalls", ""), prose(&words, width));
    };
    if !scene.focus.is_open {
        let rows = 2 + groups.len().min(usize::from(rest.height) / 3).max(1);
        let note = format!("{} of {}", row + 1, groups.len());
        let area = section(frame, take_top(&mut rest, rows), "Stalls by culprit", &note);
        grid(&groups, area).draw(frame, area, Some(row));
        routes::draw(frame, &mut rest, &scene.state().stalled_routes());
    }
    let scroll = if scene.focus.is_open { &scene.focus.scroll } else { &Cell::new(0) };
    let title = fit([&name(group, &groups), "", ""], "", width.saturating_sub(TITLE_MARGIN));
    scrolled(frame, rest, &title, details(scene, group, width), scroll);
}

fn name(group: &CulpritGroup, all: &[CulpritGroup]) -> String {
    let others: Vec<_> = all.iter().filter_map(|it| it.culprit.as_ref()).collect();
    explain::group_name(group, |frame| explain::culprit_among(frame, &others))
}

/// `, child_process`
pub fn brief_cause(cause: Option<Cause>) -> String {
    cause.map(|it| format!(", {it}")).unwrap_or_default()
}

pub fn grid(groups: &[CulpritGroup], area: Rect) -> Grid {
    let heading = vec![figure("  TOTAL"), figure("COUNT"), figure("  WORST"), " CULPRIT".into()];
    let room = Grid(vec![heading[..3].to_vec()]).room(area).saturating_sub(1);
    let row = |it: &CulpritGroup| {
        let (cause, brief) = (explain::group_cause(it), brief_cause(it.cause));
        let culprit = format!(" {}", fit([&name(it, groups), "", &cause], &brief, room));
        [duration(it.total_ns), it.count.to_string(), duration(it.worst_ns), culprit]
            .map(Line::from)
            .into()
    };
    Grid([heading].into_iter().chain(groups.iter().map(row)).collect())
}

fn details(scene: &Scene, group: &CulpritGroup, width: usize) -> Vec<Line<'static>> {
    let (state, theme) = (scene.state(), scene.theme);
    let mut lines = prose(&explain::group(group), width);
    let example = state.example(&Key::of(group));
    let history =
        state.loops().into_iter().find(|it| Some(it.of) == example.map(|seen| seen.stall.of));
    lines.extend(prose(&explain::advice(group, history.map_or(&[], |it| it.hot())), width));
    let minified =
        state.process(history).and_then(|it| it.limits.find(|it| it == LimitKind::Minified));
    lines.extend(minified.into_iter().flat_map(|it| prose(&words::clean(&it.text), width)));
    let Some(seen) = example else { return lines };
    let stall = &seen.stall;
    lines.extend(source::lines(stall.line_at_fault(), stall.source.as_ref(), width, theme));

    let description =
        if state.is_live(seen) { words::stall(stall) } else { words::past_stall(stall) };
    let mut about = causes(stall, theme);
    let rest = Stall { causes_ns: Default::default(), ..(**stall).clone() };
    let notes = [description].into_iter().chain(explain::notes(&rest));
    about.extend(notes.flat_map(|line| prose(&line, width)));
    let (time, label) = (words::clock(seen.time), state.label(stall.of));
    lines.extend(headed(&format!("Causes of the longest, at {time} in {label}"), about));
    lines.extend(source::stack(&explain::stacks(stall, source::MOST_FRAMES), width));
    lines
}

fn causes(stall: &Stall, theme: Theme) -> Vec<Line<'static>> {
    let mut causes: Vec<_> = stall.causes_ns.iter().map(|(&cause, &ns)| (cause, ns)).collect();
    causes.retain(|&(_, ns)| words::share(ns, stall.duration_ns) >= 0.005);
    causes.sort_by_key(|&(_, ns)| Reverse(ns));
    let line = |(cause, ns)| {
        let share = words::share(ns, stall.duration_ns);
        let (mark, note) = match stall.estimated.contains(&cause) {
            true => ("~", format!(" from {}", words::count(stall.samples.into(), "sample"))),
            false => ("", String::new()),
        };
        let percent = format!("{mark}{}", words::percent(share));
        Line::from(vec![
            format!("  {:<13} {percent:>5} {:>7} ", format!("{cause}"), duration(ns)).into(),
            Span::styled(format!("{:<BAR_WIDTH$}", bars::bar(share, BAR_WIDTH)), theme.work()),
            note.into(),
        ])
    };
    causes.into_iter().map(line).collect()
}
