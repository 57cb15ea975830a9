//! The sockets of a process's network namespace as procfs lists them, which is without any times.

use procfs::net::{UdpNetEntry, UnixNetEntry};
use procfs::process::Process;

use super::{Listed, detail};
use crate::record::{Detail, Pid};

fn table<T>(pid: Pid, read: fn(&Process) -> procfs::ProcResult<Vec<T>>) -> impl Iterator<Item = T> {
    Process::new(pid.0.cast_signed()).and_then(|it| read(&it)).unwrap_or_default().into_iter()
}

pub(super) fn tcp(pid: Pid) -> impl Iterator<Item = Listed> {
    table(pid, Process::tcp).chain(table(pid, Process::tcp6)).map(|it| Listed {
        inode: it.inode,
        state: it.state.to_u8(),
        local: it.local_address,
        peer: it.remote_address,
        connection: None,
    })
}

/// Those of UDP and of the Unix domain, with their inodes.
pub(super) fn others(pid: Pid) -> impl Iterator<Item = (u64, Detail)> {
    let udp = |it: UdpNetEntry| (it.inode, detail("udp", it.local_address, it.remote_address));
    let unix = |it: UnixNetEntry| {
        let path = it.path.map(|path| path.to_string_lossy().into_owned());
        (it.inode, Detail { fd_type: Some("unix".into()), path, ..Detail::default() })
    };
    let datagrams = table(pid, Process::udp).chain(table(pid, Process::udp6));
    datagrams.map(udp).chain(table(pid, Process::unix).map(unix))
}
