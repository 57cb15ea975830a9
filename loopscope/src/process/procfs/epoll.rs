//! Finds the epoll fds that a process keeps for loops of its own, and the fds that they watch.

use std::fs::{self, File};
use std::io::{BufRead, ErrorKind, Read};

use procfs::process::{Process, StatFlags};

use super::status::Status;
use crate::record::{Pid, Tid};

/// A loop's fd is made before those of its connections, so it is among the first.
const FDS_SEARCHED: u32 = 256;
/// Enough of an fd's description for its first 800 watches.
const WATCHES_READ: u64 = 64 << 10;
const LINK: &str = "anon_inode:[eventpoll]";

/// The epoll fds that watch anything, but for those that a fork merely left here.
pub fn own_epoll_fds(pid: Pid) -> impl Iterator<Item = u32> {
    let is_inherited =
        move |fd| Some(is_a_fork(pid)? && is_epoll(Status::read(pid).ok()?.parent()?, fd));
    (0..FDS_SEARCHED).filter(move |&fd| {
        is_epoll(pid, fd) && !watched(pid, fd, 256).is_empty() && is_inherited(fd) == Some(false)
    })
}

/// Whether an epoll fd is known to be gone. A process that has ended, or that we may not read, has
/// no fds to show at all.
pub fn is_closed(tid: Tid, fd: u32) -> bool {
    match fs::read_link(format!("/proc/{tid}/fd/{fd}")) {
        Ok(link) => link.as_os_str() != LINK,
        Err(error) => {
            error.kind() == ErrorKind::NotFound && fs::read_link(format!("/proc/{tid}/exe")).is_ok()
        }
    }
}

fn is_epoll(pid: Pid, fd: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|link| link.as_os_str() == LINK)
}

/// Some of the fds that an epoll fd watches, and all of them unless they are many.
pub fn watched_by(pid: Pid, fd: u32) -> Vec<u32> {
    watched(pid, fd, WATCHES_READ)
}

fn watched(pid: Pid, fd: u32, most_bytes: u64) -> Vec<u32> {
    let mut start = String::new();
    // What cannot be read watches nothing that is known.
    let _ = File::open(format!("/proc/{pid}/fdinfo/{fd}"))
        .and_then(|info| info.take(most_bytes).read_to_string(&mut start));
    let fd_of =
        |line: &str| line.strip_prefix("tfd:")?.trim_start().split_once(' ')?.0.parse().ok();
    start.lines().filter_map(fd_of).collect()
}

fn is_a_fork(pid: Pid) -> Option<bool> {
    let stat = Process::new(pid.0.cast_signed()).ok()?.stat().ok()?;
    Some(stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
}

/// epoll reports the data that an fd was registered with, which is often a pointer.
pub fn registered_with(fdinfo: impl BufRead, data: u64) -> Option<u32> {
    let mut fds = fdinfo.lines().map_while(Result::ok).filter_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let ["tfd:", fd, "events:", _, "data:", found, ..] = words[..] else { return None };
        fd.parse().ok().filter(|_| u64::from_str_radix(found, 16) == Ok(data))
    });
    fds.next().filter(|_| fds.next().is_none())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::event::epoll;

    #[test]
    fn a_fork_is_told_whatever_its_name() {
        // A new thread has the flag of a fork, and `/proc/TID/stat` is its own.
        let named = std::thread::spawn(|| {
            rustix::thread::set_name(c"a) 1 (\xff) 2").unwrap();
            super::is_a_fork(super::Pid(rustix::thread::gettid().as_raw_pid().cast_unsigned()))
        });
        assert_eq!(named.join().unwrap(), Some(true));
        assert_eq!(super::is_a_fork(super::Pid(std::process::id())), Some(false));
    }

    #[test]
    fn an_fd_is_found_by_its_data_unless_others_share_that() {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let pipes = [0xdead_beef_0000, 7, 7].map(|data| {
            let pipe = rustix::pipe::pipe().unwrap();
            epoll::add(&epoll, &pipe.0, epoll::EventData::new_u64(data), epoll::EventFlags::IN)
                .unwrap();
            pipe
        });
        let info = std::fs::read(format!("/proc/self/fdinfo/{}", epoll.as_raw_fd())).unwrap();
        let first = pipes[0].0.as_raw_fd() as u32;
        assert_eq!(super::registered_with(&info[..], 0xdead_beef_0000), Some(first));
        assert_eq!(super::registered_with(&info[..], 7), None);
    }
}
