//! Synchronous I/O on a loop's thread. The probes count calls by a hash of their stack, and send
//! the stack only with the first.

use bytemuck::{Pod, Zeroable};

use crate::wire::Sample;

/// Stacks that agree in this many of their innermost script frames are one group. A module loader has
/// few such groups, but another stack for each module.
pub const GROUP_FRAMES: usize = 6;
/// How many frames tell the stacks of a group apart.
pub const HASHED_FRAMES: usize = 32;
/// Calls from any further stack are counted with the last of these.
pub const MOST_STACKS_IN_GROUP: u64 = 12;

/// How a system call can be synchronous I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    None,
    /// By the path at this address.
    Path(u64),
    /// If this fd is a file or a directory.
    Fd(u32),
    Child,
    /// If it is not the loop's own epoll fd, and the stack shows that Node waits for a child.
    Wait(u32),
}

/// The stacks of one group that have been sent.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StackGroup {
    pub count: u64,
    pub last: u64,
}

/// The first call from a stack.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FirstCall {
    /// The keys of its count, and of its `StackGroup`.
    pub key: u64,
    pub group: u64,
    /// How many stacks of its group came before it.
    pub rank: u64,
    pub is_startup: u32,
    pub has_script: u32,
    /// Ends at the first zero.
    pub path: [u8; 1024],
    pub sample: Sample,
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

/// Whether a path that begins with these eight bytes lies in `/proc`, `/sys` or `/dev`. Runtimes
/// and libc go there unasked, under any script, and no disk is behind them.
#[inline(always)]
pub fn is_kernels_path(start: u64) -> bool {
    let has = |prefix: &[u8; 8], len: u32| {
        start & (u64::MAX >> (64 - 8 * len)) == u64::from_le_bytes(*prefix)
    };
    has(b"/proc/\0\0", 6) || has(b"/sys/\0\0\0", 5) || has(b"/dev/\0\0\0", 5)
}

/// Whether an inode with this mode, in a file system with this magic number, is stored data.
#[inline(always)]
pub fn is_stored(mode: u16, magic: u32) -> bool {
    const TYPE: u16 = 0o170_000;
    const FILE: u16 = 0o100_000;
    const DIRECTORY: u16 = 0o040_000;
    const PROC: u32 = 0x9fa0;
    const SYSFS: u32 = 0x6265_6572;
    const CGROUP: u32 = 0x0027_e0eb;
    const CGROUP2: u32 = 0x6367_7270;
    // Some kernels give an eventfd the mode of a file.
    const ANON_INODE: u32 = 0x0904_1934;
    matches!(mode & TYPE, FILE | DIRECTORY)
        && !matches!(magic, PROC | SYSFS | CGROUP | CGROUP2 | ANON_INODE)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_paths_inside_the_kernels_directories_are_its_own() {
        let is_kernels = |start: &[u8; 8]| super::is_kernels_path(u64::from_le_bytes(*start));
        assert_eq!([b"/proc/se", b"/sys/fs/", b"/dev/nul"].map(is_kernels), [true; 3]);
        assert_eq!([b"/process", b"/system/", b"dev/null"].map(is_kernels), [false; 3]);
    }
}
