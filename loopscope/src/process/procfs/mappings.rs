//! A process's memory map, from `/proc/<pid>/maps`. It is parsed as bytes, because one file name
//! that is not UTF-8 must not hide the whole map.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use crate::record::Pid;

const MAX_MAP_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub backing: Backing,
    /// It can be read and not run, unlike code and the room that is reserved for more.
    pub is_data: bool,
    /// The file's path, kept for executable mappings only.
    pub code_path: Option<Box<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backing {
    Anonymous,
    File(FileId),
    Vdso,
}

/// The mappings in order of address, and whether there are more than were read.
pub fn read(pid: Pid) -> io::Result<(Vec<Mapping>, bool)> {
    let mut text = BufReader::new(File::open(format!("/proc/{pid}/maps"))?.take(MAX_MAP_BYTES));
    let mut mappings = Vec::new();
    for line in (&mut text).split(b'\n') {
        mappings.extend(parse(&line?));
    }
    Ok((mappings, text.get_ref().limit() == 0))
}

pub fn containing(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    let after = mappings.partition_point(|mapping| mapping.range.start <= address);
    mappings[..after].last().filter(|mapping| mapping.range.contains(&address))
}

pub fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let rights = text()?;
    let executable = rights.contains('x');
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let inode = text()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let backing = match (inode, path) {
        (0, b"[vdso]") => Backing::Vdso,
        (0, _) => Backing::Anonymous,
        _ => Backing::File(FileId {
            device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode,
        }),
    };
    let code_path = (executable && backing != Backing::Anonymous).then(|| path.into());
    let is_data = rights.contains('r') && !executable;
    Some(Mapping { range: hex(start)?..hex(end)?, offset, backing, is_data, code_path })
}
