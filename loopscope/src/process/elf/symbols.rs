//! Symbols by name and by address. Node has 180,000 of them with 17 MB of names, so only two
//! compact indexes are kept, each built on first use; entries and names stay in the file.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64, Sym64};

use super::sharing::{Worked, digest_of, share};
use super::{Elf, Source, read_array, read_at, until_nul};

const MAX_SYMBOLS: u64 = 1 << 20;
const MAX_NAME: usize = 8192;
const MAX_STRINGS: u64 = 256 << 20;
const MAX_PREFIX_CANDIDATES: usize = 8192;
/// The high bits of a name's hash come from this many of its first bytes, so that the index also
/// finds names by prefix.
const HEAD_BYTES: usize = 5;
const TAIL_BITS: u32 = (1 << 20) - 1;
/// Nearly all names are shorter.
const SHORT_NAME: usize = 256;
/// How many entries with one hash, or at or before one address, are worth a look.
const MAX_CANDIDATES: usize = 64;
const ENTRY_SIZE: u64 = size_of::<Sym64<LE>>() as u64;
const ENTRIES_PER_READ: u32 = 2048;
const STRINGS_PER_READ: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The link-time address.
    pub address: u64,
    pub size: u64,
}

impl Elf {
    /// A symbol that this file defines. An exported one wins over a local one of the same name.
    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        let mut entries = self.tables.iter().flat_map(|table| table.named(&self.file, name));
        entries.find_map(|entry| defined(&entry))
    }

    /// Builds now the indexes that are otherwise built on first use.
    pub fn index(&self) {
        self.symbol("");
        self.symbol_at(0);
    }

    /// Whether this file needs `name` from a shared library.
    pub fn imports(&self, name: &str) -> bool {
        let dynamic = self.tables.iter().filter(|table| table.kind == elf::SHT_DYNSYM);
        dynamic
            .flat_map(|table| table.named(&self.file, name))
            .any(|entry| entry.st_shndx.get(LE) == elf::SHN_UNDEF)
    }

    /// The defined symbols whose names start with `prefix`, sorted by name. The prefix has at least
    /// `HEAD_BYTES`.
    pub fn symbols_with_prefix(&self, prefix: &str) -> Vec<(String, Symbol)> {
        let first = hash(prefix.as_bytes()) & !TAIL_BITS;
        let mut found = Vec::new();
        for table in &self.tables {
            let entries = table.hashed(&self.file, first..=first | TAIL_BITS);
            found.extend(entries.take(MAX_PREFIX_CANDIDATES).filter_map(|entry| {
                let name =
                    table.name(&self.file, &entry).filter(|name| name.starts_with(prefix))?;
                Some((name, defined(&entry)?))
            }));
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup_by(|a, b| a.0 == b.0);
        found
    }

    /// The symbol that contains `address`, with its name still mangled.
    pub fn symbol_at(&self, address: u64) -> Option<(String, Symbol)> {
        self.tables.iter().find_map(|table| table.containing(&self.file, address))
    }
}

pub(super) struct SymbolTable {
    kind: u32,
    offset: u64,
    count: u32,
    strings_offset: u64,
    strings_size: u64,
    /// It has more entries or names than are read.
    pub is_cut: bool,
    /// The hash of each name, and the index of its entry.
    by_name: OnceLock<Worked<Vec<(u32, u32)>>>,
    by_address: OnceLock<Worked<Vec<Extent>>>,
    /// The hash of the file's headers and of this table's, if it shares with its copies.
    basis: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    address: u64,
    size: u32,
    index: u32,
}

impl SymbolTable {
    pub fn find(sections: &[SectionHeader64<LE>], kind: u32) -> Option<Self> {
        let table = sections.iter().find(|section| section.sh_type.get(LE) == kind)?;
        let strings = sections.get(table.sh_link.get(LE) as usize)?;
        Some(Self {
            kind,
            offset: table.sh_offset.get(LE),
            count: (table.sh_size.get(LE) / ENTRY_SIZE).min(MAX_SYMBOLS) as u32,
            strings_offset: strings.sh_offset.get(LE),
            strings_size: strings.sh_size.get(LE).min(MAX_STRINGS),
            is_cut: table.sh_size.get(LE) / ENTRY_SIZE > MAX_SYMBOLS
                || strings.sh_size.get(LE) > MAX_STRINGS,
            by_name: OnceLock::new(),
            by_address: OnceLock::new(),
            basis: None,
        })
    }

    pub fn weight(&self) -> u64 {
        u64::from(self.count) + self.strings_size / SHORT_NAME as u64
    }

    pub fn share_on(&mut self, headers: u64) {
        let own = (self.kind, self.offset, self.count, self.strings_offset, self.strings_size);
        self.basis = Some(digest_of((headers, own)));
    }

    /// The hashes of what its indexes were built from.
    pub fn digests(&self, file: &Source) -> [u64; 2] {
        [self.by_name(file).digest, self.by_address(file).digest]
    }

    /// Where its indexes are in memory.
    #[cfg(test)]
    pub fn indexes(&self, file: &Source) -> [usize; 2] {
        let (by_name, by_address) = (self.by_name(file), self.by_address(file));
        [by_name.value.as_ptr().addr(), by_address.value.as_ptr().addr()]
    }

    fn by_name(&self, file: &Source) -> &Worked<Vec<(u32, u32)>> {
        let build = || {
            let mut index = Vec::new();
            self.for_each_name(file, |entry, name| index.push((hash(name), entry)));
            sort(&mut index);
            index.shrink_to_fit();
            index
        };
        self.by_name.get_or_init(|| share(file, self.basis, build))
    }

    fn by_address(&self, file: &Source) -> &Worked<Vec<Extent>> {
        let build = || {
            let extent = |(index, entry)| {
                let symbol = defined(&entry).filter(|symbol| symbol.size > 0)?;
                Some(Extent { address: symbol.address, size: symbol.size.try_into().ok()?, index })
            };
            let mut extents: Vec<_> = self.entries(file).filter_map(extent).collect();
            extents.sort_unstable();
            extents.dedup_by_key(|extent| (extent.address, extent.size));
            extents.shrink_to_fit();
            extents
        };
        self.by_address.get_or_init(|| share(file, self.basis, build))
    }

    fn named(&self, file: &Source, name: &str) -> impl Iterator<Item = Sym64<LE>> {
        let wanted = hash(name.as_bytes());
        self.hashed(file, wanted..=wanted)
            .take(MAX_CANDIDATES)
            .filter(move |entry| self.name(file, entry).is_some_and(|found| found == name))
    }

    fn hashed(
        &self,
        file: &Source,
        hashes: RangeInclusive<u32>,
    ) -> impl Iterator<Item = Sym64<LE>> {
        let index = &self.by_name(file).value;
        index[index.partition_point(|(hash, _)| hash < hashes.start())..]
            .iter()
            .take_while(move |(hash, _)| hashes.contains(hash))
            .filter_map(move |&(_, index)| self.entry(file, index))
    }

    fn containing(&self, file: &Source, address: u64) -> Option<(String, Symbol)> {
        let extents = &self.by_address(file).value;
        let before = &extents[..extents.partition_point(|extent| extent.address <= address)];
        let mut nearest = before.iter().rev().take(MAX_CANDIDATES);
        let extent = nearest.find(|extent| address - extent.address < extent.size.into())?;
        let name = self.name(file, &self.entry(file, extent.index)?)?;
        Some((name, Symbol { address: extent.address, size: extent.size.into() }))
    }

    /// Visits the names in file order, so that one small window slides over the strings once.
    fn for_each_name(&self, file: &Source, mut visit: impl FnMut(u32, &[u8])) {
        let mut order: Vec<_> =
            self.entries(file).map(|(index, entry)| (entry.st_name.get(LE), index)).collect();
        sort(&mut order);
        let (mut window, mut start) = (Vec::new(), 0);
        for (at, index) in order {
            if window.is_empty() || (at - start) as usize >= STRINGS_PER_READ {
                let len = STRINGS_PER_READ + MAX_NAME;
                let Some(next) = self.strings(file, at, len) else { return };
                (window, start) = (next, at);
            }
            let rest = window.get((at - start) as usize..).unwrap_or_default();
            let name = until_nul(&rest[..rest.len().min(MAX_NAME)]);
            if let Some(name) = name.filter(|name| !name.is_empty()) {
                visit(index, name);
            }
        }
    }

    fn entries(&self, file: &Source) -> impl Iterator<Item = (u32, Sym64<LE>)> {
        let batches = (0..self.count).step_by(ENTRIES_PER_READ as usize);
        let batches = batches.map_while(move |first| self.batch(file, first, ENTRIES_PER_READ));
        (0..).zip(batches.flatten())
    }

    fn entry(&self, file: &Source, index: u32) -> Option<Sym64<LE>> {
        self.batch(file, index, 1)?.pop()
    }

    fn batch(&self, file: &Source, first: u32, most: u32) -> Option<Vec<Sym64<LE>>> {
        let offset = self.offset.checked_add(u64::from(first) * ENTRY_SIZE)?;
        read_array(file, offset, most.min(self.count.checked_sub(first)?) as usize)
    }

    fn name(&self, file: &Source, entry: &Sym64<LE>) -> Option<String> {
        [SHORT_NAME, MAX_NAME].into_iter().find_map(|most| {
            let bytes = self.strings(file, entry.st_name.get(LE), most)?;
            Some(String::from_utf8_lossy(until_nul(&bytes)?).into_owned())
        })
    }

    fn strings(&self, file: &Source, at: u32, most: usize) -> Option<Vec<u8>> {
        let left = self.strings_size.checked_sub(at.into())?;
        read_at(file, self.strings_offset.checked_add(at.into())?, most.min(left as usize))
    }
}

/// One number compares faster than a pair. With a key of its own, the sort is also compiled here, and
/// not taken from a crate that a development build leaves unoptimised.
fn sort(pairs: &mut [(u32, u32)]) {
    pairs.sort_unstable_by_key(|&(first, second)| u64::from(first) << 32 | u64::from(second));
}

/// The symbol, if its value is an address in this file.
fn defined(entry: &Sym64<LE>) -> Option<Symbol> {
    let has_section =
        !matches!(entry.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS | elf::SHN_COMMON);
    let has_address = matches!(
        entry.st_type(),
        elf::STT_NOTYPE | elf::STT_OBJECT | elf::STT_FUNC | elf::STT_GNU_IFUNC
    );
    (has_section && has_address)
        .then(|| Symbol { address: entry.st_value.get(LE), size: entry.st_size.get(LE) })
}

/// Mangled names are long and differ near their ends, so the length and the tail tell them apart.
fn hash(name: &[u8]) -> u32 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = name[name.len().saturating_sub(256)..].as_chunks::<8>();
    let hash = words.iter().map(|&word| u64::from_le_bytes(word)).fold(name.len() as u64, mix);
    let word_of = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let head = mix(0, word_of(&name[..name.len().min(HEAD_BYTES)]));
    (head >> 32) as u32 & !TAIL_BITS | (mix(hash, word_of(rest)) >> 44) as u32
}
