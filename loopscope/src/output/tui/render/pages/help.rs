//! Every key, and what the words on the screen mean.

use ratatui::prelude::*;

use crate::output::tui::render::Scene;
use crate::output::tui::render::layout::scrolled;

const ENTRIES: [(&str, &str); 21] = [
    ("1-6 Tab", "Go to a page"),
    ("↑↓ j k wheel", "Select or scroll; also PgUp, PgDn, g for top, G for bottom"),
    ("Enter Esc", "Open what is selected; go back"),
    ("s r /", "Sort the loops by the next column; reverse; filter"),
    ("s a", "In the profile: the next grouping; all frames, or from your code"),
    ("Space", "Pause or resume; in a recording, play"),
    ("←→ [ ] { }", "Go back or forward: an interval, 10 s, 10 min"),
    ("Home End", "Go to the oldest instant; to the latest"),
    ("+ -", "Play a recording faster or slower"),
    ("w", "Save the history as a new recording"),
    ("q Ctrl-C", "Quit"),
    ("", ""),
    ("poll wait", "Time spent waiting for events, with nothing to do"),
    ("util", "The share of time that is not poll wait"),
    ("lag", "How long a new event waits for the loop to notice it"),
    ("stall ▲", "A long stretch without a poll; its culprit is the code to blame"),
    ("waste", "CPU time spent asking for I/O that is not there"),
    ("blamed", "Busy time in which a function was the innermost of your own"),
    ("t n i r p c x", "Phases: timers, pending, idle, prepare, poll, check, closing"),
    ("~", "Estimated, or sampled for part of the time"),
    ("- ·", "Not measured; page 5 says why"),
];

pub fn draw(frame: &mut Frame, area: Rect, scene: &Scene) {
    let line = |(key, does): (&str, &'static str)| {
        Line::from(vec![format!("  {key:<14}").bold(), does.into()])
    };
    scrolled(frame, area, "Help", ENTRIES.map(line).into(), &scene.focus.scroll);
}
