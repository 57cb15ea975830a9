//! Colours. They are the terminal's own, on its own background, so they suit light and dark themes
//! alike; and they only repeat what the words say.

use ratatui::style::{Color, Style};

use crate::output::verdict::Severity;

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
            Severity::Wasting | Severity::Strained | Severity::Stalled => self.paint(Color::Yellow),
            Severity::Blocked => self.paint(Color::Red),
        }
    }

    pub fn wait(self) -> Style {
        self.paint(Color::Green)
    }

    pub fn work(self) -> Style {
        self.paint(Color::Cyan)
    }
}
