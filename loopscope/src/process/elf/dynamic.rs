//! What a file asks of the dynamic linker: which libraries, and where to look for them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64};

use super::{Elf, read_array, until_nul};

const MAX_ENTRIES: u64 = 1024;
const MAX_STRING: u64 = 8192;

#[derive(Debug, Default)]
pub struct Needs {
    pub libraries: Vec<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

impl Elf {
    /// `None` for a static program.
    pub(in crate::process) fn needs(&self) -> Option<Needs> {
        let segment = self.segments_of(elf::PT_DYNAMIC).next()?;
        let count = (segment.file_size / size_of::<Dyn64<LE>>() as u64).min(MAX_ENTRIES);
        let entries: Vec<Dyn64<LE>> = read_array(&self.file, segment.offset, count as usize)?;
        let values = |tag| {
            let entries = entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
            entries.filter(move |entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
        };
        let (strings, size) = (values(elf::DT_STRTAB).next()?, values(elf::DT_STRSZ).next()?);
        let string = |at: u64| {
            let bytes = self
                .read(strings.checked_add(at)?, size.checked_sub(at)?.min(MAX_STRING) as usize)?;
            Some(OsStr::from_bytes(until_nul(&bytes)?).to_owned())
        };
        Some(Needs {
            libraries: values(elf::DT_NEEDED).filter_map(string).collect(),
            rpath: values(elf::DT_RPATH).find_map(string),
            runpath: values(elf::DT_RUNPATH).find_map(string),
        })
    }
}
