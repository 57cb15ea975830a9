//! Where a loop's busy time has gone of late: a table, and a flame graph.

use ratatui::prelude::*;
use ratatui::widgets::Paragraph;

use super::routes;
use crate::analysis::profile::Hot;
use crate::output::tui::focus::flame::{Graph, ROOT};
use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::{fitted, prose, section, take_bottom, take_top};
use crate::output::tui::render::table::{Grid, figure};
use crate::output::tui::render::wrap::shorten;
use crate::output::tui::state::LoopHistory;
use crate::output::words::explain::{self, Owner};
use crate::output::words::profile::{self, Row};
use crate::output::words::{duration, percent, share};
use crate::record::Frame as Function;

/// Rows of the graph that stay in view under the selected one.
const ROWS_BELOW: usize = 6;

pub fn draw(frame: &mut Frame, mut rest: Rect, scene: &Scene) {
    let (state, focus) = (scene.state(), scene.focus);
    let shown = focus.profiled(state).and_then(|it| Some((it, it.profiles.span()?)));
    let Some((history, (from_ns, until_ns))) = shown else {
        let words = match state.is_profiled {
            true => "None yet. A loop is sampled only while it is busy.",
            false => "None. This trace takes no profile, as with --profile off.",
        };
        let lines = prose(words, rest.width.into());
        return fitted(frame, &mut rest, ("Profile", ""), lines);
    };
    let (graph, hot) = (focus.walk.graph(history), Hot::of(history.profiles.all()));
    let when = format!("{}, {} to {}", history.label(), duration(from_ns), duration(until_ns));
    if focus.is_open {
        let nodes = graph.along(&focus.walk.selected);
        let readout = Paragraph::new(readout(&graph, nodes[nodes.len() - 1]));
        frame.render_widget(readout, take_bottom(&mut rest, 2));
        let area = section(frame, rest, "Flame graph", &when);
        return flame(frame, area, scene, &graph, &nodes);
    }
    routes::draw(frame, &mut rest, &history.stalled_routes.top(&hot));
    let half = usize::from(rest.height) * 3 / 5;
    let mut area =
        section(frame, take_top(&mut rest, half), &format!("By {}", focus.grouping), &when);
    frame.render_widget(Line::from(format!("  {}", profile::basis(&hot))), take_top(&mut area, 1));
    table(frame, area, scene, history, hot.busy_ns);
    let area = section(frame, rest, "Flame graph", "Enter to walk it");
    flame(frame, area, scene, &graph, &[]);
}

fn table(frame: &mut Frame, area: Rect, scene: &Scene, history: &LoopHistory, busy_ns: u64) {
    let (rows, grouping) = (scene.focus.profile_rows(history), scene.focus.grouping);
    let selected =
        scene.focus.of_rows.row(rows.iter().map(|row| (row.name.clone(), row.file.clone())));
    let name = format!(" {}", grouping.to_string().to_uppercase());
    let heading = vec![figure("BLAMED"), figure("  SELF"), figure(" TOTAL"), name.into()];
    let row = |it: &Row| {
        let figures = [it.blamed_ns, it.self_ns, it.total_ns].map(|ns| percent(share(ns, busy_ns)));
        figures.into_iter().chain([format!(" {}", it.name)]).map(Line::from).collect()
    };
    let in_reach = rows.iter().take(selected + usize::from(area.height));
    Grid([heading].into_iter().chain(in_reach.map(row)).collect()).draw(
        frame,
        area,
        Some(selected),
    );
}

fn readout(graph: &Graph, node: usize) -> Vec<Line<'static>> {
    let part = |ns| format!("{} ({})", percent(share(ns, graph.totals_ns[ROOT])), duration(ns));
    let (total, own) = (part(graph.totals_ns[node]), part(graph.self_ns(node)));
    let name = graph.frame(node).map_or("all busy time".into(), explain::in_full);
    vec![name.bold().into(), format!("{total} in all, {own} in itself").into()]
}

/// Callers lie above what they call. `selected` is the path of nodes from the root, if any is selected.
fn flame(frame: &mut Frame, area: Rect, scene: &Scene, graph: &Graph, selected: &[usize]) {
    let zoom = scene.focus.walk.zoom.min(selected.len().saturating_sub(1));
    let top = (selected.len() + ROWS_BELOW.min(usize::from(area.height) / 2))
        .saturating_sub(area.height.into());
    // Each with its depth, and where it begins and ends as shares of the width.
    let mut undrawn = vec![(ROOT, 0, 0.0, 1.0)];
    while let Some((node, depth, left, right)) = undrawn.pop() {
        let column = |share: f64| (share * f64::from(area.width)).round() as u16;
        let is_on_path = selected.get(depth) == Some(&node);
        let x = column(left).min(area.width.saturating_sub(1));
        let width = (column(right) - column(left)).max(is_on_path.into()).min(area.width);
        if width == 0 || depth >= top + usize::from(area.height) {
            continue;
        } else if let Some(row) = depth.checked_sub(top) {
            let is_selected = is_on_path && depth + 1 == selected.len();
            let cell = Rect { x: area.x + x, y: area.y + row as u16, width, height: 1 };
            frame.render_widget(bar(scene, graph.frame(node), width.into(), is_selected), cell);
        }
        let (mut from, mut on_path) = (left, None);
        for &child in &graph.children[node] {
            let to = from + (right - left) * share(graph.totals_ns[child], graph.totals_ns[node]);
            let place = if depth < zoom {
                (child, depth + 1, 0.0, 1.0)
            } else {
                (child, depth + 1, from, to)
            };
            match selected.get(depth + 1) == Some(&child) {
                true => on_path = Some(place),
                false => undrawn.extend((depth >= zoom).then_some(place)),
            }
            from = to;
        }
        // It is drawn last, as it may be narrower than a column.
        undrawn.splice(..0, on_path);
    }
}

fn bar(
    scene: &Scene,
    function: Option<&Function>,
    width: usize,
    is_selected: bool,
) -> Span<'static> {
    let style = match function.map(explain::owner) {
        Some(Owner::User) => scene.theme.wait().bold(),
        Some(Owner::Package(_)) => scene.theme.work(),
        _ => Style::new().dim(),
    };
    let name = function.map_or("all".into(), explain::culprit);
    let text = format!("{}{}", if is_selected { '>' } else { '▏' }, shorten(&name, width - 1));
    let style = if is_selected { Style::new().bold().underlined() } else { style.reversed() };
    Span::styled(format!("{text:width$}"), style)
}
