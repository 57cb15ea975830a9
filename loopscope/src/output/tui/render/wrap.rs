//! Breaks text into lines ahead of drawing, so that the layout knows its height, or shortens it to one.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Names are shortened to the first of these widths before anything is left out, and never beyond the second.
const READABLE_WORD: usize = 24;
const SHORTEST_WORD: usize = 14;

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

/// Takes the middle out of each word that is wider than `width`. The end of a file's name has its line.
pub fn squeeze(text: &str, width: usize) -> String {
    let word = |word: &str| {
        let end_width = width * 2 / 3;
        let mut used = 0;
        let end = word.char_indices().rev().take_while(|(_, c)| {
            used += c.width().unwrap_or(0);
            used <= end_width
        });
        match end.last().filter(|_| word.width() > width) {
            Some((at, _)) => shorten(word, width - end_width) + &word[at..],
            None => word.into(),
        }
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}

/// Fits a culprit, its request and its cause in one line. Long names give way first, then the request, and
/// then the cause is put as `brief_cause`.
pub fn fit([culprit, request, cause]: [&str; 3], brief_cause: &str, width: usize) -> String {
    let endings = [
        (format!("{request}{cause}"), READABLE_WORD),
        (cause.into(), READABLE_WORD),
        (brief_cause.into(), SHORTEST_WORD),
    ];
    let mut lines = endings.iter().flat_map(|(ending, least)| {
        (*least..=width).rev().map(move |most| squeeze(culprit, most) + ending)
    });
    let found = lines.find(|line| line.width() <= width);
    found.unwrap_or_else(|| shorten(&(squeeze(culprit, SHORTEST_WORD) + brief_cause), width))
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
