//! What the user chose to look at, and the keys that change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::state::{LoopHistory, State};
use crate::record::LoopId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    Overview,
    Culprits,
    Limits,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    None,
    Redraw,
    Quit,
}

#[derive(Default)]
pub struct Focus {
    pub page: Page,
    /// By id, so that the selection stays on its loop when rows move.
    selected: Option<LoopId>,
}

impl Focus {
    /// The selected one of `loops`, or else the first.
    pub fn row(&self, loops: &[&LoopHistory]) -> usize {
        loops.iter().position(|it| Some(it.of.id) == self.selected).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent, state: &State) -> Response {
        let loops = state.loops();
        let row = self.row(&loops);
        let mut select = |row: usize| {
            self.selected = loops.get(row).or(loops.last()).map(|it| it.of.id);
        };
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Response::Quit,
            KeyCode::Char('q' | 'Q') => return Response::Quit,
            KeyCode::Up | KeyCode::Char('k') => select(row.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => select(row + 1),
            KeyCode::Home => select(0),
            KeyCode::End => select(usize::MAX),
            KeyCode::Char('l') if self.page != Page::Limits => self.page = Page::Limits,
            KeyCode::Char('c') if self.page != Page::Culprits => self.page = Page::Culprits,
            KeyCode::Char('c' | 'l') | KeyCode::Esc => self.page = Page::Overview,
            _ => return Response::None,
        }
        Response::Redraw
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::found;

    #[test]
    fn the_selection_stops_at_both_ends() {
        let state = State::of(&[found(1, "main"), found(2, "worker"), found(3, "worker")]);
        let mut focus = Focus::default();
        for (key, row) in [
            (KeyCode::Up, 0),
            (KeyCode::Down, 1),
            (KeyCode::End, 2),
            (KeyCode::Char('j'), 2),
            (KeyCode::Char('k'), 1),
            (KeyCode::Home, 0),
        ] {
            assert_eq!(focus.press(key.into(), &state), Response::Redraw);
            assert_eq!(focus.row(&state.loops()), row, "{key}");
        }
    }

    #[test]
    fn q_and_ctrl_c_quit_but_c_does_not() {
        let press = |c, modifiers| {
            Focus::default().press(KeyEvent::new(KeyCode::Char(c), modifiers), &State::default())
        };
        assert_eq!(press('q', KeyModifiers::NONE), Response::Quit);
        assert_eq!(press('c', KeyModifiers::CONTROL), Response::Quit);
        assert_eq!(press('c', KeyModifiers::NONE), Response::Redraw);
    }
}
