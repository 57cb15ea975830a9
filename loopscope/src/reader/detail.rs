//! What a system call is about: its fd and what that is, or its path.

use loopscope_common::call::Family;
use loopscope_common::cpu::{Registers, call_name, family};

use crate::process::kernel::Kernel;
use crate::process::{MOST_PATH, Memory};
use crate::record::{Detail, Tid};

/// The call that the registers are in, by name alone.
pub fn name_of_call(registers: &Registers) -> Option<Detail> {
    let name = call_name(registers.call())
        .map_or_else(|| format!("syscall_{}", registers.call()), Into::into);
    (registers.call() >= 0).then(|| Detail { syscall: Some(name), ..Detail::default() })
}

/// The call that a thread sleeps in.
pub fn of_call(
    memory: &dyn Memory,
    registers: &Registers,
    of_fd: impl FnOnce(u32) -> Detail,
) -> Option<Detail> {
    let at_path = |address| Detail { path: memory.path(address), ..Detail::default() };
    let about = match family(registers.call()) {
        Family::Receive | Family::Send | Family::OnFd => of_fd(registers.first_argument() as u32),
        Family::OnPath => at_path(registers.first_argument()),
        Family::OnPathAt => at_path(registers.second_argument()),
        _ => Detail::default(),
    };
    Some(Detail { syscall: name_of_call(registers)?.syscall, ..about })
}

/// This reads neither memory nor files, so the tracer may call it too.
pub fn of_fd(kernel: &dyn Kernel, tid: Tid, fd: u32) -> Detail {
    of_file(tid, fd, || kernel.socket(tid, fd))
}

/// The same, with what is known of it if it is a socket.
pub fn of_file(tid: Tid, fd: u32, socket: impl FnOnce() -> Option<Detail>) -> Detail {
    let of_type = |name: &str| Detail { fd_type: Some(name.into()), ..Detail::default() };
    let link = format!("/proc/{tid}/fd/{fd}");
    let target = std::fs::read_link(&link).unwrap_or_default();
    let target = target.to_string_lossy();
    let about = if target.starts_with("socket:") {
        socket().unwrap_or_else(|| of_type("socket"))
    } else if target.starts_with("pipe:") {
        of_type("pipe")
    } else if let Some(kind) = target.strip_prefix("anon_inode:") {
        of_type(kind.trim_matches(['[', ']']))
    } else if target.starts_with('/') {
        Detail {
            path: Some(target.chars().take(MOST_PATH).collect()),
            ..of_type(type_of_file(&link, &target))
        }
    } else {
        Detail::default()
    };
    Detail { fd: fd.try_into().ok(), ..about }
}

fn type_of_file(link: &str, path: &str) -> &'static str {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
    // The file may be on the very mount that hangs the target, so the server is not asked.
    let found = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    match found.map(|found| FileType::from_raw_mode(found.stx_mode.into())) {
        Ok(FileType::Fifo) => "pipe",
        Ok(FileType::CharacterDevice)
            if path.starts_with("/dev/pts/") || path.starts_with("/dev/tty") =>
        {
            "tty"
        }
        Ok(FileType::CharacterDevice | FileType::BlockDevice) => "device",
        _ => "file",
    }
}
