//! Finds the epoll fd that a process keeps for a loop of its own.

use std::fs::{self, File};
use std::io::Read;

use super::Pid;
use super::status::Status;

/// A loop's fd is made before those of its connections, so it is among the first.
const FDS_SEARCHED: u32 = 256;
/// `PF_FORKNOEXEC`, in the ninth field of `stat`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The lowest epoll fd that watches anything, unless a fork merely left it here.
pub fn own_epoll_fd(pid: Pid) -> Option<u32> {
    let fd = (0..FDS_SEARCHED).find(|&fd| is_epoll(pid, fd) && watches_any(pid, fd))?;
    let parent = Pid(Status::read(pid).ok()?.number("PPid")?);
    (!(is_a_fork(pid)? && is_epoll(parent, fd))).then_some(fd)
}

fn is_epoll(pid: Pid, fd: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/fd/{fd}"))
        .is_ok_and(|link| link.as_os_str() == "anon_inode:[eventpoll]")
}

fn watches_any(pid: Pid, fd: u32) -> bool {
    let mut start = String::new();
    File::open(format!("/proc/{pid}/fdinfo/{fd}"))
        .and_then(|info| info.take(256).read_to_string(&mut start))
        .is_ok_and(|_| start.contains("\ntfd:"))
}

fn is_a_fork(pid: Pid) -> Option<bool> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let flags: u64 = after_name.split_whitespace().nth(6)?.parse().ok()?;
    Some(flags & FORKED_WITHOUT_EXEC != 0)
}
