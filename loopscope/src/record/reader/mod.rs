//! Reads a recording, one Record at a time and in bounded memory. It forgives what a killed tool,
//! an editor or a later version does to a file, and refuses other damage by its line number.

mod lines;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Body, LoopId, Pid, Record, SCHEMA, compression, sizes};
use crate::failure::Failure;
use lines::{Line, Lines};

const FIX_HEADER: &str = "give a whole file that --record or --json wrote";

/// A Record, none for a type that is not known, or why the line is neither.
type Parsed = Result<Option<Record>, Damage>;

struct Damage {
    why: String,
    /// The line is the beginning of a JSON object, which is no damage if it is the last.
    is_unfinished: bool,
}

/// The Records of a recording, the header first. It ends after its first error.
pub struct Reader {
    name: String,
    lines: Box<dyn Iterator<Item = Line<Parsed>> + Send>,
    header: Option<Record>,
    loops: BTreeSet<LoopId>,
    pids: BTreeSet<Pid>,
    cut: bool,
    is_over: bool,
}

/// The file at `path`, or stdin for `-`, and its name for messages.
pub fn source(path: &Path) -> Result<(File, String), Failure> {
    let (file, name) = match path.to_str() {
        Some("-") => (io::stdin().as_fd().try_clone_to_owned().map(File::from), "stdin".into()),
        _ => (File::open(path), format!("{path:?}")),
    };
    Ok((file.map_err(|error| unreadable(&name, &error))?, name))
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    let has_fix = error.kind() == io::ErrorKind::Unsupported;
    let fix = if has_fix { "" } else { "; name a recording that you can read" };
    Failure::Usage(format!("cannot read {name}: {error}{fix}"))
}

impl Reader {
    /// Opens a recording, or stdin for `-`, and checks its header.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let (file, name) = source(path)?;
        Self::new(file, name)
    }

    /// `name` is for error messages.
    pub fn new(source: impl Read + Send + 'static, name: String) -> Result<Self, Failure> {
        let plain = compression::decompress(source).map_err(|error| unreadable(&name, &error))?;
        let (mut lines, mut text) = (Lines::new(plain), Vec::new());
        let header = match lines.read(&mut text) {
            Line::Read(number, range) => {
                header(&text[range]).map_err(|why| refuse(&name, number, &why))
            }
            Line::Refused(number, why) => Err(refuse(&name, number, &why)),
            Line::End { .. } => {
                Err(Failure::Usage(format!("{name} is empty, with no header; {FIX_HEADER}")))
            }
        };
        Ok(Self {
            header: Some(header?),
            lines: Box::new(lines.parsed().map_err(|error| unreadable(&name, &error))?),
            name,
            loops: BTreeSet::new(),
            pids: BTreeSet::new(),
            cut: false,
            is_over: false,
        })
    }

    /// Whether the recording ended in the middle of a line or of a compressed stream.
    pub fn was_cut(&self) -> bool {
        self.cut
    }

    fn read_record(&mut self) -> Result<Option<Record>, Failure> {
        let (number, why) = loop {
            match self.lines.next() {
                Some(Line::Read(_, Ok(None))) => {}
                Some(Line::Read(number, Ok(Some(record)))) => match self.validate(&record) {
                    Ok(()) => return Ok(Some(record)),
                    Err(why) => break (number, why),
                },
                Some(Line::Read(number, Err(Damage { why, is_unfinished }))) => {
                    self.cut = is_unfinished && matches!(self.lines.next(), Some(Line::End { .. }));
                    if self.cut {
                        return Ok(None);
                    }
                    break (number, why);
                }
                Some(Line::Refused(number, why)) => break (number, why),
                Some(Line::End { cut }) => {
                    self.cut = cut;
                    return Ok(None);
                }
                None => return Err(unreadable(&self.name, &io::Error::other("a thread died"))),
            }
        };
        Err(refuse(&self.name, number, &why))
    }

    /// Checks what a Record means for the recording as a whole.
    fn validate(&mut self, record: &Record) -> Result<(), String> {
        if matches!(record.body, Body::Header(_)) {
            return Err("a second header begins another recording; split the file there".into());
        }
        match record.body.of() {
            Some(of) => _ = self.loops.insert(of.id),
            None => self.pids.extend(record.body.pid()),
        }
        if self.loops.len().max(self.pids.len()) > sizes::SUBJECTS {
            let most = sizes::SUBJECTS;
            return Err(format!("it passes the limit of {most} loops or processes; cut it there"));
        }
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_over {
            return None;
        }
        let next = self.header.take().map(Ok).or_else(|| self.read_record().transpose());
        self.is_over = !matches!(next, Some(Ok(_)));
        next
    }
}

fn refuse(name: &str, number: u64, why: &str) -> Failure {
    Failure::Usage(format!("{name}, line {number}: {why}"))
}

fn header(line: &[u8]) -> Result<Record, String> {
    #[derive(Deserialize)]
    struct Versioned {
        r#type: String,
        schema: Option<u64>,
    }
    // The version comes first, as nothing else in a later header need be as it is now.
    let why = match serde_json::from_slice::<Versioned>(line) {
        Ok(first) if first.r#type == "header" => match (first.schema, parse_line(line)) {
            (Some(schema), _) if schema > SCHEMA.into() => {
                return Err(format!(
                    "its schema {schema} is newer than this loopscope's schema {SCHEMA}; \
                     upgrade loopscope to read it"
                ));
            }
            (Some(1..), Ok(Some(header))) => return Ok(header),
            (Some(1..), Err(damage)) => return Err(damage.why),
            _ => "the header names no known schema".into(),
        },
        _ if line == b"{" => {
            return Err(
                "it has a Record on many lines, as `jq .` writes; pass it through `jq -c .`".into(),
            );
        }
        _ if line == b"[" || line.starts_with(b"[{") => {
            return Err(
                "it is one JSON array, as `jq -s` writes; pass it through `jq -c '.[]'`".into()
            );
        }
        Err(error) if line.starts_with(b"{") => {
            format!("it is not a valid header ({})", cause(&error))
        }
        _ if matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
            return Err("it is UTF-16; convert it to UTF-8".into());
        }
        _ if memchr::memmem::find(line, br#"{"type":"header""#).is_some() => {
            return Err("there is text before its header, as `kubectl logs --prefix` writes; remove that from each line".into());
        }
        _ => "there is no header, so it is not the start of a recording".into(),
    };
    Err(format!("{why}; {FIX_HEADER}"))
}

fn parse_line(line: &[u8]) -> Parsed {
    if !line.trim_ascii_start().starts_with(b"{") {
        let why = "it is not a Record; remove the line, and use --record to keep Records apart \
                   from a command's own output";
        return Err(Damage { why: why.into(), is_unfinished: false });
    }
    let text = str::from_utf8(line).map_err(|error| error.to_string());
    let record = text.and_then(|text| parse::record(text).map_err(|error| cause(&error)));
    record.map_err(|cause| Damage {
        why: format!("it is not a valid Record ({cause}); remove or mend the line"),
        is_unfinished: is_unfinished(line),
    })
}

/// serde's words, cut short as they may quote the input, and without its own line number.
fn cause(error: &serde_json::Error) -> String {
    let words = error.to_string();
    let words = words.rsplit_once(" at line ").map_or(&*words, |(words, _)| words);
    let words: String = words.chars().take(200).collect();
    match error.column() {
        0 => words,
        column => format!("{words}, at column {column}"),
    }
}

/// The digit completes a cut number like `0.`.
fn is_unfinished(line: &[u8]) -> bool {
    let ends_early =
        |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).is_err_and(|error| error.is_eof());
    ends_early(line) || ends_early(&[line, b"0"].concat())
}
