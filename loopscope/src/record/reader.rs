//! Reads a recording, one Record at a time and in bounded memory. It forgives what a killed tool,
//! an editor or a later version does to a file, and refuses other damage by its line number.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Body, LoopId, Record, SCHEMA, compression, limits, parse};
use crate::failure::Failure;
use crate::process::Pid;

const BOM: &[u8] = "\u{feff}".as_bytes();
const BUFFER_BYTES: usize = 128 << 10;

/// The Records of a recording, the header first. It ends after its first error.
pub struct Reader {
    name: String,
    input: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    number: u64,
    header: Option<Record>,
    loops: BTreeSet<LoopId>,
    pids: BTreeSet<Pid>,
    cut: bool,
    failed: bool,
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
    Failure::Usage(format!("cannot read {name}: {error}; name a recording that you can read"))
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
        let mut reader = Self {
            name,
            input: BufReader::with_capacity(BUFFER_BYTES, plain),
            line: Vec::new(),
            number: 0,
            header: None,
            loops: BTreeSet::new(),
            pids: BTreeSet::new(),
            cut: false,
            failed: false,
        };
        reader.header = Some(reader.read_header()?);
        Ok(reader)
    }

    /// Whether the recording ended in the middle of a line or of a compressed stream.
    pub fn was_cut(&self) -> bool {
        self.cut
    }

    fn refuse(&self, number: u64, why: &str) -> Failure {
        Failure::Usage(format!("{}, line {number}: {why}", self.name))
    }

    fn read_header(&mut self) -> Result<Record, Failure> {
        #[derive(Deserialize)]
        struct Versioned {
            r#type: String,
            schema: Option<u64>,
        }
        const FIX: &str = "give a whole file that --record or --json wrote";
        if !self.read_line()? {
            return Err(Failure::Usage(format!("{} is empty, with no header; {FIX}", self.name)));
        }
        // The version comes first, as nothing else in a later header need be as it is now.
        let why = match serde_json::from_slice::<Versioned>(&self.line) {
            Ok(first) if first.r#type == "header" => match first.schema {
                Some(schema) if schema > SCHEMA.into() => format!(
                    "its schema {schema} is newer than this loopscope's schema {SCHEMA}; \
                     upgrade loopscope to read it"
                ),
                Some(1..) => match self.parse_line() {
                    Ok(Some(header)) => return Ok(header),
                    Ok(None) => format!("there is no header; {FIX}"),
                    Err(why) => why,
                },
                _ => format!("the header names no known schema; {FIX}"),
            },
            Err(error) if self.line.starts_with(b"{") => {
                format!("it is not a valid header ({}); {FIX}", cause(&error))
            }
            _ if matches!(self.line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                "it is UTF-16; convert it to UTF-8".into()
            }
            _ => format!("there is no header, so it is not the start of a recording; {FIX}"),
        };
        Err(self.refuse(self.number, &why))
    }

    /// Reads the next line that is not blank. Blank ones count towards its limit, or a small
    /// compressed file could hold an endless run of them.
    fn read_line(&mut self) -> Result<bool, Failure> {
        let mut room = limits::LINE_BYTES + BOM.len() + "\r\n".len();
        loop {
            self.line.clear();
            self.number += 1;
            match self.input.by_ref().take(room as u64).read_until(b'\n', &mut self.line) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.cut = true,
                Err(error) => {
                    let why = format!("it cannot be read ({error}); use another copy of the file");
                    return Err(self.refuse(self.number, &why));
                }
            }
            if self.line.is_empty() {
                return Ok(false);
            }
            room -= self.line.len();
            if self.line.starts_with(BOM) {
                self.line.drain(..BOM.len());
            }
            let is_whole = self.line.ends_with(b"\n");
            self.line.truncate(self.line.trim_ascii_end().len());
            let excess = match room {
                0 if !is_whole || self.line.is_empty() => Some(limits::too_long()),
                _ => limits::exceeded(&self.line),
            };
            if let Some(excess) = excess {
                let why = format!("it {excess}; remove the line");
                return Err(self.refuse(self.number, &why));
            }
            if !self.line.is_empty() {
                return Ok(true);
            }
        }
    }

    fn parse_line(&self) -> Result<Option<Record>, String> {
        if !self.line.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a Record; remove the line, and use --record to keep Records \
                        apart from a command's own output"
                .into());
        }
        let text = str::from_utf8(&self.line).map_err(|error| error.to_string());
        let record = text.and_then(|text| parse::record(text).map_err(|error| cause(&error)));
        record
            .map_err(|cause| format!("it is not a valid Record ({cause}); remove or mend the line"))
    }

    fn read_record(&mut self) -> Result<Option<Record>, Failure> {
        while self.read_line()? {
            let number = self.number;
            match self.parse_line() {
                Ok(None) => {}
                Ok(Some(record)) => {
                    self.admit(&record).map_err(|why| self.refuse(number, &why))?;
                    return Ok(Some(record));
                }
                Err(_) if is_unfinished(&self.line) && matches!(self.read_line(), Ok(false)) => {
                    self.cut = true;
                    break;
                }
                Err(why) => return Err(self.refuse(number, &why)),
            }
        }
        Ok(None)
    }

    /// Checks what a Record means for the recording as a whole.
    fn admit(&mut self, record: &Record) -> Result<(), String> {
        let (of, pid) = match &record.body {
            Body::Header(_) => {
                return Err("a second header begins another recording; split the file there".into());
            }
            Body::Process(it) => (None, Some(it.pid)),
            Body::Threadpool(it) => (None, Some(it.pid)),
            Body::Exit(it) => (None, Some(it.pid)),
            Body::Loop(it) => (Some(it.of), None),
            Body::Interval(it) => (Some(it.of), None),
            Body::Iteration(it) => (Some(it.of), None),
            Body::Stall(it) => (Some(it.of), None),
            Body::Waste(it) => (Some(it.of), None),
            Body::Summary(it) => (Some(it.of), None),
        };
        self.loops.extend(of.map(|of| of.id));
        self.pids.extend(pid);
        if self.loops.len().max(self.pids.len()) > limits::SUBJECTS {
            let most = limits::SUBJECTS;
            return Err(format!("it passes the limit of {most} loops or processes; cut it there"));
        }
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let next = self.header.take().map(Ok).or_else(|| self.read_record().transpose());
        self.failed = matches!(next, Some(Err(_)));
        next
    }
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

/// Whether a line is the beginning of a JSON object. The digit completes a cut number like `0.`.
fn is_unfinished(line: &[u8]) -> bool {
    let ends_early =
        |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).is_err_and(|error| error.is_eof());
    line.trim_ascii_start().starts_with(b"{")
        && (ends_early(line) || ends_early(&[line, b"0"].concat()))
}
