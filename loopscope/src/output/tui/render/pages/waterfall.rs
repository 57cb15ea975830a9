//! A loop's latest iterations, each as its phases in order, on one scale.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ratatui::prelude::*;

use crate::output::tui::player::Origin;
use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::{fitted, prose};
use crate::output::tui::state::LoopHistory;
use crate::output::words::{duration, share};
use crate::record::{Iteration, Phase, PhaseSpan};

const WORDS_WIDTH: usize = 18;

fn letter(phase: Phase) -> &'static str {
    match phase {
        Phase::Timers => "t",
        Phase::Pending => "n",
        Phase::Idle => "i",
        Phase::Prepare => "r",
        Phase::Poll => "p",
        Phase::Check => "c",
        Phase::Closing => "x",
        Phase::Outside => "o",
        Phase::Unknown | Phase::Other => "?",
    }
}

pub fn draw(frame: &mut Frame, mut area: Rect, scene: &Scene, history: &LoopHistory) {
    let width = usize::from(area.width);
    if history.trend.iterations.is_empty() {
        let verb = if scene.player.origin == Origin::Live { "Attach" } else { "Record" };
        let how = format!("None here. {verb} with --iterations to see each one's phases in order.");
        return fitted(frame, &mut area, ("Latest iterations", ""), prose(&how, width));
    }
    let newest = history.trend.iterations.iter().rev().map(|(_, it)| it);
    let shown: Vec<_> = newest.take(area.height.saturating_sub(2).into()).collect();
    let busy_ns = |it: &Iteration| it.duration_ns.saturating_sub(it.poll_wait_ns);
    let longest_ns = shown.iter().map(|it| busy_ns(it)).max().unwrap_or(0);
    let room = width.saturating_sub(WORDS_WIDTH);
    let paint = |phase, cells| {
        Span::styled(letter(phase).repeat(cells), scene.theme.phase(phase).reversed())
    };

    let (mut lines, mut seen) = (Vec::new(), BTreeMap::<_, usize>::new());
    for iteration in shown {
        let (wait, busy) = (duration(iteration.poll_wait_ns), duration(busy_ns(iteration)));
        let mut line = Line::from(format!("  {wait:>7} {busy:>7} "));
        let whole = [PhaseSpan { phase: Phase::Unknown, duration_ns: busy_ns(iteration) }];
        let (mut passed_ns, mut drawn) = (0, 0);
        for span in iteration.phases.as_deref().unwrap_or(&whole) {
            passed_ns = span.duration_ns.saturating_add(passed_ns);
            let edge = (share(passed_ns, longest_ns) * room as f64).round() as usize;
            if edge > drawn {
                let cells = edge - std::mem::replace(&mut drawn, edge);
                line.push_span(paint(span.phase, cells));
                *seen.entry(span.phase).or_default() += cells;
            }
        }
        lines.push(line);
    }
    let mut heading = Line::from(format!("  {:>7} {:>7} ", "WAIT", "BUSY").bold());
    let mut largest = Vec::from_iter(seen);
    largest.sort_by_key(|&(_, cells)| Reverse(cells));
    for (phase, _) in largest {
        let name = format!(" {phase} ");
        if heading.width() + name.len() <= width {
            heading.extend([paint(phase, 1), name.into()]);
        }
    }
    lines.insert(0, heading);
    fitted(frame, &mut area, ("Latest iterations", "newest first"), lines);
}
