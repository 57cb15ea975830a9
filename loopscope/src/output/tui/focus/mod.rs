//! What the user chose to look at, and the keys that change it.

pub mod filter;
pub mod flame;
pub mod order;

use std::cell::Cell;

use ratatui::crossterm::event::KeyCode;
use strum::VariantArray;

use super::player::Move;
use super::state::{LoopHistory, State};
use crate::analysis::culprits::Key;
use crate::analysis::profile::{CallTree, function_of};
use crate::output::words;
use crate::output::words::profile::{self, Grouping, Row};
use crate::record::{LoopId, WasteKind};
use filter::Filter;
use flame::Walk;
use order::Order;

const PAGE_ROWS: isize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, VariantArray)]
pub enum Page {
    #[default]
    Loops,
    Timeline,
    Stalls,
    Waste,
    Limits,
    Profile,
}

/// What a key asks for beyond the focus.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Go(Move),
    Save,
    Quit,
}

/// A row that is known by what it is about, so that it stays selected when rows move.
pub struct Selection<K>(Option<K>);

impl<K> Default for Selection<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: PartialEq + Clone> Selection<K> {
    /// The selected row, or else the first.
    pub fn row(&self, rows: impl IntoIterator<Item = K>) -> usize {
        rows.into_iter().position(|it| Some(it) == self.0).unwrap_or(0)
    }

    fn shift(&mut self, rows: Vec<K>, by: isize) {
        let row = self.row(rows.iter().cloned()).saturating_add_signed(by);
        self.0 = rows.get(row).or(rows.last()).cloned();
    }
}

#[derive(Default)]
pub struct Focus {
    pub page: Page,
    /// The selected culprit or finding, or the flame graph, has the whole screen.
    pub is_open: bool,
    pub shows_help: bool,
    pub order: Order,
    pub filter: Filter,
    pub of_loops: Selection<LoopId>,
    pub of_culprits: Selection<Key>,
    pub of_findings: Selection<(LoopId, WasteKind)>,
    pub grouping: Grouping,
    pub of_rows: Selection<(String, Option<String>)>,
    pub walk: Walk,
    /// The first line shown of a long text. Drawing limits it, as only that knows the length.
    pub scroll: Cell<usize>,
}

impl Focus {
    /// The rows of the table of loops.
    pub fn loops<'a>(&self, state: &'a State) -> Vec<&'a LoopHistory> {
        let mut loops = state.loops();
        loops.retain(|it| {
            let process = state.process(Some(it)).map(words::process).unwrap_or_default();
            self.filter.matches(&format!("{} {process} {}", it.label(), it.kind()))
        });
        self.order.sort(state, loops)
    }

    /// The loop whose profile is shown: the selected one, or else the busiest.
    pub fn profiled<'a>(&self, state: &'a State) -> Option<&'a LoopHistory> {
        let loops = self.loops(state).into_iter().rev();
        loops.max_by_key(|it| (Some(it.of.id) == self.of_loops.0, it.profiles.busy_ns()))
    }

    /// The rows of its table.
    pub fn profile_rows(&self, history: &LoopHistory) -> Vec<Row> {
        let mut tree = CallTree::default();
        history.profiles.all().for_each(|it| tree.note(it, function_of));
        profile::table(&tree, self.grouping)
    }

    /// Returns whether the key is one that the page of the profile has a use of its own for.
    fn press_in_profile(&mut self, key: KeyCode, state: &State) -> bool {
        let Some(history) = self.profiled(state) else { return false };
        match key {
            KeyCode::Char('s') => {
                self.grouping =
                    Grouping::VARIANTS[(self.grouping as usize + 1) % Grouping::VARIANTS.len()];
            }
            KeyCode::Char('a') => {
                self.walk = Walk { shows_all: !self.walk.shows_all, ..Walk::default() }
            }
            _ if self.is_open => return self.walk.press(key, &self.walk.graph(history)),
            KeyCode::Enter => {
                self.shift(state, 0);
                let (grouping, name) = (self.grouping, self.of_rows.0.as_ref().map(|it| &it.0));
                self.walk
                    .start_at(&self.walk.graph(history), |it| Some(&grouping.name_of(it)) == name);
                self.is_open = name.is_some();
            }
            _ => return false,
        }
        true
    }

    pub fn press(&mut self, key: KeyCode, state: &State) -> Option<Request> {
        let is_taken = match self.page {
            _ if self.shows_help => false,
            Page::Loops => self.filter.press(key),
            Page::Profile => self.press_in_profile(key, state),
            _ => false,
        };
        if is_taken {
            return None;
        }
        let turned = |by: usize| Page::VARIANTS[(self.page as usize + by) % Page::VARIANTS.len()];
        match key {
            KeyCode::Char('q' | 'Q') => return Some(Request::Quit),
            KeyCode::Char('w') => return Some(Request::Save),
            KeyCode::Char('?') | KeyCode::F(1) => self.show_help(!self.shows_help),
            KeyCode::Esc | KeyCode::Enter if self.shows_help => self.show_help(false),
            KeyCode::Esc | KeyCode::Enter if self.is_open => self.turn_to(self.page),
            KeyCode::Esc => self.turn_to(Page::Loops),
            KeyCode::Enter => self.open(state),
            KeyCode::Tab => self.turn_to(turned(1)),
            KeyCode::BackTab => self.turn_to(turned(Page::VARIANTS.len() - 1)),
            KeyCode::Char(digit @ '1'..='6') => {
                self.turn_to(Page::VARIANTS[digit as usize - '1' as usize]);
            }
            KeyCode::Char('/') => {
                self.turn_to(Page::Loops);
                self.filter.is_typing = true;
            }
            KeyCode::Char('s') => self.order = self.order.next(),
            KeyCode::Char('r') => self.order.reversed = !self.order.reversed,
            _ => match rows_moved_by(key) {
                Some(rows) => self.shift(state, rows),
                None => return move_of(key).map(Request::Go),
            },
        }
        None
    }

    fn turn_to(&mut self, page: Page) {
        (self.page, self.is_open) = (page, false);
        self.show_help(false);
    }

    fn show_help(&mut self, shows_help: bool) {
        (self.shows_help, self.scroll) = (shows_help, Cell::new(0));
    }

    fn open(&mut self, state: &State) {
        self.shift(state, 0);
        match self.page {
            Page::Loops => self.turn_to(Page::Timeline),
            Page::Timeline => self.turn_to(Page::Stalls),
            Page::Stalls => self.is_open = self.of_culprits.0.is_some(),
            Page::Waste => self.is_open = self.of_findings.0.is_some(),
            Page::Limits | Page::Profile => {}
        }
    }

    fn shift(&mut self, state: &State, by: isize) {
        match self.page {
            Page::Loops | Page::Timeline if !self.shows_help => {
                let rows = self.loops(state).iter().map(|it| it.of.id).collect();
                self.of_loops.shift(rows, by);
            }
            Page::Stalls if !self.shows_help && !self.is_open => {
                self.of_culprits.shift(state.groups().iter().map(Key::of).collect(), by);
            }
            Page::Waste if !self.shows_help && !self.is_open => {
                let rows = state.findings().iter().map(|it| (it.of.id, it.kind)).collect();
                self.of_findings.shift(rows, by);
            }
            Page::Profile if !self.shows_help && !self.is_open => {
                let rows = self.profiled(state).map(|it| self.profile_rows(it)).unwrap_or_default();
                self.of_rows.shift(rows.into_iter().map(|row| (row.name, row.file)).collect(), by);
            }
            _ => self.scroll.set(self.scroll.get().saturating_add_signed(by)),
        }
    }
}

pub fn rows_moved_by(key: KeyCode) -> Option<isize> {
    Some(match key {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -PAGE_ROWS,
        KeyCode::PageDown => PAGE_ROWS,
        KeyCode::Char('g') => isize::MIN,
        KeyCode::Char('G') => isize::MAX,
        _ => return None,
    })
}

fn move_of(key: KeyCode) -> Option<Move> {
    Some(match key {
        KeyCode::Char(' ' | 'p') => Move::PlayOrPause,
        KeyCode::Left | KeyCode::Char('h') => Move::Intervals(-1),
        KeyCode::Right | KeyCode::Char('l') => Move::Intervals(1),
        KeyCode::Char('[') => Move::Seconds(-10),
        KeyCode::Char(']') => Move::Seconds(10),
        KeyCode::Char('{') => Move::Seconds(-600),
        KeyCode::Char('}') => Move::Seconds(600),
        KeyCode::Home => Move::Start,
        KeyCode::End => Move::End,
        KeyCode::Char('+' | '=') => Move::Faster,
        KeyCode::Char('-') => Move::Slower,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::{found, interval};

    fn three_loops() -> State {
        let loops = [found(1, "main"), found(2, "worker"), found(3, "worker")];
        State::of(
            &[loops, [interval(1, 0.2, 0), interval(2, 0.1, 0), interval(3, 0.95, 0)]].concat(),
        )
    }

    #[test]
    fn keys_sort_and_filter_the_loops() {
        let state = three_loops();
        for (keys, ids) in [
            ("", &[3, 1, 2][..]),
            ("sr", &[2, 1, 3]),
            ("sssssss", &[1, 2, 3]),
            ("/WORK", &[3, 2]),
            ("/work 43", &[2]),
            ("/q", &[]),
        ] {
            let mut focus = Focus::default();
            keys.chars().for_each(|c| assert_eq!(focus.press(KeyCode::Char(c), &state), None));
            let shown: Vec<_> = focus.loops(&state).iter().map(|it| it.of.id.0).collect();
            assert_eq!(shown, ids, "{keys}");
        }
    }

    #[test]
    fn the_selection_stops_at_both_ends_and_follows_its_loop() {
        let (state, mut focus) = (three_loops(), Focus::default());
        for (key, row) in [('k', 0), ('j', 1), ('G', 2), ('j', 2), ('g', 0), ('r', 2)] {
            focus.press(KeyCode::Char(key), &state);
            let rows = focus.loops(&state);
            assert_eq!(focus.of_loops.row(rows.iter().map(|it| it.of.id)), row, "{key}");
        }
    }
}
