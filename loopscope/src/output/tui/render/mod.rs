//! Lays the widgets out. Each has its own file, and draws from the state alone.

mod culprits;
mod footer;
mod headline;
mod limits;
mod loops;
mod pool;
mod shares;
mod stalls;
#[cfg(test)]
mod tests;
mod theme;
mod waste;
mod wrap;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::widgets::{Block, Borders, Paragraph};

use super::focus::{Focus, Page};
use super::state::State;
pub use theme::Theme;

pub fn draw(frame: &mut Frame, state: &State, focus: &Focus, theme: Theme) {
    let all = state.loops();
    let row = focus.row(&all);
    let selected = all.get(row).copied();
    let mut rest = frame.area();
    let width = usize::from(rest.width);

    let headline = headline::lines(state, width, theme);
    let area = take_top(&mut rest, headline.len());
    frame.render_widget(Paragraph::new(headline), area);
    footer::draw(frame, take_bottom(&mut rest, 1), state, focus.page, theme);

    let limits = limits::lines(state, selected, width);
    if focus.page == Page::Limits {
        return limits::draw(frame, rest, limits);
    }
    if focus.page == Page::Culprits {
        let height = usize::from(rest.height).saturating_sub(1);
        return culprits::draw(frame, rest, culprits::lines(state, width, height));
    }
    let third = usize::from(rest.height) / 3;
    if let Some(selected) = selected {
        let area = take_top(&mut rest, 2 + all.len().min(third.saturating_sub(1).max(1)));
        loops::draw(frame, area, state, &all, row, theme);
        if let Some(line) = pool::line(state, selected, theme) {
            frame.render_widget(line, take_top(&mut rest, 1));
        }
        let shares = shares::lines(state, selected, width, theme);
        let area = section(frame, take_top(&mut rest, 1 + shares.len()), &shares::title(selected));
        frame.render_widget(Paragraph::new(shares), area);
        let waste = waste::lines(selected, width, usize::from(rest.height) * 2 / 3);
        if !waste.is_empty() {
            let area = section(frame, take_top(&mut rest, 1 + waste.len()), "Waste");
            frame.render_widget(Paragraph::new(waste), area);
        }
    }
    if !limits.is_empty() {
        let room = usize::from(rest.height) / 2;
        limits::draw(frame, take_bottom(&mut rest, room.min(1 + limits.len())), limits);
    }
    let culprits = culprits::lines(state, width, usize::from(rest.height) * 2 / 5);
    if !culprits.is_empty() {
        culprits::draw(frame, take_bottom(&mut rest, 1 + culprits.len()), culprits);
    }
    stalls::draw(frame, rest, state, theme);
}

fn take_top(rest: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(rest.height.into()) as u16;
    let taken = Rect { height, ..*rest };
    (rest.y, rest.height) = (rest.y + height, rest.height - height);
    taken
}

fn take_bottom(rest: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(rest.height.into()) as u16;
    rest.height -= height;
    Rect { y: rest.bottom(), height, ..*rest }
}

/// Draws a titled rule, and returns the area under it.
fn section(frame: &mut Frame, area: Rect, title: &str) -> Rect {
    let block = Block::new().borders(Borders::TOP).title(format!("─ {title} ").bold());
    let inner = block.inner(area);
    frame.render_widget(block, area);
    inner
}
