//! Finds the `.eh_frame` entry of one function without loading the section, which is 3 MB in Node.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;

use super::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const MAX_RECORD: u32 = 1 << 16;
const MAX_COMMON_RECORD: u32 = 256;
/// How linkers start `.eh_frame_hdr`: version 1, a 32-bit pointer and count, and a table of
/// 32-bit offsets from the header.
const TABLE_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// A read of this many rows costs about as much as two reads of one.
const ROWS_AT_ONCE: u32 = 1024;

/// Pairs of a function's address and its entry's address, sorted.
#[derive(Hash)]
pub(super) enum Index {
    /// The linker's own table, searched in the file.
    Linked { header: u64, count: u32 },
    /// For a file without one, as static programs often are.
    Built(Vec<(u64, u64)>),
}

/// One function's unwind information, as a section of its own: the common entry, then the function's.
pub struct FrameEntry {
    bytes: Vec<u8>,
    offset: usize,
    pub bases: BaseAddresses,
}

impl FrameEntry {
    pub fn section(&self) -> EhFrame<Bytes<'_>> {
        EhFrame::new(&self.bytes, LittleEndian)
    }

    pub fn description(&self) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        self.section()
            .fde_from_offset(&self.bases, EhFrameOffset(self.offset), EhFrame::cie_from_offset)
            .ok()
    }
}

impl Elf {
    /// The bounds of the function that contains `address`. They survive stripping.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.frame_entry(address)?;
        let description = entry.description()?;
        Some(description.initial_address()..description.end_address())
    }

    /// The unwind information of the function that contains `address`.
    pub fn frame_entry(&self, address: u64) -> Option<FrameEntry> {
        let at = self.last_entry_up_to(address)?;
        let mut own = self.record(at)?;
        let pointer = own.get_mut(4..)?.first_chunk_mut::<4>()?;
        let mut bytes =
            self.record(at.checked_add(4)?.checked_sub(u32::from_le_bytes(*pointer).into())?)?;
        let offset = bytes.len();
        *pointer = (offset as u32 + 4).to_le_bytes();
        bytes.append(&mut own);
        // The entry's addresses are relative to where it lies, so it has to keep its place.
        let bases = BaseAddresses::default().set_eh_frame(at.wrapping_sub(offset as u64));
        let entry = FrameEntry { bytes, offset, bases };
        entry.description()?.contains(address).then_some(entry)
    }

    pub(super) fn frame_index(&self) -> &Index {
        let build = || Index::Built(self.build_index().unwrap_or_default());
        self.linked_frames.as_ref().unwrap_or_else(|| self.built_frames.get_or_init(build))
    }

    /// The size of `.eh_frame`, if the linker gave it no table.
    pub(super) fn unindexed_frame_bytes(&self) -> u64 {
        let section = self.eh_frame.as_ref().filter(|_| self.linked_frames.is_none());
        section.map_or(0, |section| section.end - section.start)
    }

    fn last_entry_up_to(&self, address: u64) -> Option<u64> {
        match self.frame_index() {
            Index::Built(pairs) => {
                Some(pairs[..pairs.partition_point(|pair| pair.0 <= address)].last()?.1)
            }
            &Index::Linked { header, count } => {
                let row_at = |row: u32| header.checked_add(12 + 8 * u64::from(row));
                let place = |offset: u32| header.wrapping_add_signed(offset.cast_signed().into());
                let (mut low, mut high) = (0, count);
                while high - low > ROWS_AT_ONCE {
                    let middle = low.midpoint(high);
                    let is_before = place(self.u32_at(row_at(middle)?)?) <= address;
                    if is_before { low = middle } else { high = middle }
                }
                let bytes = self.read(row_at(low)?, 8 * (high - low) as usize)?;
                let rows = bytes.as_chunks::<4>().0.as_chunks::<2>().0;
                let column = |row: &[_; 2], at: usize| place(u32::from_le_bytes(row[at]));
                Some(column(rows[..rows.partition_point(|it| column(it, 0) <= address)].last()?, 1))
            }
        }
    }

    pub(super) fn linked_index(&self) -> Option<Index> {
        let header = self.segments_of(PT_GNU_EH_FRAME).next()?.address;
        let count = self.u32_at(header.checked_add(8)?)?;
        (self.read(header, 4)? == TABLE_HEADER).then_some(Index::Linked { header, count })
    }

    fn build_index(&self) -> Option<Vec<(u64, u64)>> {
        let Range { start, end } = self.eh_frame.clone()?;
        let bytes = self.read(start, (end - start) as usize)?;
        let (section, bases) =
            (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(start));
        let (mut entries, mut pairs) = (section.entries(&bases), Vec::new());
        // A common entry is parsed again for each function.
        let common = |section: &EhFrame<_>, bases: &BaseAddresses, at: EhFrameOffset| {
            let len =
                bytes.get(at.0..).and_then(<[u8]>::first_chunk).map(|it| u32::from_le_bytes(*it));
            match len.is_some_and(|len| len <= MAX_COMMON_RECORD) {
                true => section.cie_from_offset(bases, at),
                false => Err(gimli::Error::UnsupportedOffset),
            }
        };
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(description) = partial.parse(common)
            {
                pairs.push((description.initial_address(), start + description.offset() as u64));
            }
        }
        pairs.sort_unstable();
        Some(pairs)
    }

    /// An entry with its leading length.
    fn record(&self, address: u64) -> Option<Vec<u8>> {
        let len = self.u32_at(address).filter(|&len| len <= MAX_RECORD)?;
        self.read(address, len as usize + 4)
    }

    fn u32_at(&self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(self.read(address, 4)?.try_into().ok()?))
    }
}
