//! Names an open file by its descriptor.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// A path to this very file for as long as `fd` is open, even if it is deleted or replaced.
pub fn path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}
