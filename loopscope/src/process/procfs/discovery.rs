//! Finds processes from procfs alone: those that have a loop, and those that listen on a port.

use std::collections::BTreeSet;
use std::{fs, io, iter};

use loopscope_common::cpu::number;

use super::ports::Ports;
use super::status::{Status, all_pids, numbered_entries};
use crate::record::Pid;

const SELECT_AND_POLL: [i64; 4] = [number::select, number::poll, number::pselect6, number::ppoll];
const SLEEPS: [&str; 4] = ["do_select", "do_poll", "do_sys_poll", "poll_schedule_timeout"];
const FIRST_FDS: usize = 4096;
const NEAREST_ANCESTORS: usize = 64;

pub struct Found {
    pub pid: Pid,
    /// The TCP ports that it listens on.
    pub ports: BTreeSet<u16>,
}

#[derive(Default)]
pub struct Survey {
    pub found: Vec<Found>,
    /// How many processes we were not allowed to look at.
    pub hidden: usize,
}

/// Processes that hold an epoll or io_uring fd, or have a thread asleep in `select` or `poll`.
pub fn with_loops() -> Survey {
    survey(|found, files| files.has_wait_fd || sleeps_in_select_or_poll(found.pid))
}

/// Every process that holds a socket listening on `port`, in any network namespace.
pub fn listening_on(port: u16) -> Survey {
    survey(|found, _| found.ports.contains(&port))
}

/// The same test for one process. A loop's own fd is among the first, however many there are.
pub fn has_loop(pid: Pid) -> bool {
    let fds = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut files = fds.take(FIRST_FDS).flat_map(|fd| fs::read_link(fd.path()));
    files.any(|file| is_wait_fd(&file.to_string_lossy())) || sleeps_in_select_or_poll(pid)
}

fn is_wait_fd(target: &str) -> bool {
    matches!(target, "anon_inode:[eventpoll]" | "anon_inode:[io_uring]")
}

/// The TCP ports that one process listens on.
pub fn ports_of(pid: Pid) -> BTreeSet<u16> {
    Ports::default().of(pid, &OpenFiles::read(pid).unwrap_or_default().sockets)
}

fn survey(wanted: impl Fn(&Found, &OpenFiles) -> bool) -> Survey {
    let mut survey = Survey::default();
    let mut ports = Ports::default();
    let own = own_pids();
    for pid in all_pids().filter(|pid| !own.contains(pid)) {
        match OpenFiles::read(pid) {
            Ok(files) => {
                let found = Found { pid, ports: ports.of(pid, &files.sockets) };
                if wanted(&found, &files) {
                    survey.found.push(found);
                }
            }
            Err(error) if is_denied(&error) => survey.hidden += usize::from(is_program(pid)),
            // It has ended.
            Err(_) => {}
        }
    }
    survey
}

/// This process, and any sudo that waits in `poll` for it to end.
fn own_pids() -> Vec<Pid> {
    let own = Pid(std::process::id());
    let read = |pid| Some((pid, Status::read(pid).ok()?));
    let line = iter::successors(read(own), |(_, status)| read(status.parent()?));
    let sudos = line.take(NEAREST_ANCESTORS).filter(|(_, it)| it.field("Name") == Some("sudo"));
    sudos.map(|(pid, _)| pid).chain([own]).collect()
}

#[derive(Default)]
struct OpenFiles {
    has_wait_fd: bool,
    sockets: Vec<u64>,
}

impl OpenFiles {
    fn read(pid: Pid) -> io::Result<Self> {
        let mut files = Self::default();
        for fd in numbered_entries(&format!("/proc/{pid}/fd"))? {
            match fs::read_link(format!("/proc/{pid}/fd/{fd}")) {
                Ok(target) => files.add(&target.to_string_lossy()),
                Err(error) if is_denied(&error) => return Err(error),
                // It was closed.
                Err(_) => {}
            }
        }
        Ok(files)
    }

    fn add(&mut self, target: &str) {
        self.has_wait_fd |= is_wait_fd(target);
        let inode = target.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']'));
        self.sockets.extend(inode.and_then(|inode| inode.parse::<u64>().ok()));
    }
}

fn sleeps_in_select_or_poll(pid: Pid) -> bool {
    let threads = numbered_entries(&format!("/proc/{pid}/task")).unwrap_or_default();
    threads.into_iter().any(|tid| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/task/{tid}/{file}")).ok();
        match read("syscall").and_then(|call| call.split(' ').next()?.parse().ok()) {
            Some(call) if call != number::restart_syscall => SELECT_AND_POLL.contains(&call),
            // A `poll` resumed after a stop has lost its number, and Yama may hide the number.
            _ => read("wchan").is_some_and(|at| SLEEPS.iter().any(|name| at.starts_with(name))),
        }
    })
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Kernel threads and zombies have no memory.
fn is_program(pid: Pid) -> bool {
    !fs::read(format!("/proc/{pid}/statm")).is_ok_and(|sizes| sizes.starts_with(b"0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_epoll_and_io_uring_are_wait_fds() {
        let read = |target| {
            let mut files = OpenFiles::default();
            files.add(target);
            (files.has_wait_fd, files.sockets)
        };
        assert_eq!(read("anon_inode:[eventpoll]"), (true, vec![]));
        assert_eq!(read("anon_inode:[io_uring]"), (true, vec![]));
        assert_eq!(read("socket:[42]"), (false, vec![42]));
        for other in ["anon_inode:[eventfd]", "pipe:[42]", "/tmp/anon_inode:[eventpoll]"] {
            assert_eq!(read(other), (false, vec![]));
        }
    }
}
