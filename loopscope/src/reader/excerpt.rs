//! The source lines around a culprit. Files are read as the target's user on a thread of their own,
//! and the agent waits for it only briefly.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use crate::process::files::Files;
use crate::record::{Frame, Pid, Source};
use crate::runtime::node::source_map::paths::of_script;

const LINES_AROUND: u32 = 3;
const LONGEST_LINE: usize = 200;
const LARGEST_FILE: u64 = 8 << 20;
const MOST_KEPT: usize = 256;
const MOST_PENDING: usize = 8;
/// How long callers may be kept waiting, in each `PATIENCE_PERIOD`.
const PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE_PERIOD: Duration = Duration::from_secs(1);

/// A file, a line and a column.
type Place = (String, u32, Option<u32>);
type Loader = (SyncSender<Place>, Receiver<(Place, Option<Source>)>);

pub struct Excerpts {
    pid: Pid,
    loader: Option<Loader>,
    /// `None` for a place that cannot be read, or is still being read.
    known: HashMap<Place, Option<Source>>,
    /// When the period began, and how much of it was spent waiting.
    waited: (Instant, Duration),
}

impl Excerpts {
    pub fn new(pid: Pid) -> Self {
        Self { pid, loader: None, known: HashMap::new(), waited: (Instant::now(), Duration::ZERO) }
    }

    /// Lines that are not read in time are there for the next call.
    pub fn around(&mut self, frame: &Frame) -> Option<Source> {
        let place = (of_script(frame.file.as_deref()?)?, frame.line?, frame.column);
        if self.loader.is_none() {
            self.loader = start(self.pid);
        }
        let (requests, answers) = self.loader.as_ref()?;
        self.known.extend(answers.try_iter());
        if !self.known.contains_key(&place) {
            requests.try_send(place.clone()).ok()?;
            if self.known.len() >= MOST_KEPT {
                self.known.clear();
            }
            self.known.insert(place.clone(), None);
            let began = Instant::now();
            if began - self.waited.0 > PATIENCE_PERIOD {
                self.waited = (began, Duration::ZERO);
            }
            let left = || PATIENCE.saturating_sub(self.waited.1 + began.elapsed());
            while let Ok((answered, source)) = answers.recv_timeout(left()) {
                let is_wanted = answered == place;
                self.known.insert(answered, source);
                if is_wanted {
                    break;
                }
            }
            self.waited.1 += began.elapsed();
        }
        self.known.get(&place)?.clone()
    }
}

fn start(pid: Pid) -> Option<Loader> {
    let files = Files::of(pid).ok()?;
    let (requests, asked) = mpsc::sync_channel::<Place>(MOST_PENDING);
    let (answer, answers) = mpsc::channel();
    let serve = move || {
        for place in asked {
            let text = files.read(Path::new(&place.0), LARGEST_FILE).ok();
            let source = text.and_then(|text| cut(&text, place.1, place.2));
            let _ = answer.send((place, source));
        }
    };
    thread::Builder::new().name("excerpts".into()).spawn(serve).ok()?;
    Some((requests, answers))
}

/// `line` and `column` count from 1, the latter in UTF-16 units.
fn cut(text: &[u8], line: u32, column: Option<u32>) -> Option<Source> {
    let first_line = line.saturating_sub(LINES_AROUND).max(1);
    let text = crate::text::decode(text).text;
    let mut source = Source { first_line, lines: Vec::new(), column: None };
    let numbers = first_line..=line.saturating_add(LINES_AROUND);
    for (number, whole) in numbers.zip(text.lines().skip(first_line as usize - 1)) {
        if whole.contains('\0') {
            return None;
        }
        let at = column.filter(|_| number == line).and_then(|column| index_of(whole, column));
        let length = whole.chars().count();
        let centred = at.unwrap_or(0).saturating_sub(LONGEST_LINE / 2);
        let skipped = centred.min(length.saturating_sub(LONGEST_LINE));
        let last = LONGEST_LINE - 1;
        let is_cut = |i| i == 0 && skipped > 0 || i == last && skipped + LONGEST_LINE < length;
        let window = whole.chars().skip(skipped).take(LONGEST_LINE).enumerate();
        source.lines.push(window.map(|(i, c)| if is_cut(i) { '…' } else { c }).collect());
        source.column = source.column.or(at.map(|at| (at - skipped) as u32 + 1));
    }
    // A file without that line is not the one that is running.
    (source.lines.len() > line.checked_sub(first_line)? as usize).then_some(source)
}

fn index_of(line: &str, column: u32) -> Option<usize> {
    let mut units = 0;
    line.chars().position(|c| {
        units += c.len_utf16();
        units >= column as usize
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_lines_either_side_as_far_as_the_file_goes() {
        let text = b"1\r\n2\n3\n4\n5\n6\n7\n8\n9\n";
        let around = |line| cut(text, line, None).map(|it| (it.first_line, it.lines.concat()));
        assert_eq!(around(1), Some((1, "1234".into())));
        assert_eq!(around(5), Some((2, "2345678".into())));
        assert_eq!(around(9), Some((6, "6789".into())));
        assert_eq!([around(0), around(10), around(u32::MAX)], [None, None, None]);
        assert_eq!(cut(b"\x7fELF\0\0", 1, None), None);
    }

    #[test]
    fn a_minified_line_is_cut_to_a_window_around_the_column() {
        for (before, after) in [(0, 5000), (99, 5000), (5000, 5000), (5000, 0), (3, 3)] {
            let line = format!("{}X{}", "😀".repeat(before), "b".repeat(after));
            let source = cut(line.as_bytes(), 1, Some(2 * before as u32 + 1)).unwrap();
            let shown: Vec<_> = source.lines[0].chars().collect();
            assert_eq!(shown.len(), LONGEST_LINE.min(before + 1 + after));
            assert_eq!(shown[source.column.unwrap() as usize - 1], 'X');
            assert_eq!((shown[0] == '…', shown.ends_with(&['…'])), (before > 100, after > 100));
        }
    }
}
