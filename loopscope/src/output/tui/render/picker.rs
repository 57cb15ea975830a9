//! The list of processes that `attach` offers.

use ratatui::prelude::*;

use super::footer;
use super::layout::{section, take_bottom};
use super::table::Grid;
use super::wrap::shorten;
use crate::output::tui::picker::Picker;
use crate::output::words::ABSENT;

/// For each cell but the last, which is the program.
const WIDEST_CELL: usize = 16;

pub fn draw(frame: &mut Frame, picker: &Picker) {
    let (mut rest, shown) = (frame.area(), picker.shown());
    let keys = [("q", "quit"), ("Enter", "attach"), ("↑↓", "select"), ("/", "filter")];
    let footer = match picker.filter.is_typing {
        true => footer::typing(&picker.filter),
        false => footer::keys(&keys, rest.width.into()),
    };
    frame.render_widget(footer, take_bottom(&mut rest, 1));
    let area = section(frame, rest, "Pick a process to trace", &format!("{} found", shown.len()));

    let last = picker.heading.len() - 1;
    let says_something = |&at: &usize| at == last || shown.iter().any(|(_, row)| row[at] != ABSENT);
    let columns: Vec<_> = (0..=last).filter(says_something).collect();
    let cells = |row: &Vec<String>| {
        let widest = |at| if at == last { usize::MAX } else { WIDEST_CELL };
        columns.iter().map(|&at| Line::from(shorten(&row[at], widest(at)) + " ")).collect()
    };
    let rows = [&picker.heading].into_iter().chain(shown.iter().map(|(_, row)| *row));
    let selected = (!shown.is_empty()).then_some(picker.selected);
    Grid(rows.map(cells).collect()).draw(frame, area, selected);
}
