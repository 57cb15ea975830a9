//! What an fd of the current thread is, from the kernel's own structs.

use loopscope_common::sync_io::is_stored;

use crate::kernel::{current_task, read};
use crate::maps::config;

/// The address of its `struct file`, or 0. All that is read through 0 is 0.
#[inline(always)]
fn file(fd: u32) -> u64 {
    let files: u64 = read(current_task(), config!(offsets.task_files));
    let table: u64 = read(files, config!(offsets.files_table));
    if fd >= read(table, config!(offsets.table_len)) {
        return 0;
    }
    read(read(table, config!(offsets.table_files)), fd.wrapping_mul(8))
}

/// A file or a directory that has a disk behind it.
#[inline(always)]
pub fn is_file(fd: u32) -> bool {
    let inode: u64 = read(file(fd), config!(offsets.file_inode));
    let system: u64 = read(inode, config!(offsets.inode_system));
    is_stored(read(inode, config!(offsets.inode_mode)), read(system, config!(offsets.system_magic)))
}

/// A network socket that has a peer.
#[inline(always)]
pub fn is_connection(fd: u32) -> bool {
    const TYPE: u16 = 0o170_000;
    const SOCKET: u16 = 0o140_000;
    let file = file(fd);
    let mode: u16 = read(read(file, config!(offsets.file_inode)), config!(offsets.inode_mode));
    if mode & TYPE != SOCKET {
        return false;
    }
    let sock: u64 = read(read(file, config!(offsets.file_private)), config!(offsets.socket_sock));
    read::<u16>(sock, config!(offsets.sock_peer_port)) != 0
}
