//! Fits lines to a CI log, and keeps the CI system from obeying them.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const WIDTH: usize = 100;

/// Breaks at spaces, and indents the later lines. A word that is too long stays whole, since it is
/// likely to be a path that someone will copy.
pub fn wrap(text: &str, indent: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < WIDTH => line.extend([" ", word]),
            Some(_) => lines.push(format!("{:indent$}  {word}", "")),
            None => lines.push(format!("{:indent$}{word}", "")),
        }
    }
    lines
}

/// At most `room` columns of `text`.
pub fn cut(text: &str, room: usize) -> String {
    let mut width = 0;
    let overflows = |&(_, c): &(usize, char)| {
        width += c.width().unwrap_or(0);
        width >= room
    };
    match text.char_indices().find(overflows) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.into(),
    }
}

/// GitHub's runner obeys `::` at the start of a line, after any blanks, and `##[` anywhere in one.
/// Azure's obeys `##vso[` anywhere.
pub fn escape_ci_commands(line: &str) -> String {
    let line = line.replace("##[", r"##\x5b").replace("##vso[", r"##vso\x5b");
    match line.chars().find(char::is_ascii_graphic) {
        Some(':') => line.replacen(':', r"\x3a", 1),
        _ => line,
    }
}

pub fn join(lines: &[String]) -> String {
    lines.iter().map(|line| escape_ci_commands(line.trim_end()) + "\n").collect()
}
