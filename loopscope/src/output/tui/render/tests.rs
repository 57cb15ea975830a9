//! Whole screens, drawn on a test backend.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;

use super::*;
use crate::output::samples::*;

fn blocked() -> State {
    State::of(&[
        process("node app.js"),
        found(1, "main"),
        found(2, "worker"),
        interval(1, 0.12, 0),
        interval(1, 0.6, 7),
        interval(2, 0.01, 7),
        stall(1, 200, false),
        stall(2, 3_200, true),
    ])
}

fn buffer(state: &State, focus: &Focus, (width, height): (u16, u16), colour: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, state, focus, Theme { colour })).unwrap();
    terminal.backend().buffer().clone()
}

fn text(state: &State, focus: &Focus, size: (u16, u16)) -> String {
    let buffer = buffer(state, focus, size, true);
    let line = |y| (0..size.0).map(|x| buffer[(x, y)].symbol()).collect::<String>();
    (0..size.1).map(|y| format!("{}\n", line(y).trim_end())).collect()
}

#[test]
fn a_blocked_loop_at_80_by_24() {
    let screen = text(&blocked(), &Focus::default(), (80, 24));
    assert_eq!(screen, include_str!("blocked.txt"), "\n{screen}");
}

#[test]
fn every_size_draws_and_starts_with_the_verdict() {
    let (mut state, mut focus) = (blocked(), Focus::default());
    state.apply(&of_stall(explained()));
    state.apply(&spin()[1]);
    for key in ['l', 'c', 'c'] {
        for width in [0, 1, 2, 7, 15, 26, 39, 60, 300] {
            for height in (0..14).chain([100]) {
                let screen = text(&state, &focus, (width, height));
                assert_eq!(screen.starts_with("Blocked"), width >= 7 && height > 0, "{screen}");
            }
        }
        focus.press(KeyCode::Char(key).into(), &state);
    }
}

#[test]
fn a_spin_shows_its_cost_fd_stack_and_advice() {
    let state = State::of(&[&[found(1, "main")], &spin()[..]].concat());
    let screen = text(&state, &Focus::default(), (80, 24));
    assert!(screen.starts_with("Wasting 96% of a core"), "{screen}");
    for words in ["wasting epoll  100%   96%", "fd 7: tcp", "at flush (/app/out.js:7)", "Serve it."]
    {
        assert!(screen.contains(words), "{screen}");
    }
}

#[test]
fn without_colour_no_cell_has_any() {
    let coloured = |colour| {
        let buffer = buffer(&blocked(), &Focus::default(), (80, 24), colour);
        buffer.content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    assert_eq!((coloured(true), coloured(false)), (true, false));
}

#[test]
fn the_table_scrolls_to_the_selected_loop_and_its_shares_follow() {
    let state = State::of(&(1..=40).map(|id| interval(id, 0.5, 0)).collect::<Vec<_>>());
    let mut focus = Focus::default();
    focus.press(KeyCode::End.into(), &state);
    let screen = text(&state, &focus, (80, 24));
    assert!(screen.contains("\n> loop#40 42/81"), "{screen}");
    assert!(screen.contains("─ loop#40 42/81, last 1.0 s ─"), "{screen}");
}

#[test]
fn the_last_screen_says_how_the_target_ended_and_nothing_is_still_counting() {
    let mut state = blocked();
    state.apply(&exit());
    state.apply(&summary(2));
    state.ended = true;
    let screen = text(&state, &Focus::default(), (80, 24));
    assert!(screen.starts_with("Process 42 was killed by SIGKILL\nStalled 2 times"), "{screen}");
    assert!(!screen.contains("counting"), "{screen}");
}

#[test]
fn names_from_the_target_stay_text() {
    let hostile = "\x1b[2J\u{202e}";
    let state = State::of(&[process(hostile), found(1, hostile), stall(1, 60, false)]);
    let screen = text(&state, &Focus::default(), (120, 24));
    assert_eq!(screen.matches(r"\x1b[2J\u{202e}").count(), 4, "{screen}");
}

#[test]
fn an_explained_stall_shows_its_culprit_stack_and_advice() {
    let state = State::of(&[found(1, "main"), interval(1, 0.6, 0), of_stall(explained())]);
    let mut focus = Focus::default();
    let screen = text(&state, &focus, (100, 30));
    let verdict = "Blocked 3.2 s and counting in renderReport (report.js:41), on CPU\n";
    assert!(screen.starts_with(verdict), "{screen}");
    for words in ["gc ~25%", "at <anonymous> (/app/server.js:9:3)", "A large JSON value"] {
        assert!(screen.contains(words), "{screen}");
    }
    focus.press(KeyCode::Char('c').into(), &state);
    let screen = text(&state, &focus, (100, 30));
    assert!(screen.contains("1 stall, total 3.2 s") && !screen.contains("LOOP"), "{screen}");
}
