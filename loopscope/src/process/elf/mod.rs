//! One binary file: its segments, symbols and unwind entries, by link-time address.
//!
//! The file is untrusted, may be huge, and may shrink while it is open. It is therefore never
//! mapped or read whole: each part is read when asked for, with a bound on its size.

pub(super) mod cache;
mod constants;
mod dynamic;
mod frames;
pub(super) mod libraries;
mod sharing;
mod source;
mod symbols;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, Pod, pod};

use source::Source;
use symbols::SymbolTable;

use crate::cpu::Cpu;

const MAX_READ: usize = 16 << 20;
const MAX_SEGMENTS: usize = 64;
const MAX_SECTIONS: usize = 4096;

/// A part of the file that has an address.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Segment {
    kind: u32,
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
}

/// A 64-bit little-endian ELF file.
pub struct Elf {
    file: Source,
    machine: u16,
    segments: Vec<Segment>,
    bss: Option<Range<u64>>,
    eh_frame: Option<Range<u64>>,
    constants: constants::Constants,
    build_id: Option<Vec<u8>>,
    /// `.dynsym`, then `.symtab`.
    tables: Vec<SymbolTable>,
    linked_frames: Option<frames::Index>,
    built_frames: OnceLock<frames::Index>,
    layouts: sharing::Layouts,
    /// The hash of its headers, if it shares with its copies.
    basis: Option<u64>,
    has_more_headers: bool,
}

impl Elf {
    /// Reads the headers only.
    pub fn open(file: File) -> io::Result<Self> {
        Self::parse(Source::new(file))
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "not a 64-bit ELF file"))
    }

    fn parse(file: Source) -> Option<Self> {
        let header: FileHeader64<LE> = read_array(&file, 0, 1)?.pop()?;
        let ident = header.e_ident;
        if (ident.magic, ident.class, ident.data)
            != (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB)
        {
            return None;
        }
        let count = usize::from(header.e_phnum.get(LE)).min(MAX_SEGMENTS);
        let segments = read_array::<ProgramHeader64<LE>>(&file, header.e_phoff.get(LE), count)?
            .iter()
            .map(|segment| Segment {
                kind: segment.p_type.get(LE),
                address: segment.p_vaddr.get(LE),
                offset: segment.p_offset.get(LE),
                file_size: segment.p_filesz.get(LE),
                memory_size: segment.p_memsz.get(LE),
            })
            .collect();

        // A program runs without section headers, so broken ones only cost it its names.
        let count = usize::from(header.e_shnum.get(LE)).min(MAX_SECTIONS);
        let sections: Vec<SectionHeader64<LE>> =
            read_array(&file, header.e_shoff.get(LE), count).unwrap_or_default();
        let names = sections.get(usize::from(header.e_shstrndx.get(LE))).and_then(|names| {
            read_at(&file, names.sh_offset.get(LE), names.sh_size.get(LE).min(1 << 16) as usize)
        });
        let names = names.unwrap_or_default();
        let section = |name: &[u8]| {
            let is_named = |at: u32| names.get(at as usize..).and_then(until_nul) == Some(name);
            let found = sections.iter().find(|section| is_named(section.sh_name.get(LE)))?;
            let start = found.sh_addr.get(LE);
            Some(start..start.checked_add(found.sh_size.get(LE))?)
        };
        let table = |kind| SymbolTable::find(&sections, kind);

        let mut parsed = Self {
            machine: header.e_machine.get(LE),
            segments,
            bss: section(b".bss"),
            eh_frame: section(b".eh_frame"),
            constants: constants::Constants::at(section(b".rodata")),
            build_id: None,
            tables: [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().filter_map(table).collect(),
            linked_frames: None,
            built_frames: OnceLock::new(),
            layouts: sharing::Layouts::default(),
            basis: None,
            // Beyond 65,279 sections their count is 0, and kept elsewhere.
            has_more_headers: usize::from(header.e_phnum.get(LE)) > MAX_SEGMENTS
                || header.e_shoff.get(LE) != 0
                    && !(1..=MAX_SECTIONS).contains(&header.e_shnum.get(LE).into()),
            file,
        };
        parsed.build_id = parsed.read_build_id();
        parsed.linked_frames = parsed.linked_index();
        Some(parsed)
    }

    fn read_build_id(&self) -> Option<Vec<u8>> {
        self.segments_of(elf::PT_NOTE).find_map(|segment| {
            let bytes = read_at(&self.file, segment.offset, segment.file_size.min(4096) as usize)?;
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes).ok()?;
            let mut ours = notes.map_while(Result::ok).filter(|it| it.name() == elf::ELF_NOTE_GNU);
            Some(ours.find(|note| note.n_type(LE) == elf::NT_GNU_BUILD_ID)?.desc().to_vec())
        })
    }

    /// The `EM_*` number of the instruction set.
    pub(super) fn machine(&self) -> u16 {
        self.machine
    }

    pub fn cpu(&self) -> Option<&'static Cpu> {
        Cpu::of(self.machine)
    }

    /// Up to `most` bytes from an address, as far as its segment goes.
    pub fn code(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        let left = |it: &Segment| it.file_size.checked_sub(address.checked_sub(it.address)?);
        let left = self.loads().filter_map(left).find(|&left| left > 0)?;
        self.read(address, left.min(most) as usize)
    }

    /// Whether it is a C library, or a program that has one linked in. Go's programs have neither
    /// that nor unwind tables.
    pub fn has_c_library(&self) -> bool {
        let is_static = self.segments_of(elf::PT_INTERP).next().is_none()
            && self.needs().is_none_or(|it| it.libraries.is_empty());
        (is_static && self.eh_frame.is_some()) || self.symbol("__libc_start_main").is_some()
    }

    /// The bytes that the file holds for an address. Fails if they run past their segment.
    pub fn read(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        read_at(&self.file, self.offset_of(address, len as u64)?, len)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.offset_of(address, 1)
    }

    /// The zero-filled data; empty if there is none.
    pub fn bss(&self) -> Range<u64> {
        let unbacked = || {
            let &Segment { address, file_size, memory_size, .. } =
                self.loads().filter(|segment| segment.memory_size > segment.file_size).last()?;
            Some(address.checked_add(file_size)?..address.checked_add(memory_size)?)
        };
        self.bss.clone().or_else(unbacked).unwrap_or(0..0)
    }

    /// A path to this very file for as long as `self` lives, even if it was deleted or replaced.
    pub fn probe_path(&self) -> PathBuf {
        self.file.path()
    }

    /// Whether it has more symbols, headers or unwind entries than are read.
    pub(super) fn is_cut(&self) -> bool {
        self.has_more_headers
            || self.tables.iter().any(|table| table.is_cut)
            || self.unindexed_frame_bytes() > MAX_READ as u64
    }

    /// What its indexes cost in time and memory, counted in symbols.
    pub(super) fn weight(&self) -> u64 {
        let of_frames = self.unindexed_frame_bytes().min(MAX_READ as u64) / 16;
        self.tables.iter().map(SymbolTable::weight).sum::<u64>() + of_frames
    }

    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        self.loads().find_map(|segment| {
            let within =
                offset.checked_sub(segment.offset).filter(|&within| within < segment.file_size)?;
            segment.address.checked_add(within)
        })
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments_of(elf::PT_LOAD)
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(move |segment| segment.kind == kind)
    }

    fn offset_of(&self, address: u64, len: u64) -> Option<u64> {
        self.loads().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (within.checked_add(len)? <= segment.file_size)
                .then_some(segment.offset.checked_add(within)?)
        })
    }
}

impl std::fmt::Debug for Elf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Elf").field("file", &self.file).finish_non_exhaustive()
    }
}

fn read_at(file: &Source, offset: u64, len: usize) -> Option<Vec<u8>> {
    let bytes = (len <= MAX_READ).then(|| file.read(offset, len))?;
    sharing::note_read(offset, len, bytes.as_deref());
    bytes
}

fn read_array<T: Pod>(file: &Source, offset: u64, count: usize) -> Option<Vec<T>> {
    let bytes = read_at(file, offset, count.checked_mul(size_of::<T>())?)?;
    Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..memchr::memchr(0, bytes)?)
}
