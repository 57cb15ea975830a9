//! What the loops have wasted, and all that is known of one finding.

use std::cell::Cell;

use ratatui::prelude::*;

use super::source;
use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::{fitted, prose, scrolled, section, take_top};
use crate::output::tui::render::table::{Grid, figure};
use crate::output::tui::render::wrap::fit;
use crate::output::words::{about, duration, explain, percent, waste};
use crate::record::Waste;

pub fn draw(frame: &mut Frame, mut rest: Rect, scene: &Scene) {
    let (state, width) = (scene.state(), usize::from(rest.width));
    let findings = state.findings();
    let row = scene.focus.of_findings.row(findings.iter().map(|it| (it.of.id, it.kind)));
    let Some(finding) = findings.get(row) else {
        let words = "None found. Waste is CPU time spent asking for I/O that is not there.";
        return fitted(frame, &mut rest, ("Waste", ""), prose(words, width));
    };
    if !scene.focus.is_open {
        let rows = 2 + findings.len().min(usize::from(rest.height) / 3).max(1);
        let note = format!("{} of {}", row + 1, findings.len());
        let area = section(frame, take_top(&mut rest, rows), "Waste", &note);
        grid(scene, &findings, area).draw(frame, area, Some(row));
    }
    let (cost, span) = (cost(finding), duration(finding.duration_ns));
    let mut words = vec![format!("{cost} of a core for {span}: {}", waste::what(finding))];
    words.extend(finding.culprit.iter().map(explain::in_full));
    words.extend(waste::explanation(finding, 0));
    let mut lines: Vec<_> = words.iter().flat_map(|it| prose(it, width)).collect();
    let (culprit, text) = (finding.culprit.as_ref(), finding.source.as_ref());
    lines.extend(source::lines(culprit, text, width, scene.theme));
    lines.extend(source::stack(
        &explain::stack(finding.stack.as_deref().unwrap_or_default(), source::MOST_FRAMES),
        width,
    ));
    let scroll = if scene.focus.is_open { &scene.focus.scroll } else { &Cell::new(0) };
    let title = format!("{} in {}", finding.kind, state.label(finding.of));
    scrolled(frame, rest, &title, lines, scroll);
}

fn cost(finding: &Waste) -> String {
    about(finding.coverage.is_some(), percent(waste::cost(finding)))
}

pub fn grid(scene: &Scene, findings: &[&Waste], area: Rect) -> Grid {
    let heading = vec![figure("  TOTAL"), figure(" CORE"), figure("   WHEN"), " WHAT".into()];
    let room = Grid(vec![heading[..3].to_vec()]).room(area).saturating_sub(1);
    let row = |it: &&Waste| {
        let when = if scene.state().goes_on(it) { "now" } else { "earlier" };
        let place = it.culprit.as_ref().map(|frame| explain::culprit(frame) + ", ");
        let parts = [&place.unwrap_or_default(), "", waste::behaviour(it.kind)];
        let what = format!(" {}", fit(parts, &it.kind.to_string(), room));
        [duration(it.waste_ns), cost(it), when.into(), what].map(Line::from).into()
    };
    Grid([heading].into_iter().chain(findings.iter().map(row)).collect())
}
