//! Reads V8's strings, which may be flat, external, joined, sliced or forwarded.

use std::ops::Range;

use super::super::layout::Kind;
use super::{Heap, Tagged};
use crate::process::Memory;
use crate::stack::native::mark_cut;

const LENGTH: u64 = 12;
const FIRST: u64 = 16;
const SECOND: u64 = 24;

// The bits of a string's instance type.
const SHAPE: u16 = 7;
const FLAT: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const FORWARDED: u16 = 5;
const ONE_BYTE: u16 = 8;
const UNCACHED: u16 = 16;

/// Damaged strings can contain themselves.
const MAX_PARTS: usize = 2048;

impl Heap<'_> {
    /// In UTF-16 units.
    pub fn string_length(&self, string: Tagged) -> Option<u64> {
        self.u32(self.expect(string, Kind::String)?, LENGTH).map(u64::from)
    }

    /// The string, cut to `most` bytes, or sooner if it is joined from too many parts.
    pub fn text(&self, string: Tagged, most: usize) -> Option<String> {
        let length = self.string_length(string)?.min(most as u64 + 1);
        let units = self.leading_units(string, 0..length)?;
        let mut text = String::from_utf16_lossy(&units);
        if text.len() > most || (units.len() as u64) < length {
            mark_cut(&mut text, most);
        }
        Some(text)
    }

    /// A part of the string. The caller bounds its length.
    pub fn units(&self, string: Tagged, range: Range<u64>) -> Option<Vec<u16>> {
        let length = range.end.saturating_sub(range.start);
        self.leading_units(string, range).filter(|units| units.len() as u64 == length)
    }

    /// As much of the range as `MAX_PARTS` reach.
    fn leading_units(&self, string: Tagged, range: Range<u64>) -> Option<Vec<u16>> {
        let (mut units, mut parts) = (Vec::new(), vec![(string, range)]);
        for _ in 0..MAX_PARTS {
            let Some((string, Range { start, end })) = parts.pop() else { break };
            if start >= end {
                continue;
            }
            if end > self.string_length(string)? {
                return None;
            }
            let bits = self.instance_type(string)?;
            let data = match bits & SHAPE {
                FLAT => string.at(FIRST),
                EXTERNAL if bits & UNCACHED == 0 => self.field(string, SECOND)?.0,
                JOINED => {
                    let (first, second) = (self.field(string, FIRST)?, self.field(string, SECOND)?);
                    let seam = self.string_length(first)?;
                    parts.push((second, start.saturating_sub(seam)..end.saturating_sub(seam)));
                    parts.push((first, start..end.min(seam)));
                    continue;
                }
                SLICED => {
                    let offset = self.field(string, SECOND)?.index()?;
                    parts.push((self.field(string, FIRST)?, start + offset..end + offset));
                    continue;
                }
                FORWARDED => {
                    parts.push((self.field(string, FIRST)?, start..end));
                    continue;
                }
                _ => return None,
            };
            let width = if bits & ONE_BYTE == 0 { 2 } else { 1 };
            let len = ((end - start) * width) as usize;
            let bytes = self.memory.bytes(data.checked_add(start * width)?, len)?;
            match width {
                1 => units.extend(bytes.iter().map(|&byte| u16::from(byte))),
                _ => units.extend(bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair))),
            }
        }
        Some(units)
    }
}
