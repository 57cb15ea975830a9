//! The thread pool of the selected loop's process.

use ratatui::text::{Line, Span};

use crate::output::tui::render::{Scene, bars};
use crate::output::tui::state::LoopHistory;
use crate::output::words::diagnosis::Severity;
use crate::output::words::{self, pool};

const BAR_WIDTH: usize = 16;

pub fn line(scene: &Scene, selected: &LoopHistory) -> Option<Line<'static>> {
    let last = scene.state().pools.get(&selected.of.pid)?;
    let severity = if last.full { Severity::Strained } else { Severity::Unknown };
    Some(Line::styled(format!("  {}", pool::interval(last)), scene.theme.severity(severity)))
}

/// The pool as a whole and then each kind of work, in at most `height` rows.
pub fn lines(scene: &Scene, selected: &LoopHistory, height: usize) -> Vec<Line<'static>> {
    let Some(last) = scene.state().pools.get(&selected.of.pid) else {
        return vec!["  No work seen. Only a running libuv process has a pool to watch.".into()];
    };
    let kinds = last.by_kind.iter().map(|(kind, work)| {
        let bar = bars::bar(work.busy / f64::from(last.size.max(1)), BAR_WIDTH);
        let wait = work.queue_wait_ns.map(|it| format!(", wait p99 {}", words::duration(it.p99)));
        Line::from(vec![
            format!("  {:<9} ", kind.to_string()).into(),
            Span::styled(format!("{bar:<BAR_WIDTH$}"), scene.theme.work()),
            format!(" {:.1} busy, {} done{}", work.busy, work.completed, wait.unwrap_or_default())
                .into(),
        ])
    });
    line(scene, selected).into_iter().chain(kinds).take(height).collect()
}
