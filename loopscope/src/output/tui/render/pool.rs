//! The row for the thread pool of the selected loop's process.

use ratatui::text::Line;

use super::Theme;
use crate::output::pool;
use crate::output::tui::state::{LoopHistory, State};
use crate::output::verdict::Severity;

pub fn line(state: &State, selected: &LoopHistory, theme: Theme) -> Option<Line<'static>> {
    let last = state.pools.get(&selected.of.pid)?;
    let severity = if last.full { Severity::Strained } else { Severity::Unknown };
    Some(Line::styled(pool::interval(last), theme.severity(severity)))
}
