//! Breaks text into lines ahead of drawing, so that the layout knows its height.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Breaks at spaces, and inside a word that is wider than a line.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for mut word in text.split(' ') {
        if let Some(line) = lines.last_mut().filter(|line| line.width() + 1 + word.width() <= width)
        {
            line.push(' ');
            line.push_str(word);
            continue;
        }
        while let Some(at) = overflow(word, width).filter(|&at| at > 0) {
            lines.push(word[..at].into());
            word = &word[at..];
        }
        lines.push(word.into());
    }
    lines
}

/// Ends text that is wider than `width` with an ellipsis.
pub fn shorten(text: &str, width: usize) -> String {
    match overflow(text, width).and(overflow(text, width.saturating_sub(1))) {
        Some(at) => format!("{}…", &text[..at]),
        None => text.into(),
    }
}

/// Where the first character begins that does not fit.
fn overflow(text: &str, width: usize) -> Option<usize> {
    let mut used = 0;
    let mut too_far = text.char_indices().filter(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    too_far.next().map(|(at, _)| at)
}
