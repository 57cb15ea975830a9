//! What cannot be seen of each process and its loops, and why.

use ratatui::prelude::*;

use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::{headed, prose, scrolled};
use crate::output::tui::render::wrap::wrap;
use crate::output::tui::state::State;
use crate::output::words::{self, clean};
use crate::record::Process;

pub fn of(state: &State, process: &Process) -> Vec<String> {
    let loops = state.loops().into_iter().filter(|it| it.of.pid == process.pid);
    let merged = loops.filter_map(|it| words::merged_phases(it.found.as_ref()?)).next();
    let merged = merged.map(|words| format!("Merged phases: {words}."));
    process.limits.sentences().map(clean).chain(merged).collect()
}

pub fn draw(frame: &mut Frame, area: Rect, scene: &Scene) {
    let (state, width) = (scene.state(), usize::from(area.width));
    let mut lines = Vec::new();
    for process in state.processes() {
        let mut own = Vec::new();
        for limit in of(state, process) {
            for (at, line) in wrap(&limit, width.saturating_sub(2)).into_iter().enumerate() {
                own.push(format!("{} {line}", if at == 0 { '•' } else { ' ' }).into());
            }
        }
        lines.extend(headed(&format!("{} {}", process.pid, words::process(process)), own));
    }
    if lines.is_empty() {
        lines = prose("None.", width);
    }
    scrolled(frame, area, "What cannot be seen, and why", lines, &scene.focus.scroll);
}
