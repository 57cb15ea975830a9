//! The open file behind an [`Elf`](super::Elf). What is not in the page cache is read on an errand,
//! as its mount may hang.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, OnceLock};

use rustix::io::{ReadWriteFlags, preadv2};

use crate::process::errand::{self, Subject};

#[derive(Debug)]
pub(super) struct Source {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    device: Subject,
}

impl Source {
    pub fn new(file: File, device: u64) -> Self {
        Self { file: Some(Arc::new(file)), device: Subject::Device(device) }
    }

    pub fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        let (file, mut bytes) = (self.file.as_ref()?, vec![0; len]);
        // The largest offset would stand for the file's own position.
        i64::try_from(offset).ok()?;
        if !errand::is_inside() {
            let into = &mut [IoSliceMut::new(&mut bytes)];
            if preadv2(file, into, offset, ReadWriteFlags::NOWAIT) == Ok(len) {
                return Some(bytes);
            }
        }
        let file = file.clone();
        errand::run(self.device, move || file.read_exact_at(&mut bytes, offset).map(|()| bytes))?
            .ok()
    }

    /// What `cell` holds, or else what `build` gives if none of its reads was given up on. No lock
    /// is held meanwhile: a thread that hangs in here must not hold up another.
    pub fn kept<'a, T>(&self, cell: &'a OnceLock<T>, build: impl FnOnce() -> T) -> Option<&'a T> {
        if cell.get().is_none() {
            if errand::is_given_up(self.device) {
                errand::run(self.device, || ())?;
            }
            let (value, is_whole) = errand::is_whole(build);
            let _ = cell.set(is_whole.then_some(value)?);
        }
        cell.get()
    }

    /// Empty, which opens nothing, if there is no file.
    pub fn path(&self) -> std::path::PathBuf {
        self.file.as_ref().map(crate::fd::path).unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        let status =
            self.file.clone().and_then(|it| errand::run(self.device, move || it.metadata()));
        status.is_some_and(|status| status.is_ok_and(|status| status.nlink() == 0))
    }
}

/// FUSE asks its server at each close.
impl Drop for Source {
    fn drop(&mut self) {
        let file = self.file.take();
        // Without a thread the file is closed here, with the closure.
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(file));
    }
}
