//! What a target's sockets and epoll fds are, read from the kernel's own structs. procfs would list
//! every socket of the namespace to find one, and a copy of the fd would change its cgroup.

use std::net::{IpAddr, SocketAddr};

use super::LiveKernel;
use crate::process::sockets::{ESTABLISHED, LISTEN, state_name};
use crate::record::{Detail, Tid};

/// A thread's open files: the address of their array, and its length.
pub(super) struct Files(pub u64, pub u32);

impl LiveKernel {
    pub(super) fn files_of(&self, tid: Tid) -> Option<Files> {
        let offsets = &self.layout.probes;
        let files = self.peek(self.task_address(tid)?, offsets.task_files)?;
        let table = self.peek(files, offsets.files_table)?;
        Some(Files(self.peek(table, offsets.table_files)?, self.peek(table, offsets.table_len)?))
    }

    pub(super) fn file_in(&self, &Files(array, len): &Files, fd: u32) -> Option<u64> {
        (fd < len).then(|| self.peek(array, fd.checked_mul(8)?))?.filter(|&file| file != 0)
    }

    /// The address of what the kernel keeps for an open file of its kind. Copies of an fd share it.
    pub(super) fn object_of(&self, tid: Tid, fd: u32) -> Option<u64> {
        self.peek(self.file_in(&self.files_of(tid)?, fd)?, self.layout.probes.file_private)
    }

    /// `None` for a file that is no socket, as only a socket points back to its file.
    pub(super) fn sock_of(&self, file: u64) -> Option<u64> {
        let socket = self.peek(file, self.layout.probes.file_private)?;
        self.peek::<u64>(socket, self.layout.probes.socket_file).filter(|&it| it == file)?;
        self.peek(socket, self.layout.probes.socket_sock)
    }

    /// The queue of a connection that its peer has closed holds that news, which is no request.
    pub(super) fn has_input(&self, sock: u64) -> bool {
        self.peek::<u32>(sock, self.layout.sock_received) > Some(0)
            && self.peek(sock, self.layout.sock_state) == Some(ESTABLISHED)
    }

    /// The connections that wait to be accepted, if it listens.
    pub(super) fn backlog(&self, sock: u64) -> Option<u32> {
        let layout = &self.layout;
        self.peek::<u8>(sock, layout.sock_state).filter(|&state| state == LISTEN)?;
        let is_unix = i32::from(self.peek::<u16>(sock, layout.sock_family)?) == libc::AF_UNIX;
        self.peek(sock, if is_unix { layout.sock_received } else { layout.sock_backlog })
    }

    /// Whether a thread sleeps on the epoll instance at this address, or another wait includes it.
    pub(super) fn is_awaited(&self, epoll: u64) -> Option<bool> {
        // An empty list points at itself.
        let has_entry =
            |at: u32| Some(self.peek::<u64>(epoll, at)? != epoll.checked_add(at.into())?);
        let [sleepers, pollers] = self.layout.epoll_waiters.map(has_entry);
        Some(sleepers? || pollers?)
    }

    pub(super) fn describe_socket(&self, socket: u64) -> Option<Detail> {
        let layout = &self.layout;
        let sock = self.peek::<u64>(socket, layout.probes.socket_sock)?;
        let is_stream =
            i32::from(self.peek::<u16>(socket, layout.socket_type)?) == libc::SOCK_STREAM;
        let of_type = |name: &str| Detail { fd_type: Some(name.into()), ..Detail::default() };
        let [local, peer]: [Option<IpAddr>; 2] =
            match self.peek::<u16>(sock, layout.sock_family)?.into() {
                libc::AF_INET => {
                    layout.sock_v4.map(|at| self.peek::<[u8; 4]>(sock, at).map(Into::into))
                }
                libc::AF_INET6 => {
                    layout.sock_v6.map(|at| self.peek::<[u8; 16]>(sock, at).map(Into::into))
                }
                libc::AF_UNIX => return Some(of_type("unix")),
                _ => return None,
            };
        let [local_port, peer_port] = layout.sock_ports.map(|at| self.peek::<u16>(sock, at));
        let address = |ip: Option<IpAddr>, port: Option<u16>| {
            Some(SocketAddr::new(ip?.to_canonical(), port.filter(|&port| port != 0)?).to_string())
        };
        let state = state_name(self.peek(sock, layout.sock_state)?);
        Some(Detail {
            local: address(local, local_port),
            peer: address(peer, peer_port.map(u16::from_be)),
            state: state.filter(|_| is_stream),
            ..of_type(if is_stream { "tcp" } else { "udp" })
        })
    }
}
