//! Colours. They are the terminal's own, on its own background, and leave out yellow, blue, black
//! and white, each of which is hard to read on a light or a dark theme. They only repeat the words.

use ratatui::style::{Color, Style};

use crate::output::words::diagnosis::Severity;
use crate::record::Phase;

#[derive(Clone, Copy)]
pub struct Theme {
    pub colour: bool,
}

impl Theme {
    pub fn from_env() -> Self {
        Self { colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn paint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }

    pub fn severity(self, severity: Severity) -> Style {
        match severity {
            Severity::Unknown => Style::new(),
            Severity::Healthy => self.paint(Color::Green),
            Severity::Blind | Severity::Wasting | Severity::Strained => self.paint(Color::Magenta),
            Severity::Stalled | Severity::Stuck => self.alarm(),
            Severity::Blocked | Severity::OutOfMemory => self.alarm().reversed(),
        }
    }

    pub fn alarm(self) -> Style {
        self.paint(Color::Red)
    }

    pub fn wait(self) -> Style {
        self.paint(Color::Green)
    }

    pub fn work(self) -> Style {
        self.paint(Color::Cyan)
    }

    pub fn phase(self, phase: Phase) -> Style {
        match phase {
            Phase::Timers => self.paint(Color::Magenta),
            Phase::Poll => self.work(),
            Phase::Check => self.paint(Color::Green),
            _ => Style::new(),
        }
    }
}
