//! A recording in the TUI: every view of it, while it is wound back and forth.

use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::focus::{Focus, Request};
use super::player::{Origin, Player};
use super::render::{self, Scene, Theme};
use crate::fuzz::recordings;

/// The screen is drawn after each group of keys.
const TOUR: [&str; 9] = ["", "\n", "3", "\n", "4", "\n", "5", "1sj[l", "2h]{ +"];
const SIZES: [(u16, u16); 3] = [(120, 36), (80, 24), (31, 9)];

pub fn replay(input: &[u8]) -> bool {
    let records = recordings::open(input).and_then(|it| it.collect::<Result<Vec<_>, _>>().ok());
    let Some(records) = records else { return false };
    let (mut player, mut focus) = (Player::new(Origin::Pipe), Focus::default());
    records.into_iter().for_each(|record| player.push(record.into()));
    player.finish();
    let (width, height) = SIZES[input.len() % SIZES.len()];
    let (mut terminal, theme) =
        (Terminal::new(TestBackend::new(width, height)).unwrap(), Theme::from_env());
    for keys in TOUR {
        for key in keys.chars().map(|c| if c == '\n' { KeyCode::Enter } else { KeyCode::Char(c) }) {
            if let Some(Request::Go(step)) = focus.press(key, player.state()) {
                player.go(step);
            }
        }
        player.tick(Duration::from_millis(500));
        let scene = Scene { player: &player, focus: &focus, notice: None, theme };
        let frame = &mut terminal.get_frame();
        render::draw(frame, &scene);
        let cells = &frame.buffer_mut().content;
        assert!(!cells.iter().any(|cell| cell.symbol().contains(char::is_control)));
    }
    true
}
