//! The `[[allow]]` tables of `loopscope.toml`, and the frames that each covers.

use glob::{MatchOptions, Pattern};

use super::rules::KEYS;
use crate::config::Entry;
use crate::failure::Failure;
use crate::record::Frame;

/// Code that is known to block. Time with a matching frame on the stack is not judged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowance {
    function: Option<String>,
    file: Option<Pattern>,
    pub reason: String,
}

impl Allowance {
    pub fn read(table: &Entry) -> Result<Self, Failure> {
        let mut allowance = Self::default();
        for entry in table.table()? {
            match entry.key.as_str() {
                "function" => allowance.function = Some(entry.text()?),
                "file" => {
                    allowance.file =
                        Some(file_pattern(&entry.text()?).map_err(|why| entry.refuse(why))?)
                }
                "reason" => allowance.reason = entry.text()?,
                key if KEYS.contains(&key) => {
                    return Err(entry
                        .refuse("it stands inside [[allow]]; move it above the first [[allow]]"));
                }
                _ => return Err(entry.unknown(&["function", "file", "reason"])),
            }
        }
        if allowance.function.is_none() && allowance.file.is_none() {
            return Err(
                table.refuse("it names no code; add function = \"name\" or file = \"path\"")
            );
        }
        if allowance.reason.is_empty() {
            return Err(table.refuse("it has no reason; add reason = \"why this may block\""));
        }
        Ok(allowance)
    }

    pub fn covers(&self, frame: &Frame) -> bool {
        let is_function = |wanted: &str| {
            let function = frame.function.as_deref().unwrap_or_default();
            function
                .strip_suffix(wanted)
                .is_some_and(|class| class.is_empty() || class.ends_with('.'))
        };
        let is_file = |pattern: &Pattern| {
            let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
            let file = frame.file.as_deref().or(frame.module.as_deref());
            file.is_some_and(|file| pattern.matches_with(file, options))
        };
        self.function.as_deref().is_none_or(is_function) && self.file.as_ref().is_none_or(is_file)
    }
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
