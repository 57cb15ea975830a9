//! The text that narrows a table, as it is typed.

use ratatui::crossterm::event::KeyCode;

const LONGEST: usize = 64;

#[derive(Default)]
pub struct Filter {
    pub text: String,
    pub is_typing: bool,
}

impl Filter {
    /// Returns whether the key was meant for the filter.
    pub fn press(&mut self, key: KeyCode) -> bool {
        match (key, self.is_typing) {
            (KeyCode::Char('/'), false) => self.is_typing = true,
            (KeyCode::Esc, _) if self.is_typing || !self.text.is_empty() => *self = Self::default(),
            (KeyCode::Enter, true) => self.is_typing = false,
            (KeyCode::Backspace, true) => drop(self.text.pop()),
            (KeyCode::Char(c), true) => self.text.extend((self.text.len() < LONGEST).then_some(c)),
            _ => return false,
        }
        true
    }

    /// Whether a row has each of the words, in any case.
    pub fn matches(&self, row: &str) -> bool {
        let row = row.to_lowercase();
        self.text.to_lowercase().split_whitespace().all(|word| row.contains(word))
    }
}
