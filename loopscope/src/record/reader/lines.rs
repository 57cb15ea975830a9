//! Cuts a recording into its lines that are not blank, each within the limits, and parses them on
//! a few threads, since that is most of the work of a report.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use jiff::Timestamp;

use super::{Parsed, parse_line};
use crate::record::sizes;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// Also about the size of a batch of lines.
const BUFFER_BYTES: usize = 256 << 10;
const MOST_THREADS: usize = 4;
/// Enough for the parsers to go on while the reader of their Records has no CPU.
const BATCHES_AHEAD: usize = 8;

pub enum Line<T> {
    /// Its number, and what it holds.
    Read(u64, T),
    /// Its number, and why. Nothing follows.
    Refused(u64, String),
    /// Nothing follows. `cut` if a compressed stream lacked its end.
    End { cut: bool },
}

pub struct Lines {
    input: BufReader<Box<dyn Read + Send>>,
    number: u64,
    cut: bool,
    is_over: bool,
}

impl Lines {
    pub fn new(plain: Box<dyn Read + Send>) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, plain);
        Self { input, number: 0, cut: false, is_over: false }
    }

    /// Appends the next line to `text`, and gives where it lies. Blank lines count towards its
    /// limit, or a small compressed file could hold an endless run of them.
    pub fn read(&mut self, text: &mut Vec<u8>) -> Line<Range<usize>> {
        let mut room = sizes::LINE_BYTES + BOM.len() + "\r\n".len();
        let start = text.len();
        loop {
            text.truncate(start);
            self.number += 1;
            match self.input.by_ref().take(room as u64).read_until(b'\n', text) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.cut = true,
                Err(error) => {
                    let why = format!("it cannot be read ({error}); use another copy of the file");
                    return Line::Refused(self.number, why);
                }
            }
            let raw = &text[start..];
            if raw.is_empty() {
                return Line::End { cut: self.cut };
            }
            room -= raw.len();
            let unmarked = without_timestamp(raw.strip_prefix(BOM).unwrap_or(raw));
            let line = unmarked.trim_ascii_end();
            let excess = match room {
                0 if !raw.ends_with(b"\n") || line.is_empty() => Some(sizes::too_long()),
                _ => sizes::exceeded(line),
            };
            if let Some(excess) = excess {
                return Line::Refused(self.number, format!("it {excess}; remove the line"));
            }
            if !line.is_empty() {
                let start = text.len() - unmarked.len();
                return Line::Read(self.number, start..start + line.len());
            }
        }
    }

    /// At least one line, and then those that can be had without waiting for more input.
    fn read_batch(&mut self, text: &mut Vec<u8>) -> Vec<Line<Range<usize>>> {
        let mut batch = Vec::new();
        loop {
            let line = self.read(text);
            self.is_over = !matches!(line, Line::Read(..));
            batch.push(line);
            let has_more = memchr::memchr(b'\n', self.input.buffer().trim_ascii_start()).is_some();
            if self.is_over || !has_more || text.len() >= BUFFER_BYTES {
                return batch;
            }
        }
    }

    /// The remaining lines in order, parsed. Only a few batches are read ahead.
    pub fn parsed(self) -> io::Result<impl Iterator<Item = Line<Parsed>> + Send> {
        // One more than there are cores, as each has to wait for its turn to read.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores + 1).min(MOST_THREADS);
        let (queue, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        let lines = Arc::new(Mutex::new(self));
        for _ in 0..threads {
            let (lines, queue) = (lines.clone(), queue.clone());
            thread::Builder::new().name("parser".into()).spawn(move || work(&lines, &queue))?;
        }
        Ok(batches.into_iter().map_while(|batch| batch.recv().ok()).flatten())
    }
}

/// `kubectl logs --timestamps` and `docker logs --timestamps` put one before each line.
fn without_timestamp(line: &[u8]) -> &[u8] {
    let is_time =
        |word: &[u8]| str::from_utf8(word).is_ok_and(|it| it.parse::<Timestamp>().is_ok());
    let space =
        line.first().filter(|it| it.is_ascii_digit()).and_then(|_| memchr::memchr(b' ', line));
    space.filter(|&at| is_time(&line[..at])).map_or(line, |at| &line[at + 1..])
}

/// Runs until the input ends, or nobody wants more of it.
fn work(lines: &Mutex<Lines>, queue: &SyncSender<Receiver<Vec<Line<Parsed>>>>) -> Option<()> {
    let mut text = Vec::new();
    loop {
        let (deliver, result) = mpsc::sync_channel(1);
        // A batch takes its place in the queue under the lock, which keeps the lines in order.
        let mut lines = lines.lock().ok().filter(|lines| !lines.is_over)?;
        queue.send(result).ok()?;
        text.clear();
        let batch = lines.read_batch(&mut text);
        drop(lines);
        let parsed = batch.into_iter().map(|line| match line {
            Line::Read(number, range) => Line::Read(number, parse_line(&text[range])),
            Line::Refused(number, why) => Line::Refused(number, why),
            Line::End { cut } => Line::End { cut },
        });
        deliver.send(parsed.collect()).ok()?;
    }
}
