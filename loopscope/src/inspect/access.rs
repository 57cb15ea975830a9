//! Why a process cannot be read, and how to change that.

use std::{fs, io};

use rustix::process::{getegid, geteuid};
use rustix::thread::CapabilitySet;

use crate::failure::Failure;
use crate::probe::host::held_capabilities;
use crate::process::procfs::status::Status;
use crate::record::Pid;

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

pub fn refusal(pid: Pid, error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            Failure::Trace(format!("process {pid} may not be read: {}", why_denied(pid)))
        }
        _ if error.kind() == io::ErrorKind::NotFound
            || error.raw_os_error() == Some(libc::ESRCH) =>
        {
            ended(pid)
        }
        _ => Failure::Trace(format!("process {pid} cannot be read: {error}")),
    }
}

pub(super) fn ended(pid: Pid) -> Failure {
    Failure::Usage(format!("process {pid} has ended; `loopscope list` shows those that run"))
}

pub(super) fn unresponsive(pid: Pid) -> Failure {
    Failure::Trace(format!(
        "the memory of process {pid} does not answer, as on a hung mount; see `cat /proc/{pid}/stack`"
    ))
}

fn why_denied(pid: Pid) -> String {
    let is_own = Status::read(pid).is_ok_and(|status| {
        let all_are = |field, own| status.numbers(field).iter().all(|&id| id == own);
        all_are("Uid", geteuid().as_raw()) && all_are("Gid", getegid().as_raw())
    });
    let may_trace = held_capabilities().contains(CapabilitySet::SYS_PTRACE);
    let scope = fs::read_to_string(YAMA).ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0);
    match (scope, may_trace, is_own) {
        (3_u8.., ..) => "Yama forbids that to everyone (kernel.yama.ptrace_scope is 3), until the \
                         host is started with a lower value"
            .into(),
        (_, false, false) => "it is another user's; use sudo, or run loopscope as that user".into(),
        (1.., false, true) => format!(
            "Yama forbids that (kernel.yama.ptrace_scope is {scope}); use sudo, give the container \
             SYS_PTRACE, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        (0, false, true) => "it has changed its user or has capabilities, or AppArmor or SELinux \
                             forbids it; use sudo, or give the container SYS_PTRACE"
            .into(),
        (_, true, false) => {
            "it is another user's; grant CAP_DAC_READ_SEARCH too, or use sudo".into()
        }
        (_, true, true) => "check that AppArmor or SELinux lets loopscope use ptrace".into(),
    }
}
