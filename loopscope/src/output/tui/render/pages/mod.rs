//! The pages and their widgets. This file puts together two of them: all loops, and one loop.

pub mod culprits;
pub mod help;
mod lag;
pub mod limits;
mod loops;
mod pool;
pub mod profile;
mod routes;
mod source;
mod stalls;
mod timeline;
pub mod waste;
mod waterfall;

use ratatui::prelude::*;

use super::Scene;
use super::layout::{fitted, prose, section, take_top};
use crate::output::tui::state::LoopHistory;
use crate::output::words::{self, heap, waiting};

const LAG_ROWS: usize = 7;

pub fn overview(frame: &mut Frame, mut rest: Rect, scene: &Scene) {
    let (state, width, height) = (scene.state(), rest.width.into(), usize::from(rest.height));
    let all = scene.focus.loops(state);
    let row = scene.focus.of_loops.row(all.iter().map(|it| it.of.id));
    let area = take_top(&mut rest, 2 + all.len().clamp(1, (height / 3).max(1)));
    loops::draw(frame, area, scene, &all, row);

    let (groups, findings) = (state.groups(), state.findings());
    let listed = |count: usize| if count == 0 { 0 } else { 2 + count.min((height / 6).max(1)) };
    let (of_groups, of_findings) = (listed(groups.len()), listed(findings.len()));
    if let Some(selected) = all.get(row) {
        if let Some(found) = state.waiting(selected) {
            let mut lines = vec![waiting::unanswered(found)];
            lines.extend(waiting::explanation(found).into_iter().take(height / 3));
            let lines = lines.iter().map(|line| Line::from(format!("  {line}"))).collect();
            fitted(frame, &mut rest, ("Waiting", "`loopscope inspect` for more"), lines);
        }
        let pool = pool::line(scene, selected).filter(|_| state.pools[&selected.of.pid].full);
        let notes: Vec<_> = heap_line(selected).into_iter().chain(pool).collect();
        let below = of_groups + of_findings + (height / 6).max(2) + notes.len();
        let room = usize::from(rest.height).saturating_sub(below + 1);
        let mut lines = timeline::lines(scene, selected, width, room);
        lines.extend(notes);
        fitted(frame, &mut rest, (&title(scene, selected), &selected.kind()), lines);
    }
    if of_findings > 0 {
        let area = section(frame, take_top(&mut rest, of_findings), "Waste", "4 for details");
        waste::grid(scene, &findings, area).draw(frame, area, None);
    }
    if of_groups > 0 {
        let area = section(frame, take_top(&mut rest, of_groups), "Culprits", "3 for details");
        culprits::grid(&groups, area).draw(frame, area, None);
    }
    stalls::draw(frame, rest, scene);
}

pub fn one_loop(frame: &mut Frame, mut rest: Rect, scene: &Scene) {
    let (width, height) = (rest.width.into(), usize::from(rest.height));
    let all = scene.focus.loops(scene.state());
    let Some(selected) = all.get(scene.focus.of_loops.row(all.iter().map(|it| it.of.id))) else {
        let lines = prose("There is no loop to show.", width);
        return fitted(frame, &mut rest, ("Timeline", ""), lines);
    };
    let pool = pool::lines(scene, selected, if height > 28 { 5 } else { 1 });
    let efficiency =
        selected.figures.as_ref().zip(selected.found.as_ref()).and_then(|(it, found)| {
            let words = words::waste::efficiency(it, found.model)?;
            Some(Line::from(format!("  {}", words::sampled(it, "calls", words))))
        });
    let notes: Vec<_> = efficiency.into_iter().chain(heap_line(selected)).collect();
    let below = 1 + pool.len() + LAG_ROWS.max(height / 3) + notes.len();
    let mut lines = timeline::lines(scene, selected, width, height.saturating_sub(below + 1));
    lines.extend(notes);
    fitted(frame, &mut rest, (&title(scene, selected), &selected.kind()), lines);
    fitted(frame, &mut rest, ("Thread pool", ""), pool);
    let columns = [Constraint::Percentage(38), Constraint::Fill(1)];
    let [left, right] = Layout::horizontal(columns).spacing(1).areas(rest);
    lag::draw(frame, left, selected, scene.theme);
    waterfall::draw(frame, right, scene, selected);
}

fn heap_line(history: &LoopHistory) -> Option<Line<'static>> {
    Some(format!("  {}", heap::brief(history.heap()?)).into())
}

fn title(scene: &Scene, history: &LoopHistory) -> String {
    match scene.state().process(Some(history)) {
        Some(process) => format!("{}: {}", history.label(), words::process(process)),
        None => history.label(),
    }
}
