//! The bottom line: the keys, and how the trace itself is doing.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::Theme;
use crate::output::tui::focus::Page;
use crate::output::tui::state::State;
use crate::output::verdict::Severity;
use crate::output::wording;

const QUIT_WIDTH: u16 = 7;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, page: Page, theme: Theme) {
    let leads_to = |other, name| if page == other { "back" } else { name };
    let (culprits, limits) =
        (leads_to(Page::Culprits, "culprits"), leads_to(Page::Limits, "limits"));
    let keys = [("q", "quit"), ("↑↓", "loop"), ("c", culprits), ("l", limits)];
    let keys = keys.into_iter().flat_map(|(key, does)| [key.bold(), format!(" {does}  ").into()]);

    let level = state
        .level
        .map(|level| format!("{}  ", wording::level(level, state.overhead)))
        .unwrap_or_default();
    let alarm = theme.severity(Severity::Strained).bold();
    let status = Line::from(vec![
        format!("{}  {level}", wording::duration(state.now_ns)).into(),
        Span::styled(wording::lost(state.lost), if state.lost > 0 { alarm } else { Style::new() }),
    ]);
    let columns = [Constraint::Min(QUIT_WIDTH), Constraint::Length(status.width() as u16)];
    let [left, right] = Layout::horizontal(columns).spacing(1).areas(area);
    frame.render_widget(Line::from_iter(keys), left);
    frame.render_widget(status.right_aligned(), right);
}
