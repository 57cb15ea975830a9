//! A process's source files: where a frame was written, and the lines around it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::process::files::Files;
use crate::record::{Frame, Limit, Pid, Source};
use crate::runtime::node::source_map::{SourceMaps, paths};
use crate::stack::package::package_of;

const LINES_AROUND: u32 = 3;
const LONGEST_LINE: usize = 200;
const LARGEST_FILE: u64 = 8 << 20;
const MOST_KEPT: usize = 256;

/// The default reads no file.
#[derive(Default)]
pub struct Sources {
    maps: Option<SourceMaps>,
    /// `None` if Records are to hold no source lines.
    files: Option<Files>,
    excerpts: HashMap<Place, Option<Source>>,
}

/// The paths that a file may have, a line and a column.
type Place = (Vec<String>, u32, Option<u32>);

impl Sources {
    pub fn open(pid: Pid, map_folders: &[PathBuf], gives_lines: bool) -> Self {
        let files = gives_lines.then(|| Files::of(pid).ok()).flatten();
        Self { maps: Some(SourceMaps::new(pid, map_folders)), files, excerpts: HashMap::new() }
    }

    /// Applies source maps, and says whose code each frame is.
    pub fn place(&mut self, frames: &mut [Frame]) {
        match &mut self.maps {
            Some(maps) => maps.apply(frames),
            None => frames
                .iter_mut()
                .for_each(|it| it.package = it.file.as_deref().and_then(package_of)),
        }
    }

    /// The source lines around a frame.
    pub fn excerpt(&mut self, frame: &Frame) -> Option<Source> {
        let files = self.files.as_mut()?;
        let place = (paths::of_original(frame), frame.line?, frame.column);
        if self.excerpts.len() >= MOST_KEPT {
            self.excerpts.clear();
        }
        let read = |(paths, line, column): &(Vec<String>, _, _)| {
            let text = paths.iter().find_map(|path| files.read(Path::new(path), LARGEST_FILE).ok());
            cut(&text?, *line, *column)
        };
        self.excerpts.entry(place).or_insert_with_key(read).clone()
    }

    pub fn limits(&self) -> Vec<Limit> {
        self.maps.iter().flat_map(SourceMaps::limits).cloned().collect()
    }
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
