//! Finds the epoll fd that a process keeps for a loop of its own, and the fds that it watches.

use std::fs::{self, File};
use std::io::{BufRead, Read};

use super::Pid;
use super::status::Status;

/// A loop's fd is made before those of its connections, so it is among the first.
const FDS_SEARCHED: u32 = 256;
/// `PF_FORKNOEXEC`, in the ninth field of `stat`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The lowest epoll fd that watches anything, unless a fork merely left it here.
pub fn own_epoll_fd(pid: Pid) -> Option<u32> {
    let fd = (0..FDS_SEARCHED).find(|&fd| is_epoll(pid, fd) && watches_any(pid, fd))?;
    let parent = Status::read(pid).ok()?.parent()?;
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
    fn an_fd_is_found_by_its_data_unless_others_share_that() {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let pipes = [0xdead_beef_0000, 7, 7].map(|data| {
            let pipe = rustix::pipe::pipe().unwrap();
            epoll::add(&epoll, &pipe.0, epoll::EventData::new_u64(data), epoll::EventFlags::IN)
                .unwrap();
            pipe
        });
        let info = std::fs::read(format!("/proc/self/fdinfo/{}", epoll.as_raw_fd())).unwrap();
        assert_eq!(
            super::registered_with(&info[..], 0xdead_beef_0000),
            Some(pipes[0].0.as_raw_fd() as u32)
        );
        assert_eq!(super::registered_with(&info[..], 7), None);
    }
}
