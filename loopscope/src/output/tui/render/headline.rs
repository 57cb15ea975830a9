//! The top of the screen: the diagnosis, under how the target ended if it has.

use ratatui::prelude::*;

use super::Theme;
use super::wrap::wrap;
use crate::output::tui::state::State;

pub fn lines(state: &State, width: usize, theme: Theme) -> Vec<Line<'static>> {
    let diagnosis = state.diagnosis();
    let ending = state.ending().map(|words| (words, Style::new().reversed()));
    let mut lines = Vec::new();
    for (words, style) in
        ending.into_iter().chain([(diagnosis.words, theme.severity(diagnosis.severity))])
    {
        let wrapped = wrap(&words, width).into_iter().take(2);
        lines.extend(wrapped.map(|line| Line::styled(line, style.bold())));
    }
    // The diagnosis changes length often, and what is under it should not jump.
    lines.resize(lines.len().max(2), Line::default());
    lines
}
