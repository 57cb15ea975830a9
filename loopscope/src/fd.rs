//! Names an open file by its descriptor.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// A path to this very file for as long as `fd` is open, even if it is deleted or replaced.
pub fn path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Drops what may take long to close on a thread of its own.
pub fn close_in_background(files: impl Send + 'static) {
    // Without a thread they are closed here, with the closure.
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(files));
}
