//! The summary as Markdown. Whatever may come from a target is inside code, where it cannot become
//! a link, an image, HTML, a mention or another cell.

use std::io::{self, Write};

use super::Report;
use crate::output::words::summary::Digest;
use crate::record::Record;

#[derive(Default)]
pub struct Markdown(Digest);

impl Report for Markdown {
    fn note(&mut self, record: &Record) {
        self.0.note(record);
    }

    fn take_gaps(&mut self, gaps: &mut Vec<String>) {
        self.0.take_gaps(gaps);
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "# loopscope report\n\n**Verdict:** {}", code(&self.0.diagnosis().words))?;
        if let Some((head, rows @ [_, ..])) = self.0.table().split_first() {
            writeln!(out, "\n| {} |\n|---|{}", head.join(" | "), "--:|".repeat(head.len() - 1))?;
            for [label, figures @ ..] in rows {
                let figures = figures.join(" | ").replace('<', "&lt;");
                writeln!(out, "| {} | {figures} |", code(&label.replace('|', r"\x7c")))?;
            }
        }
        for (title, lines) in self.0.sections() {
            let text = escape(&lines.join("\n"));
            writeln!(out, "\n## {title}\n\n```text\n{text}\n```")?;
        }
        Ok(())
    }
}

/// Only a backtick can end code. The other two are for tools that look for HTML or links without
/// parsing the Markdown. `<anonymous>` and `<->` are our own words, and no HTML element.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let rest = &text[at + c.len_utf8()..];
        let opens_tag = || {
            rest.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c))
                && !rest.starts_with("anonymous>")
        };
        match c {
            '`' => escaped.push_str(r"\x60"),
            '<' if opens_tag() => escaped.push_str(r"\x3c"),
            ']' if rest.starts_with('(') => escaped.push_str(r"\x5d"),
            _ => escaped.push(c),
        }
    }
    escaped
}

pub fn code(text: &str) -> String {
    format!("`{}`", escape(text))
}
