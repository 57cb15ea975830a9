//! Breaks text into lines ahead of drawing, so that the layout knows its height.

use unicode_width::UnicodeWidthStr;

/// Breaks at spaces. A word wider than a line is left to be cut at the edge.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}
