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
    /// By marker, and by whether a version must follow it.
    answers: Mutex<HashMap<(&'static str, bool), Option<String>>>,
}

impl Constants {
    pub fn at(range: Option<Range<u64>>) -> Self {
        Self { range: range.unwrap_or(0..0), answers: Mutex::default() }
    }
}

impl Elf {
    pub fn has_text(&self, marker: &'static str) -> bool {
        self.search(marker, false).is_some()
    }

    /// The first version, digits and dots, that follows `marker`. The end of a longer name, as in
    /// `Exporter-Deno/`, is not that marker.
    pub fn version_after(&self, marker: &'static str) -> Option<String> {
        self.search(marker, true)
    }

    fn search(&self, marker: &'static str, needs_version: bool) -> Option<String> {
        let Range { start, end } = self.constants.range;
        let end = end.min(start.saturating_add(MAX_SEARCHED));
        let in_part = |at: u64| {
            let bytes = self.read(at, (end - at).min(BYTES_PER_READ + OVERLAP) as usize)?;
            let found = memmem::find_iter(&bytes, marker);
            found.take_while(|&found| found < BYTES_PER_READ as usize).find_map(|found| {
                let version = leading_version(&bytes[found + marker.len()..]);
                let version = version.filter(|_| !bytes[..found].ends_with(b"-"));
                if needs_version { version } else { Some(String::new()) }
            })
        };
        let (answers, key) = (&self.constants.answers, (marker, needs_version));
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
