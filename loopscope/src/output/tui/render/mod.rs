//! Draws the screen: the page that is shown, and the lines around it. All draw from the scene
//! alone.

mod bars;
mod footer;
mod header;
mod layout;
mod pages;
pub mod picker;
mod seek;
mod table;
#[cfg(test)]
mod tests;
mod theme;
mod wrap;

use ratatui::Frame;

use super::focus::{Focus, Page};
use super::player::{Mode, Origin, Player};
use super::state::State;
use layout::{take_bottom, take_top};
use pages::{culprits, help, limits, profile, waste};
pub use theme::Theme;

pub struct Scene<'a> {
    pub player: &'a Player,
    pub focus: &'a Focus,
    /// Shown in place of the keys.
    pub notice: Option<&'a str>,
    pub theme: Theme,
}

impl Scene<'_> {
    fn state(&self) -> &State {
        self.player.state()
    }
}

pub fn draw(frame: &mut Frame, scene: &Scene) {
    let mut rest = frame.area();
    header::headline(frame, &mut rest, scene);
    footer::draw(frame, &mut rest, scene);
    if scene.player.origin != Origin::Live || scene.player.mode() == Mode::Paused {
        seek::draw(frame, take_bottom(&mut rest, 1), scene);
    }
    header::tabs(frame, take_top(&mut rest, 1), scene);
    match scene.focus.page {
        _ if scene.focus.shows_help => help::draw(frame, rest, scene),
        Page::Loops => pages::overview(frame, rest, scene),
        Page::Timeline => pages::one_loop(frame, rest, scene),
        Page::Stalls => culprits::draw(frame, rest, scene),
        Page::Waste => waste::draw(frame, rest, scene),
        Page::Profile => profile::draw(frame, rest, scene),
        Page::Limits => limits::draw(frame, rest, scene),
    }
}
