//! A list of processes to pick one from.

use std::io;
use std::time::Duration;

use ratatui::crossterm::event::KeyCode;

use super::focus::filter::Filter;
use super::focus::rows_moved_by;
use super::render;
use super::screen::{Input, Screen};
use crate::output::words::clean;

const KEY_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Picker {
    pub heading: Vec<String>,
    rows: Vec<Vec<String>>,
    pub filter: Filter,
    /// Among the rows that are shown.
    pub selected: usize,
}

impl Picker {
    pub fn new<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> Self {
        let rows = rows.iter().map(|row| row.iter().map(|cell| clean(cell)).collect()).collect();
        let heading = heading.map(String::from).into();
        Self { heading, rows, filter: Filter::default(), selected: 0 }
    }

    /// The rows that pass the filter, each with its place among all.
    pub fn shown(&self) -> Vec<(usize, &Vec<String>)> {
        let rows = self.rows.iter().enumerate();
        rows.filter(|(_, row)| self.filter.matches(&row.join(" "))).collect()
    }

    /// The place of the row that the user picked, or `None` if they left.
    pub fn ask(mut self) -> io::Result<Option<usize>> {
        let mut screen = Screen::enter()?;
        loop {
            screen.draw(|frame| render::picker::draw(frame, &self))?;
            let input = std::iter::repeat_with(|| screen.input(KEY_TIMEOUT)).flatten().next();
            let key = match input {
                Some(Input::Key(key)) => key,
                Some(Input::Resize) => continue,
                _ => return Ok(None),
            };
            let shown = self.shown();
            let (picked, count) = (shown.get(self.selected).map(|(at, _)| *at), shown.len());
            match key {
                KeyCode::Enter if picked.is_some() => return Ok(picked),
                _ if self.filter.press(key) => self.selected = 0,
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(None),
                _ => {
                    let row = self.selected.saturating_add_signed(rows_moved_by(key).unwrap_or(0));
                    self.selected = row.min(count.saturating_sub(1));
                }
            }
        }
    }
}
