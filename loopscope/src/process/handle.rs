//! A hold on one running process. It keeps a pidfd, because pids are reused.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use procfs::process::{Process, StatFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{PidfdFlags, pidfd_open};

use super::procfs::status::{Status, all_pids, numbered_entries};
use crate::failure::Failure;
use crate::record::{Pid, Tid};

#[derive(Clone, Debug)]
pub struct Handle {
    pid: Pid,
    pidfd: Arc<OwnedFd>,
}

impl Handle {
    /// Takes hold of a process, or says why it is not one that can be traced.
    pub fn open(pid: Pid) -> Result<Self, Failure> {
        let handle = Self { pid, pidfd: open_pidfd(pid)?.into() };
        if pid.0 == std::process::id() {
            return Err(choose_another(format!("process {pid} is loopscope itself")));
        }
        if is_kernel_thread(pid) {
            return Err(choose_another(format!("{pid} is a kernel thread, with no event loop")));
        }
        // The state in procfs is the main thread's, which may have left the others running.
        if !handle.is_alive() {
            return Err(choose_another(format!("process {pid} is a zombie: it has exited")));
        }
        if is_32_bit(pid) {
            return Err(Failure::Trace(format!(
                "process {pid} is a 32-bit program, which loopscope cannot trace; \
                 run a 64-bit build of it"
            )));
        }
        Ok(handle)
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// False once every thread has exited, reaped or not.
    pub fn is_alive(&self) -> bool {
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, Some(&Timespec::default()))) != Ok(1)
    }

    pub fn threads(&self) -> Vec<Tid> {
        let tids = numbered_entries(&format!("/proc/{}/task", self.pid)).unwrap_or_default();
        self.if_alive(tids.into_iter().map(Tid).collect())
    }

    /// The direct children of every thread.
    pub fn children(&self) -> Vec<Pid> {
        self.if_alive(self.listed_children().unwrap_or_else(|| self.scanned_children()))
    }

    pub fn has_thread(&self, tid: Tid) -> bool {
        std::path::Path::new(&format!("/proc/{}/task/{tid}", self.pid)).exists() && self.is_alive()
    }

    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        let comm = fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).ok()?;
        let name = comm.strip_suffix(b"\n").unwrap_or(&comm);
        self.if_alive(Some(String::from_utf8_lossy(name).into_owned()))
    }

    /// What was read by pid is this process's only if the process outlived the read.
    fn if_alive<T: Default>(&self, read: T) -> T {
        if self.is_alive() { read } else { T::default() }
    }

    /// `None` on a kernel without `CONFIG_PROC_CHILDREN`, or if a thread ends meanwhile.
    fn listed_children(&self) -> Option<Vec<Pid>> {
        let mut children = Vec::new();
        for tid in self.threads() {
            let list = fs::read_to_string(format!("/proc/{}/task/{tid}/children", self.pid));
            children.extend(list.ok()?.split_whitespace().flat_map(str::parse).map(Pid));
        }
        children.sort_unstable();
        Some(children)
    }

    fn scanned_children(&self) -> Vec<Pid> {
        let parent = |pid| Status::read(pid).ok()?.parent();
        all_pids().filter(|&pid| parent(pid) == Some(self.pid)).collect()
    }
}

/// The pidfd, which becomes readable when the process exits.
impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

fn open_pidfd(pid: Pid) -> Result<OwnedFd, Failure> {
    let missing = || choose_another(format!("there is no process with pid {pid}"));
    let raw = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
    pidfd_open(raw.ok_or_else(missing)?, PidfdFlags::empty()).map_err(|error| {
        // The error for a thread id differs between kernel versions, so procfs decides.
        let process = Status::read(pid).ok().and_then(|status| status.number("Tgid"));
        match (process, error) {
            (Some(process), _) if process != pid.0 => Failure::Usage(format!(
                "{pid} is a thread of process {process}; give the pid {process} instead"
            )),
            (_, Errno::SRCH | Errno::INVAL | Errno::NOENT) => missing(),
            (_, Errno::MFILE) => Failure::Trace(format!(
                "too many files are open to hold process {pid}; raise the limit with `ulimit -n`"
            )),
            _ => Failure::Trace(format!(
                "cannot open a pidfd for process {pid}: {error}; \
                 check that the kernel and any seccomp profile allow pidfd_open"
            )),
        }
    })
}

fn choose_another(cause: String) -> Failure {
    Failure::Usage(format!("{cause}; `loopscope list` shows the processes that can be traced"))
}

fn is_kernel_thread(pid: Pid) -> bool {
    let stat = Process::new(pid.0.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0)
}

/// A 32-bit program's auxiliary vector has a type and a value where a 64-bit one has a small type
/// alone. Its executable would tell too, but may lie on a hung mount. False if it cannot be read:
/// the check of privileges has the better message.
pub fn is_32_bit(pid: Pid) -> bool {
    let mut first = [0; 8];
    let read = File::open(format!("/proc/{pid}/auxv")).and_then(|mut it| it.read_exact(&mut first));
    read.is_ok() && u64::from_ne_bytes(first) > u32::MAX.into()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    fn refusal(pid: u32) -> String {
        match Handle::open(Pid(pid)) {
            Err(Failure::Usage(message)) => message,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn pids_that_name_no_other_process_are_refused() {
        for pid in [0, 1 << 23, u32::MAX] {
            assert!(refusal(pid).contains("no process"));
        }
        assert!(refusal(std::process::id()).contains("itself"));
    }

    #[test]
    fn a_thread_id_is_refused_with_its_process() {
        let thread = std::thread::spawn(|| refusal(rustix::thread::gettid().as_raw_pid() as u32));
        let expected = format!("thread of process {}", std::process::id());
        assert!(thread.join().unwrap().contains(&expected));
    }

    #[test]
    fn a_child_is_found_both_ways_and_is_dead_before_it_is_reaped() {
        let mut child = Command::new("sleep").arg("10").spawn().unwrap();
        let handle = Handle::open(Pid(child.id())).unwrap();
        assert!(handle.is_alive());
        assert_eq!(handle.threads(), [Tid(child.id())]);

        let pid = Pid(std::process::id());
        let own = Handle { pid, pidfd: open_pidfd(pid).unwrap().into() };
        assert!(own.children().contains(&handle.pid()));
        assert!(own.scanned_children().contains(&handle.pid()));

        child.kill().unwrap();
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::PidFd(handle.as_fd()), unreaped).unwrap();
        assert!(!handle.is_alive());
        assert_eq!(handle.threads(), []);
        assert!(refusal(child.id()).contains("zombie"));
        child.wait().unwrap();
    }
}
