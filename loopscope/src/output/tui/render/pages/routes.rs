//! What each route costs a loop: a part of the pages of the stalls and of the profile.

use ratatui::prelude::*;

use crate::output::tui::render::layout::{section, take_top};
use crate::output::tui::render::table::{Grid, figure};
use crate::output::words::{ABSENT, duration, request};
use crate::record::RouteLoad;

/// Takes up to a quarter of `rest`, and nothing if there is no route.
pub fn draw(frame: &mut Frame, rest: &mut Rect, routes: &[RouteLoad]) {
    let routes: Vec<_> = request::listed(routes).collect();
    let shown = routes.len().min(usize::from(rest.height) / 4);
    if shown == 0 {
        return;
    }
    let heading = vec![figure("   BUSY"), figure("STALLS"), figure("  TOTAL"), " ROUTE".into()];
    let row = |it: &&RouteLoad| {
        let total = if it.stalls > 0 { duration(it.stalled_ns) } else { ABSENT.into() };
        [
            request::share(it),
            it.stalls.to_string(),
            total,
            format!(" {}", request::route(&it.route)),
        ]
        .map(Line::from)
        .into()
    };
    let note =
        if shown < routes.len() { format!("{shown} of {}", routes.len()) } else { String::new() };
    let area = section(frame, take_top(rest, 2 + shown), "By route", &note);
    Grid([heading].into_iter().chain(routes.iter().take(shown).map(row)).collect())
        .draw(frame, area, None);
}
