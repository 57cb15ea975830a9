//! Searches the constant strings of a binary, which survive stripping. Each search reads the file
//! once, and its answer is kept.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use memchr::memmem;

use super::Elf;

const MAX_SEARCHED: u64 = 32 << 20;
const BYTES_PER_READ: u64 = 128 << 10;
/// Reads overlap by this much, which bounds a marker together with its version.
const OVERLAP: u64 = 256;
const MAX_VERSION: usize = 32;

pub(super) struct Constants {
    range: Range<u64>,
    answers: Mutex<HashMap<(&'static str, Version), Option<String>>>,
}

/// Where a version must stand beside a marker.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Version {
    Nowhere,
    Before,
    After,
}

impl Constants {
    pub fn at(range: Option<Range<u64>>) -> Self {
        Self { range: range.unwrap_or(0..0), answers: Mutex::default() }
    }
}

impl Elf {
    pub fn has_text(&self, marker: &'static str) -> bool {
        self.search(marker, Version::Nowhere).is_some()
    }

    /// The first version, digits and dots, that follows `marker`. The end of a longer name, as in
    /// `Exporter-Deno/`, is not that marker.
    pub fn version_after(&self, marker: &'static str) -> Option<String> {
        self.search(marker, Version::After)
    }

    /// The first version that begins a C string, and is followed by `marker`.
    pub fn version_before(&self, marker: &'static str) -> Option<String> {
        self.search(marker, Version::Before)
    }

    fn search(&self, marker: &'static str, version: Version) -> Option<String> {
        let Range { start, end } = self.constants.range;
        let end = end.min(start.saturating_add(MAX_SEARCHED));
        let in_part = |at: u64| {
            let bytes = self.read(at, (end - at).min(BYTES_PER_READ + OVERLAP) as usize)?;
            // The end of a part is also the start of the next, and has its context in one of them.
            let last = (BYTES_PER_READ + OVERLAP / 2) as usize;
            let first = if at == start { 0 } else { OVERLAP as usize / 2 };
            let found = memmem::find_iter(&bytes, marker).filter(|it| (first..last).contains(it));
            found.map(|it| bytes.split_at(it)).find_map(|(before, rest)| match version {
                Version::Nowhere => Some(String::new()),
                Version::Before => {
                    let text = before.rsplit(|&byte| byte == 0).next()?;
                    leading_version(text).filter(|it| it.len() == text.len())
                }
                Version::After => {
                    leading_version(&rest[marker.len()..]).filter(|_| !before.ends_with(b"-"))
                }
            })
        };
        let (answers, key) = (&self.constants.answers, (marker, version));
        let known = answers.lock().ok()?.get(&key).cloned();
        known.unwrap_or_else(|| {
            let answer = (start..end).step_by(BYTES_PER_READ as usize).find_map(in_part);
            answers.lock().ok()?.insert(key, answer.clone());
            answer
        })
    }
}

fn leading_version(bytes: &[u8]) -> Option<String> {
    let plain = bytes.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.');
    let text: String = plain.take(MAX_VERSION).map(|&byte| char::from(byte)).collect();
    let text = text.trim_end_matches('.');
    text.starts_with(|first: char| first.is_ascii_digit()).then(|| text.to_owned())
}
