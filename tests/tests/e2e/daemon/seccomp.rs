//! Fails one system call of a command, as a sandbox does.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// With an `argument`, which is an index and a value, only the calls that have it fail.
pub fn fail(command: &mut Command, call: libc::c_long, argument: Option<(usize, i32)>, errno: i32) {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let (test, (index, value)) = argument.map_or((BPF_JGE, (0, 0)), |it| (BPF_JEQ, it));
    let mut steps = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args) + index * size_of::<u64>()),
        step(BPF_JMP | test, value as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the filter and its steps outlive the call, which only reads them.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}
