//! The TUI's own loop: takes Records, draws, and answers keys, until the user leaves.

use std::io;
use std::time::{Duration, Instant};

use super::focus::{Focus, Request};
use super::player::{Mode, Origin, Player};
use super::render::{self, Scene, Theme};
use super::save::save;
use super::screen::{Input, Screen};
use crate::output::live::queue::{Ending, Next};
use crate::record::Body;

/// How often new Records are taken up. Keys are answered at once.
const TICK: Duration = Duration::from_millis(100);

pub trait Feed {
    fn next(&mut self) -> Next;

    /// Starts again from the first Record. Only a feed of `Origin::File` is asked to.
    fn rewind(&mut self) {}

    /// Why the Records stopped early.
    fn failure(&self) -> Option<String> {
        None
    }
}

pub fn run(mut screen: Screen, feed: &mut impl Feed, origin: Origin) -> io::Result<()> {
    let (mut player, mut focus, theme) = (Player::new(origin), Focus::default(), Theme::from_env());
    let (mut notice, mut changed, mut ticked) = (None, true, Instant::now());
    loop {
        // A flood of Records must not keep the screen and the keys waiting.
        let began = Instant::now();
        changed |= player.mode() == Mode::Playing;
        player.tick(began - std::mem::replace(&mut ticked, began));
        while player.wants_more() && began.elapsed() < TICK {
            match feed.next() {
                Next::Record(record) => {
                    changed |= !matches!(record.body, Body::Iteration(_));
                    player.push(record);
                }
                Next::Empty => break,
                Next::End(Ending::TargetEnded) => {
                    player.finish();
                    (notice, changed) = (feed.failure(), true);
                }
                Next::End(_) => return Ok(()),
            }
        }
        player.tick(Duration::ZERO);
        if std::mem::take(&mut changed) {
            let scene = Scene { player: &player, focus: &focus, notice: notice.as_deref(), theme };
            screen.draw(|frame| render::draw(frame, &scene))?;
        }
        // Keys that came together are drawn together.
        let mut timeout = TICK.saturating_sub(began.elapsed());
        while let Some(input) = screen.input(std::mem::take(&mut timeout)) {
            changed = true;
            match input {
                Input::Leave => return Ok(()),
                Input::Resize => {}
                Input::Key(key) => {
                    notice = None;
                    match focus.press(key, player.state()) {
                        Some(Request::Quit) => return Ok(()),
                        Some(Request::Go(step)) => player.go(step),
                        Some(Request::Save) => notice = Some(save(&player.history)),
                        None => {}
                    }
                }
            }
        }
        if player.take_rewind() {
            feed.rewind();
        }
    }
}
