//! What the text of a generated script tells: where its map is, whether a map fits it, and which
//! names stand at the start of a function.

use encoding_rs::Encoding;
use memchr::{memchr, memchr_iter};

use super::table::Position;

/// Longer names are not ones that a person wrote.
pub const LONGEST_NAME: usize = 256;
const LOOK_AHEAD: usize = 256;
/// The mean length of a line from which a script counts as minified.
const MINIFIED_LINE: usize = 160;

/// The `sourceMappingURL` among the comments that end a script. One further up belongs to a
/// bundled file, or is in a string.
pub fn map_url(text: &str) -> Option<&str> {
    for line in text.lines().rev().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some((before, url)) = line.rsplit_once("sourceMappingURL=")
            && ["//#", "//@", "/*#"].iter().any(|start| before.trim_end().ends_with(start))
        {
            let url = url.trim_end_matches("*/").trim();
            return (!url.is_empty() && !url.contains(['"', '\'', '`'])).then_some(url);
        }
        if !line.starts_with("//") {
            break;
        }
    }
    None
}

/// Whether its lines are far longer than a person writes them.
pub fn is_minified(text: &str) -> bool {
    let code = text.rsplit_once("sourceMappingURL=").map_or(text, |(code, _)| code).as_bytes();
    code.len() > MINIFIED_LINE * memchr_iter(b'\n', code).count().max(1)
}

/// The name of the function that a line of an original declares, if that begins at this column, from 1,
/// or before: `export async function GET(`, `const rank = (`.
pub fn declared_name(line: &str, column: u32) -> Option<&str> {
    const KEYWORDS: [&str; 7] = ["export", "default", "async", "function", "const", "let", "var"];
    let (head, _) = line.split_once('(').filter(|(head, _)| column as usize <= head.len() + 1)?;
    let words: Vec<_> = head.split([' ', '\t', '*', '=']).filter(|it| !it.is_empty()).collect();
    let declares = words.iter().any(|word| KEYWORDS[3..].contains(word));
    match Vec::from_iter(words.into_iter().filter(|word| !KEYWORDS.contains(word)))[..] {
        [name] if declares && name.len() <= LONGEST_NAME && name.chars().all(is_name_part) => {
            Some(name)
        }
        _ => None,
    }
}

/// The text without the last line of the function that a loader has wrapped it in.
pub fn unwrapped(text: &str) -> &str {
    match text.trim_end().rsplit_once('\n') {
        Some((body, last)) if last.chars().all(|c| "}); ".contains(c)) => body,
        _ => text,
    }
}

/// Moves forward through a script by the positions that V8 and maps use.
pub struct Cursor<'a> {
    at: Position,
    rest: &'a str,
    /// At least this many bytes of `rest` are one column each.
    plain: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { at: (0, 0), rest: text.trim_start_matches('\u{feff}'), plain: 0 }
    }

    /// The text from a position on, if the script has that position.
    pub fn seek(&mut self, to: Position) -> Option<&'a str> {
        while self.at < to {
            let wanted = if self.at.0 == to.0 { (to.1 - self.at.1) as usize } else { usize::MAX };
            match self.plain.min(wanted) {
                0 => self.pass_character(self.at.0 < to.0)?,
                count => {
                    (self.rest, self.plain) = (&self.rest[count..], self.plain - count);
                    self.at.1 += count as u32;
                }
            }
        }
        (self.at == to).then_some(self.rest)
    }

    fn pass_character(&mut self, may_end_line: bool) -> Option<()> {
        let mut chars = self.rest.chars();
        match chars.next()? {
            '\n' | '\u{2028}' | '\u{2029}' => {
                self.at = may_end_line.then_some((self.at.0 + 1, 0))?
            }
            other => self.at.1 += other.len_utf16() as u32,
        }
        self.rest = chars.as_str();
        let ahead = &self.rest.as_bytes()[..self.rest.len().min(LOOK_AHEAD)];
        let ascii = Encoding::ascii_valid_up_to(ahead);
        self.plain = memchr(b'\n', &ahead[..ascii]).unwrap_or(ascii);
        Some(())
    }
}

/// The identifier that `text` begins with, and the columns, counted from it, at which a function
/// of that name would start: `f(`, `f = (`, `f = x =>`, `f: async function* (`.
pub fn function_starts(text: &str) -> (&str, Vec<u32>) {
    let text = &text[..text.floor_char_boundary(LONGEST_NAME)];
    let after_name = past_name(text);
    let name = &text[..text.len() - after_name.len()];
    if !matches!(after_name.as_bytes(), [b' ' | b'(' | b'=' | b':', ..]) {
        return (name, Vec::new());
    }
    let mut starts = Vec::new();
    let rest = after_name.trim_start_matches(' ');
    if let Some(inside) = rest.strip_prefix('(') {
        starts.extend(may_be_parameters(inside).then_some(rest));
    } else if let Some(value) = rest.strip_prefix(['=', ':']) {
        let value = value.trim_start_matches(' ');
        let after_async = after_keyword(value, "async");
        let plain = after_async.unwrap_or(value);
        let is_arrow = plain.starts_with('(') || past_name(plain).trim_start().starts_with("=>");
        match after_keyword(plain, "function") {
            Some(parameters) => starts.push(parameters),
            None if is_arrow => starts.extend([value].into_iter().chain(after_async)),
            None => {}
        }
    }
    let column = |start: &str| text[..text.len() - start.len()].encode_utf16().count() as u32;
    (name, starts.into_iter().map(column).collect())
}

/// Whether what follows a `(` may be parameters and a body. Most names before a `(` are calls,
/// which a decoded map need not keep.
fn may_be_parameters(text: &str) -> bool {
    let rest = text.trim_start_matches(|c| is_name_part(c) || matches!(c, ',' | '.' | ' '));
    match rest.strip_prefix(')') {
        Some(after) => after.trim_start().chars().next().is_none_or(|c| matches!(c, '{' | '/')),
        None => {
            !rest.starts_with(['(', '"', '\'', '`', '+', '-', '*', '!', '&', '|', '?', '<', '>'])
        }
    }
}

fn after_keyword<'a>(text: &'a str, keyword: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(keyword).filter(|rest| !rest.starts_with(is_name_part))?;
    Some(rest.trim_start_matches([' ', '*']))
}

/// Most names are ASCII, and bytes are much quicker to pass than characters.
fn past_name(text: &str) -> &str {
    let mut bytes = text.as_bytes();
    while let [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'#', after @ ..] = bytes {
        bytes = after;
    }
    let rest = &text[text.len() - bytes.len()..];
    if let [0x80..=0xff, ..] = bytes { rest.trim_start_matches(is_name_part) } else { rest }
}

pub fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$' | '#')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_closing_comment_names_the_map() {
        for (text, url) in [
            ("f()\n//# sourceMappingURL=a.map\n//# debugId=1\n\n", Some("a.map")),
            ("f();//@ sourceMappingURL=a.map", Some("a.map")),
            ("f()\r\n/*# sourceMappingURL=a.map */\r\n", Some("a.map")),
            ("//# sourceMappingURL=a.map\nf()", None),
            ("f('//# sourceMappingURL=a.map')", None),
        ] {
            assert_eq!(map_url(text), url, "{text}");
        }
    }

    #[test]
    fn a_function_starts_at_its_parameters() {
        for (text, columns) in [
            ("é(a){", &[1][..]),
            ("é = function* (a){", &[14]),
            ("é=a=>1", &[2]),
            ("é:async(a)=>1", &[2, 7]),
            ("é=functional+1", &[]),
            ("é.b(", &[]),
            ("é(a, ...b)\n{", &[1]),
            ("é(a = f('b'), { c }) {", &[1]),
            ("é(/* ) */) {", &[1]),
            ("é(a.b, c);", &[]),
            ("é(f(a))", &[]),
        ] {
            assert_eq!(function_starts(text), ("é", columns.to_vec()), "{text}");
        }
    }

    #[test]
    fn a_line_declares_the_function_that_begins_before_its_first_bracket() {
        for (line, column, name) in [
            ("export async function GET(request) {", 8, Some("GET")),
            ("function* rows() {", 15, Some("rows")),
            ("const rank = async (orders) => {", 14, Some("rank")),
            ("function rank(all) { return all.sort((a, b) => a - b); }", 38, None),
            ("const sorted = all.sort((a, b) => a - b);", 24, None),
            ("export default function () {", 16, None),
            ("later(function () {", 1, None),
        ] {
            assert_eq!(declared_name(line, column), name, "{line}");
        }
    }

    #[test]
    fn columns_count_utf16_units_and_end_with_their_line() {
        let mut cursor = Cursor::new("😀a\nb");
        let found = [(0, 2), (0, 9), (1, 0), (2, 0)].map(|at| cursor.seek(at));
        assert_eq!(found, [Some("a\nb"), None, Some("b"), None]);
    }
}
