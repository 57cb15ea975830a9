//! Which instant is on the screen: the latest, or one in the past that stands still or plays. A
//! live trace and a recording differ only in when more Records are taken.

pub mod history;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use super::state::State;
use crate::record::{Body, Record};
use history::{Cursor, History};

const SLOWEST: f64 = 0.25;
const FASTEST: f64 = 1024.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Live,
    /// A recording that can be read again from its start.
    File,
    Pipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    PlayOrPause,
    Intervals(i64),
    Seconds(i64),
    Start,
    End,
    Faster,
    Slower,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Live,
    Ended,
    Paused,
    Playing,
    /// On the way to an instant that has not been read yet.
    Reading,
}

struct Past {
    cursor: Cursor,
    at_ns: u64,
    playing: bool,
}

#[derive(Default)]
pub struct Player {
    pub origin: Origin,
    pub history: History,
    past: Option<Past>,
    pub speed: f64,
    /// The end of the first interval, and the furthest instant seen.
    first_ns: Option<u64>,
    pub length_ns: u64,
    pub length_is_final: bool,
    exhausted: bool,
    wants_rewind: bool,
}

impl Player {
    pub fn new(origin: Origin) -> Self {
        Self { origin, speed: 1.0, ..Self::default() }
    }

    pub fn state(&self) -> &State {
        self.past.as_ref().map_or(&self.history.latest, |past| &past.cursor.state)
    }

    pub fn at_ns(&self) -> u64 {
        match &self.past {
            Some(past) => past.at_ns.min(self.history.until_ns),
            None => self.history.until_ns,
        }
    }

    pub fn mode(&self) -> Mode {
        match &self.past {
            Some(past) if past.playing => Mode::Playing,
            _ if self.origin != Origin::Live && self.wants_more() => Mode::Reading,
            Some(_) => Mode::Paused,
            None if self.exhausted => Mode::Ended,
            None => Mode::Live,
        }
    }

    /// A live trace is always drained. A recording is read no further than it is looked at.
    pub fn wants_more(&self) -> bool {
        let is_ahead = self.past.as_ref().is_none_or(|past| past.at_ns >= self.history.until_ns);
        !self.exhausted && (self.origin == Origin::Live || is_ahead)
    }

    /// Whether the recording must now be read from its start again.
    pub fn take_rewind(&mut self) -> bool {
        std::mem::take(&mut self.wants_rewind)
    }

    pub fn push(&mut self, record: Arc<Record>) {
        let is_interval = matches!(record.body, Body::Interval(_));
        self.history.push(record);
        self.length_ns = self.length_ns.max(self.history.until_ns);
        self.first_ns = self.first_ns.or(is_interval.then_some(self.history.until_ns));
    }

    /// No more Records will come. A recording that was cut short ends on its last moment.
    pub fn finish(&mut self) {
        (self.exhausted, self.length_is_final) = (true, true);
        let latest = &mut self.history.latest;
        latest.ended = self.origin == Origin::Live || latest.is_over();
    }

    /// Lets time pass, and takes up the Records that were pushed.
    pub fn tick(&mut self, elapsed: Duration) {
        let is_waiting = self.wants_more();
        let Some(past) = &mut self.past else { return };
        if past.playing && !is_waiting {
            past.at_ns = past.at_ns.saturating_add((elapsed.as_nanos() as f64 * self.speed) as u64);
        }
        self.history.advance(&mut past.cursor, past.at_ns);
        if self.exhausted && past.at_ns >= self.history.until_ns {
            self.past = None;
        }
    }

    pub fn go(&mut self, step: Move) {
        let (at_ns, playing) = match &self.past {
            Some(past) => (past.at_ns, past.playing),
            None => (self.history.until_ns, false),
        };
        let by = |count: i64, ns: u64| {
            at_ns.saturating_add_signed(count.saturating_mul(ns.try_into().unwrap_or(i64::MAX)))
        };
        let start_ns = self.first_ns.unwrap_or(0);
        match step {
            Move::PlayOrPause => match (&mut self.past, self.origin) {
                (Some(_), Origin::Live) => self.past = None,
                (Some(past), _) => past.playing = !past.playing,
                (None, Origin::File | Origin::Pipe) if self.exhausted => self.seek(start_ns, true),
                (None, _) => self.past = Some(Past { cursor: self.history.end(), at_ns, playing }),
            },
            Move::Intervals(count) => self.seek(by(count, self.state().interval_ns()), false),
            Move::Seconds(count) => self.seek(by(count, 1_000_000_000), playing),
            Move::Start => self.seek(start_ns, playing),
            Move::End => self.past = None,
            Move::Faster => self.speed = (self.speed * 2.0).min(FASTEST),
            Move::Slower => self.speed = (self.speed / 2.0).max(SLOWEST),
        }
        self.tick(Duration::ZERO);
    }

    fn seek(&mut self, to_ns: u64, playing: bool) {
        let mut past = self.past.take();
        if to_ns >= self.length_ns && (self.length_is_final || self.origin == Origin::Live) {
            return;
        }
        if to_ns < self.history.from_ns && self.origin == Origin::File {
            (self.history, past) = (History::default(), None);
            (self.exhausted, self.wants_rewind) = (false, true);
        }
        let at_ns = to_ns.max(self.history.from_ns);
        let behind = past.filter(|past| past.at_ns <= at_ns);
        let cursor = behind.map_or_else(|| self.history.start(), |past| past.cursor);
        self.past = Some(Past { cursor, at_ns, playing });
    }
}
