//! The text of the scripts that may differ from their files. Test runners and loaders rewrite a
//! file on its way in, so that the result and its map may be nowhere but in the heap.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::heap::{Heap, Tagged};
use crate::record::LoadedText;

/// In UTF-16 units. A longer script is a bundle, whose map is looked for on disk.
pub const LONGEST: u64 = 2 << 20;
const MOST_BYTES: usize = 16 << 20;
const MOST_TEXTS: usize = 4096;
/// A wrapper around a module is no more lines or columns than this.
const LARGEST_OFFSET: usize = 4096;

/// Whether a script has an inline map, or a wrapper that its column offset hides. `url` is what V8
/// keeps of its last `sourceMappingURL`.
pub fn may_be_rewritten(heap: &Heap, url: Tagged, column_offset: i32, length: u64) -> bool {
    let is_data = |scheme: Vec<u16>| scheme.into_iter().eq("data:".encode_utf16());
    length <= LONGEST && (column_offset < 0 || heap.units(url, 0..5).is_some_and(is_data))
}

#[derive(Default)]
pub struct Texts {
    by_digest: HashMap<u64, Arc<String>>,
    bytes: usize,
}

impl Texts {
    /// Gives an equal result for the same text, which a runner loads anew for each test file.
    pub fn keep(&mut self, units: &[u16], line_offset: i32, column_offset: i32) -> LoadedText {
        let text = shifted(&String::from_utf16_lossy(units), line_offset, column_offset);
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let digest = hasher.finish();
        let text = self.by_digest.entry(digest).or_insert_with(|| {
            self.bytes += text.len();
            text.into()
        });
        LoadedText::new(digest, text)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES || self.by_digest.len() >= MOST_TEXTS
    }
}

/// The text as V8 numbers it. Negative offsets hide a wrapper that the map knows nothing of.
fn shifted(text: &str, lines: i32, columns: i32) -> String {
    let size = |offset: i32| usize::try_from(offset).unwrap_or(0).min(LARGEST_OFFSET);
    let (hidden_lines, hidden_columns) =
        (size(lines.saturating_neg()), size(columns.saturating_neg()));
    if hidden_lines > 0 {
        return text.splitn(hidden_lines + 1, '\n').last().unwrap_or_default().into();
    }
    let shown = text.get(hidden_columns..).unwrap_or(text);
    ["\n".repeat(size(lines)).as_str(), &" ".repeat(size(columns)), shown].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_kept_as_v8_numbers_it() {
        let units: Vec<_> = "()=>{a\nb}".encode_utf16().collect();
        let mut texts = Texts::default();
        for (lines, columns, expected) in [
            (0, 0, "()=>{a\nb}"),
            (0, -5, "a\nb}"),
            (-1, -5, "b}"),
            (1, 2, "\n  ()=>{a\nb}"),
            (i32::MIN, i32::MIN, "b}"),
        ] {
            let loaded = texts.keep(&units, lines, columns);
            assert_eq!(*loaded.text().unwrap(), expected);
        }
        assert_eq!(texts.by_digest.len(), 4);
    }
}
