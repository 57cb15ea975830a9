//! The open file behind an [`Elf`](super::Elf).

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, StatxFlags, statx};

/// It is `None` only while it is dropped.
#[derive(Debug)]
pub(super) struct Source(Option<File>);

impl Source {
    pub fn new(file: File) -> Self {
        Self(Some(file))
    }

    pub fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.0.as_ref()?.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// Empty, which opens nothing, if there is no file.
    pub fn path(&self) -> std::path::PathBuf {
        self.0.as_ref().map(crate::fd::path).unwrap_or_default()
    }

    /// The server of its mount is not asked, so this does not wait.
    pub fn is_deleted(&self) -> bool {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = |file| statx(file, "", flags, StatxFlags::NLINK).ok();
        self.0.as_ref().and_then(status).is_some_and(|status| status.stx_nlink == 0)
    }
}

/// FUSE asks its server at each close.
impl Drop for Source {
    fn drop(&mut self) {
        crate::fd::close_in_background(self.0.take());
    }
}
