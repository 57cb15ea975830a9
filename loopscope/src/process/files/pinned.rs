//! A regular file that is held but not yet opened. Opening a device can act on it, and opening a
//! FIFO or a leased file can block.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memmap2::MmapOptions;
use rustix::fs::{Mode, OFlags, open};

use super::is_kernel_interface;
use crate::process::Elf;
use crate::process::procfs::mappings::{self, Backing, FileId};
use crate::record::Pid;

pub struct Pinned {
    handle: File,
    pub status: Metadata,
}

impl Pinned {
    pub fn at(path: &Path) -> io::Result<Self> {
        let handle = File::from(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let status = handle.metadata()?;
        if status.is_file() { Ok(Self { handle, status }) } else { Err(not_regular()) }
    }

    pub fn id(&self) -> FileId {
        FileId { device: self.status.dev(), inode: self.status.ino() }
    }

    /// Whether it is the file that a memory map calls `id`. On overlayfs and btrfs a map gives another
    /// device than `stat` does, so our own map is asked.
    pub fn is_mapped_as(&self, id: FileId) -> bool {
        let in_own_map = || {
            // SAFETY: the mapping is never read or written.
            let map = unsafe { MmapOptions::new().len(1).map(&self.open_file().ok()?) }.ok()?;
            let (own, _) = mappings::read(Pid(std::process::id())).ok()?;
            Some(mappings::containing(&own, map.as_ptr() as u64)?.backing)
        };
        self.id() == id
            || (self.status.ino() == id.inode && in_own_map() == Some(Backing::File(id)))
    }

    pub fn open(&self) -> io::Result<Elf> {
        Elf::open(self.open_file()?)
    }

    fn open_file(&self) -> io::Result<File> {
        if is_kernel_interface(&self.handle) {
            return Err(not_regular());
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(open(crate::fd::path(&self.handle), flags, Mode::empty())?.into())
    }
}

fn not_regular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fifo_device_or_interface_of_the_kernel_is_opened() {
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RUSR).unwrap();
        for path in [&*fifo, "/dev/zero".as_ref(), "/proc/self/status".as_ref()] {
            let error = Pinned::at(path).and_then(|it| it.open()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidInput, "{path:?}");
        }
    }
}
