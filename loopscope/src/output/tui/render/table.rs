//! A table with a selected row, whose columns are as wide as their cells.

use ratatui::prelude::*;
use ratatui::widgets::{HighlightSpacing, Row, Table, TableState};

use super::wrap::shorten;

const MARK: &str = "> ";

/// The first row is the heading, whose cells give each column its alignment. The last column has
/// the room that is left.
pub struct Grid(pub Vec<Vec<Line<'static>>>);

impl Grid {
    fn widths(&self) -> Vec<usize> {
        let widest = |column: usize| self.0.iter().map(|row| row[column].width()).max();
        (0..self.0[0].len()).filter_map(widest).collect()
    }

    /// The room for a column that is added to these.
    pub fn room(&self, area: Rect) -> usize {
        let used: usize = self.widths().iter().map(|width| width + 1).sum();
        usize::from(area.width).saturating_sub(MARK.len() + used)
    }

    pub fn draw(self, frame: &mut Frame, area: Rect, selected: Option<usize>) {
        let mut room = usize::from(area.width).saturating_sub(MARK.len());
        let mut widths = self.widths();
        let last = widths.len() - 1;
        for (at, width) in widths.iter_mut().enumerate() {
            // A figure that is cut would be another figure.
            if *width > room && at != last && at != 0 {
                room = 0;
            }
            *width = room.min(*width);
            room = room.saturating_sub(*width + 1);
        }
        widths.truncate(widths.iter().take_while(|&&width| width > 0).count());
        let alignments: Vec<_> = self.0[0].iter().map(|cell| cell.alignment).collect();
        let mut rows = self.0.into_iter().map(|row| {
            Row::new(row.into_iter().zip(&widths).zip(&alignments).map(|((cell, &width), to)| {
                let cell = match cell.width() > width {
                    true => Line::styled(shorten(&cell.to_string(), width), cell.style),
                    false => cell,
                };
                cell.alignment(to.unwrap_or(Alignment::Left))
            }))
        });
        let heading = rows.next().unwrap_or_default().style(Style::new().bold());
        let table = Table::new(rows, widths.iter().map(|&width| Constraint::Length(width as u16)))
            .header(heading)
            .highlight_symbol(MARK)
            .highlight_spacing(HighlightSpacing::Always)
            .row_highlight_style(Style::new().bold());
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
    }
}

/// The heading of a column of figures.
pub fn figure(title: &str) -> Line<'static> {
    Line::from(title.to_owned()).right_aligned()
}
