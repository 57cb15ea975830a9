//! Counts the entries in a process's BPF hash maps, by asking the kernel and not the process.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};

use crate::bench::process::counter;

const GET_NEXT_KEY: u32 = 4;
const GET_FD_BY_ID: u32 = 14;
const GET_INFO_BY_FD: u32 = 15;
const HASH_TYPES: [u64; 2] = [1, 9];
/// Where `struct bpf_map_info` has the name.
const NAME: std::ops::Range<usize> = 24..40;

/// Each map's name and count, in order of name.
pub fn entries(pid: u32) -> Result<Vec<(String, usize)>> {
    let mut counts = BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let file = format!("fdinfo/{}", entry?.file_name().display());
        let field = |name| counter(pid, &file, name);
        if field("map_type").is_ok_and(|kind| HASH_TYPES.contains(&kind)) {
            let (name, count) = count(field("map_id")?, field("key_size")? as usize)
                .context("cannot read one of the daemon's maps")?;
            counts.insert(name, count);
        }
    }
    Ok(counts.into_iter().collect())
}

fn count(id: u64, key_size: usize) -> io::Result<(String, usize)> {
    // SAFETY: the command takes no pointer, and gives a new fd that nothing else owns.
    let map = unsafe { OwnedFd::from_raw_fd(bpf(GET_FD_BY_ID, [id, 0, 0])?) };
    let fd = map.as_raw_fd() as u64;
    let mut info = [0u8; NAME.end];
    // SAFETY: the kernel is given the length of `info`.
    unsafe { bpf(GET_INFO_BY_FD, [fd | (info.len() as u64) << 32, info.as_mut_ptr() as u64, 0])? };
    let name = String::from_utf8_lossy(&info[NAME]).trim_end_matches('\0').to_owned();

    let (mut key, mut count) = (vec![0u8; key_size], 0);
    let key = key.as_mut_ptr() as u64;
    // SAFETY: `key` has the size of this map's keys. With no key to follow, the first is given.
    while unsafe { bpf(GET_NEXT_KEY, [fd, if count == 0 { 0 } else { key }, key]) }.is_ok() {
        count += 1;
    }
    Ok((name, count))
}

/// # Safety
/// Any pointer among the words of `attr` must be good for what the command does with it.
unsafe fn bpf(command: u32, mut attr: [u64; 3]) -> io::Result<i32> {
    // SAFETY: the kernel is given the size of `attr`, and the caller vouches for the rest.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(&attr)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
