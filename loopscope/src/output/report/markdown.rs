//! The summary as Markdown, which opens with what an incident's channel needs. Whatever may come from a
//! target is inside code, where it cannot become a link, an image, HTML, a mention or another cell.

use std::io::{self, Write};

use super::Report;
use crate::output::words;
use crate::output::words::summary::{Digest, LISTED};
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
        let digest = &self.0;
        writeln!(out, "# loopscope report\n\n**Verdict:** {}\n", code(&digest.diagnosis().words))?;
        let longest =
            digest.longest_at().map(|it| format!("; longest stall at {}", words::clock(it)));
        let (place, fix) = digest.place_and_fix();
        for (title, text) in [
            ("When", digest.when().map(|it| it + &longest.unwrap_or_default())),
            ("Host", digest.host()),
            ("Service", digest.service()),
            ("Where", place),
            ("Fix", fix),
        ] {
            text.iter().try_for_each(|text| writeln!(out, "- **{title}:** {}", code(text)))?;
        }
        let ([leading, others], (table, rest)) = (digest.sections(), digest.table(LISTED));
        leading.iter().try_for_each(|(title, lines)| section(out, title, lines))?;
        if let [head, rows @ ..] = &table[..]
            && !rows.is_empty()
        {
            let figures = "--:|".repeat(head.len() - 2);
            writeln!(out, "\n## Loops\n\n| {} |\n|---|{figures}---|", head.join(" | "))?;
            for [label, figures @ .., process] in rows {
                let [label, process] = [label, process].map(|it| code(&it.replace('|', r"\x7c")));
                writeln!(
                    out,
                    "| {label} | {} | {process} |",
                    figures.join(" | ").replace('<', "&lt;")
                )?;
            }
            rest.iter().try_for_each(|rest| writeln!(out, "\n{}", rest.replace('<', "&lt;")))?;
        }
        others.iter().try_for_each(|(title, lines)| section(out, title, lines))
    }
}

fn section(out: &mut dyn Write, title: &str, lines: &[String]) -> io::Result<()> {
    writeln!(out, "\n## {title}\n\n```text\n{}\n```", escape(&lines.join("\n")))
}

/// Only a backtick can end code. The other two are for tools that look for HTML or links without
/// parsing the Markdown. `<->` is our own word, and no HTML element.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let rest = &text[at + c.len_utf8()..];
        let opens_tag = || rest.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c));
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
