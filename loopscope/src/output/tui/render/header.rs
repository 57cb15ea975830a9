//! The top of the screen: the diagnosis and the tabs.

use ratatui::prelude::*;
use ratatui::widgets::Paragraph;
use strum::VariantArray;

use super::Scene;
use super::layout::take_top;
use super::pages::limits;
use super::wrap::{shorten, squeeze, wrap};
use crate::output::tui::focus::Page;
use crate::output::tui::player::Mode;
use crate::output::words;

/// In a diagnosis that does not fit, long names are shortened, but not beyond this.
const SHORTEST_WORD: usize = 40;

/// The diagnosis, under how the target ended if it has.
pub fn headline(frame: &mut Frame, rest: &mut Rect, scene: &Scene) {
    let diagnosis = scene.state().diagnosis();
    let diagnosis = (diagnosis.words, scene.theme.severity(diagnosis.severity));
    let ending = scene.state().ending().map(|words| (words, Style::new().reversed()));
    let mut lines = Vec::new();
    for (words, style) in ending.into_iter().chain([diagnosis]) {
        let (width, rows) = (usize::from(rest.width), if rest.height > 20 { 3 } else { 2 });
        let squeezed = (SHORTEST_WORD..width).rev().map(|most| wrap(&squeeze(&words, most), width));
        let fitting = [wrap(&words, width)].into_iter().chain(squeezed).find(|it| it.len() <= rows);
        let mut wrapped = fitting.unwrap_or_else(|| wrap(&squeeze(&words, SHORTEST_WORD), width));
        if wrapped.len() > rows {
            let rest = wrapped.split_off(rows - 1).join(" ");
            wrapped.push(shorten(&rest, width));
        }
        lines.extend(wrapped.into_iter().map(|line| Line::styled(line, style.bold())));
    }
    // The diagnosis changes length often, and what is under it should not jump.
    let area = take_top(rest, lines.len().max(2));
    frame.render_widget(Paragraph::new(lines), area);
}

/// The pages with their keys, and whether the screen is live.
pub fn tabs(frame: &mut Frame, area: Rect, scene: &Scene) {
    let state = scene.state();
    let tab = |page: Page, gap: &str| {
        let count = match page {
            Page::Loops | Page::Timeline | Page::Profile => 0,
            Page::Stalls => state.groups().iter().fold(0, |sum, it| it.count.saturating_add(sum)),
            Page::Waste => state.findings().len() as u64,
            Page::Limits => state.processes().map(|it| limits::of(state, it).len() as u64).sum(),
        };
        let count = if count > 0 { format!(" ({count})") } else { String::new() };
        let is_shown = page == scene.focus.page && !scene.focus.shows_help;
        let style = if is_shown { Style::new().reversed().bold() } else { Style::new() };
        Span::styled(format!(" {} {page:?}{count}{gap}", page as usize + 1), style)
    };
    let tabs = |gap| Line::from_iter(Page::VARIANTS.iter().map(|&page| tab(page, gap)));
    let at = words::duration(scene.player.at_ns());
    let status = match scene.player.mode() {
        Mode::Live => Line::from(vec![Span::styled("LIVE ", scene.theme.wait().bold()), at.into()]),
        Mode::Ended => Line::from(vec!["ENDED ".bold(), at.into()]),
        _ => Line::default(),
    };
    let fits = |tabs: &Line| tabs.width() + status.width() < area.width.into();
    let tabs = Some(tabs(" ")).filter(fits).unwrap_or_else(|| tabs(""));
    if fits(&tabs) {
        frame.render_widget(status.right_aligned(), area);
    }
    frame.render_widget(tabs, area);
}
