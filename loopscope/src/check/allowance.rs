//! The `[[allow]]` tables of `loopscope.toml`, and the frames that each covers.

use glob::{MatchOptions, Pattern};
use serde::Deserialize;

use crate::config::{key_parser, keys};
use crate::file_url;
use crate::record::Frame;

/// Code that is known to block. Time with a matching frame on the stack is not judged.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Table")]
pub struct Allowance {
    function: Option<String>,
    file: Option<Patterns>,
    pub reason: String,
}

/// A pattern as it was typed; and with brackets and a URL's escapes as a file such as `[id].js` has them.
type Patterns = [Pattern; 2];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    #[serde(deserialize_with = "keys::text")]
    function: Option<String>,
    #[serde(deserialize_with = "file_key")]
    file: Option<Patterns>,
    #[serde(deserialize_with = "keys::text")]
    reason: Option<String>,
}

key_parser!(file_key: Option<Patterns> = |text| keys::not_empty(text).and_then(file_patterns));

impl TryFrom<Table> for Allowance {
    type Error = &'static str;

    fn try_from(Table { function, file, reason }: Table) -> Result<Self, Self::Error> {
        if function.is_none() && file.is_none() {
            return Err("it names no code; add function = \"name\" or file = \"path\"");
        }
        let reason = reason.ok_or("it has no reason; add reason = \"why this may block\"")?;
        Ok(Self { function, file, reason })
    }
}

impl Allowance {
    pub fn covers(&self, frame: &Frame) -> bool {
        let is_function = |wanted: &str| {
            let function = frame.function.as_deref().unwrap_or_default();
            function
                .strip_suffix(wanted)
                .is_some_and(|class| class.is_empty() || class.ends_with('.'))
        };
        let is_file = |patterns: &Patterns| {
            let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
            let file = frame.file.as_deref().or(frame.module.as_deref());
            file.is_some_and(|file| patterns.iter().any(|it| it.matches_with(file, options)))
        };
        self.function.as_deref().is_none_or(is_function) && self.file.as_ref().is_none_or(is_file)
    }
}

fn file_patterns(text: &str) -> Result<Patterns, String> {
    let typed = file_pattern(text)?;
    let literal = file_pattern(&file_url::decoded(text).replace('[', "[[]"));
    Ok([literal.unwrap_or_else(|_| typed.clone()), typed])
}

/// A path matches from any folder on, so that the checkout may be anywhere. A folder matches all
/// that is in it.
fn file_pattern(text: &str) -> Result<Pattern, String> {
    let path = text.replace('\\', "/");
    let start = if path.starts_with('/') { "" } else { "**/" };
    let end = if path.ends_with('/') { "**/*" } else { "" };
    Pattern::new(&format!("{start}{}{end}", path.trim_start_matches("./"))).map_err(|error| {
        format!("{text:?} is not a pattern ({}); write one such as src/**/*.js", error.msg)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::rules::tests::rules;

    #[test]
    fn a_quoted_path_and_reason_are_taken_as_they_are() {
        let reason = "Slow since\u{a0}2024, when\nmax-stall = 100ms\nwas set";
        let read = rules(&format!("[[allow]]\nfile = 'a\u{a0}b.js'\nreason = '''{reason}'''"));
        let allowance = &read.unwrap().allow[0];
        assert_eq!(allowance.reason, reason);
        assert!(allowance.covers(&Frame { file: Some("/a\u{a0}b.js".into()), ..Frame::default() }));
    }

    #[test]
    fn of_a_key_in_two_spellings_the_last_counts() {
        let twice = rules("[[allow]]\nFile = 'a'\nreason = 'b'\nfile = 'c'\nREASON = 'd'");
        assert_eq!(twice.unwrap(), rules("[[allow]]\nfile = 'c'\nreason = 'd'").unwrap());
    }

    #[test]
    fn a_file_with_brackets_is_allowed_as_it_is_shown_and_as_a_url_has_it() {
        let frame = Frame { file: Some("/app/[id]/page.js".into()), ..Frame::default() };
        for pattern in ["[id]/page.js", "%5Bid%5D/page.js", "[[]id]/*.js"] {
            let read = rules(&format!("[[allow]]\nfile = {pattern:?}\nreason = 'known'")).unwrap();
            assert!(read.allow[0].covers(&frame), "{pattern}");
        }
    }

    #[test]
    fn a_file_is_allowed_by_the_end_of_its_path() {
        let frame = Frame { file: Some("file:///ci/app/src/old/a.js".into()), ..Frame::default() };
        for (pattern, covers) in [
            ("a.js", true),
            ("./src/old/a.js", true),
            ("src/", true),
            ("src/**/*.js", true),
            ("src/*.js", false),
            ("ld/a.js", false),
            ("a.jsx", false),
        ] {
            let read =
                rules(&format!("[[allow]]\nfile = {pattern:?}\nreason = \"known\"")).unwrap();
            assert_eq!(read.allow[0].covers(&frame), covers, "{pattern}");
        }
    }
}
