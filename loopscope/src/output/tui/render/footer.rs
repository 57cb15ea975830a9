//! The bottom line: the keys that matter on this page, or the filter, or a notice.

use ratatui::prelude::*;
use ratatui::widgets::Paragraph;

use super::Scene;
use super::layout::take_bottom;
use super::wrap::wrap;
use crate::output::tui::focus::Page;
use crate::output::tui::focus::filter::Filter;
use crate::output::tui::player::{Mode, Origin};
use crate::output::words::{self, clean};

const NOTICE_ROWS: usize = 3;

pub fn draw(frame: &mut Frame, rest: &mut Rect, scene: &Scene) {
    let (focus, width) = (scene.focus, usize::from(rest.width));
    if let Some(notice) = scene.notice {
        let lines = wrap(&clean(notice), width).into_iter().take(NOTICE_ROWS);
        let lines: Vec<_> = lines.map(Line::from).collect();
        let area = take_bottom(rest, lines.len());
        return frame.render_widget(Paragraph::new(lines).reversed().bold(), area);
    }
    let area = take_bottom(rest, 1);
    if focus.filter.is_typing {
        return frame.render_widget(typing(&focus.filter), area);
    }
    let is_live = scene.player.origin == Origin::Live;
    let space = match scene.player.mode() {
        Mode::Paused if is_live => "resume",
        Mode::Paused | Mode::Ended if !is_live => "play",
        _ => "pause",
    };
    let is_walking = focus.page == Page::Profile && focus.is_open && !focus.shows_help;
    let mut all = vec![("q", "quit"), ("?", "help")];
    all.extend_from_slice(match focus.page {
        _ if is_walking => {
            &[("Esc", "back"), ("↑↓←→", "walk"), ("Enter", "zoom"), ("a", "all frames")]
        }
        _ if focus.shows_help || focus.is_open => &[("Esc", "back"), ("↑↓", "scroll")],
        Page::Loops => &[("Enter", "open")],
        Page::Timeline => &[("Esc", "back"), ("↑↓", "loop")],
        Page::Stalls | Page::Waste => &[("Enter", "open"), ("↑↓", "select")],
        Page::Profile => &[("Enter", "walk"), ("↑↓", "select"), ("s", "group")],
        Page::Limits => &[("↑↓", "scroll")],
    });
    all.extend([("Space", space), (if is_walking { "[]" } else { "←→" }, "time")]);
    all.push(if is_live { ("w", "save") } else { ("+-", "speed") });
    if focus.page == Page::Loops && !focus.shows_help {
        all.extend([("s", "sort"), ("/", "filter"), ("↑↓", "loop")]);
    }
    all.push(("Tab", "page"));
    let lost = Some(scene.state().lost).filter(|&lost| lost > 0).map(words::lost);
    let lost = Span::styled(lost.unwrap_or_default(), scene.theme.alarm().bold());
    frame.render_widget(keys(&all, width.saturating_sub(lost.width())), area);
    frame.render_widget(lost.into_right_aligned_line(), area);
}

/// As many as fit.
pub fn keys(all: &[(&'static str, &str)], width: usize) -> Line<'static> {
    let mut line = Line::default();
    for &(key, does) in all {
        let entry = [key.bold(), format!(" {does}  ").into()];
        if line.width() + entry[0].width() + entry[1].width() > width + 1 {
            break;
        }
        line.extend(entry);
    }
    line
}

pub fn typing(filter: &Filter) -> Line<'static> {
    let text = clean(&filter.text);
    Line::from(vec!["Filter: ".bold(), text.into(), " ".reversed(), "  Esc clears".dim()])
}
