//! A process's sockets, and what has passed on its TCP connections.

mod diag;
mod tables;

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use super::procfs::status::numbered_entries;
use crate::record::{Detail, Pid};

/// Higher fds are not looked at.
pub const MOST_FDS: u32 = 1 << 17;

pub const ESTABLISHED: u8 = 1;
pub const SYN_SENT: u8 = 2;
pub const LISTEN: u8 = 10;
const TCP_STATES: [&str; 11] = [
    "established",
    "syn_sent",
    "syn_recv",
    "fin_wait1",
    "fin_wait2",
    "time_wait",
    "close",
    "close_wait",
    "last_ack",
    "listen",
    "closing",
];

pub fn state_name(state: u8) -> Option<String> {
    TCP_STATES.get(usize::from(state).wrapping_sub(1)).map(|&name| name.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Process,
    Peer,
}

/// The data of one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub bytes: u64,
    /// Since the last of them, to within a tick of the kernel's clock.
    pub age_ns: u64,
}

/// One that is established, or that the process is opening.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub fd: u32,
    /// Tells it from others that have had its fd.
    pub id: u64,
    pub peer: SocketAddr,
    pub is_accepted: bool,
    pub is_connecting: bool,
    pub sent: Flow,
    pub received: Flow,
    pub segments_sent: u32,
    /// Who sent last if both did in one tick, as far as the acknowledgements tell.
    pub in_one_tick: Option<Sender>,
}

impl Connection {
    pub fn last_sender(&self) -> Option<Sender> {
        match (self.sent.bytes, self.received.bytes, self.sent.age_ns.cmp(&self.received.age_ns)) {
            (0, 0, _) => None,
            (_, 0, _) | (1.., _, Ordering::Less) => Some(Sender::Process),
            (0, ..) | (.., Ordering::Greater) => Some(Sender::Peer),
            (.., Ordering::Equal) => self.in_one_tick,
        }
    }
}

/// As they can be read without probes.
#[derive(Default)]
pub struct Sockets {
    /// By fd, with whether each is a connection that was accepted.
    pub all: BTreeMap<u32, (Detail, bool)>,
    /// `None` where sock_diag cannot be asked.
    pub connections: Option<Vec<Connection>>,
}

/// A TCP socket of any process in a network namespace.
struct Listed {
    inode: u64,
    state: u8,
    local: SocketAddr,
    peer: SocketAddr,
    /// Without its fd and its direction.
    connection: Option<Connection>,
}

fn detail(fd_type: &str, local: SocketAddr, peer: SocketAddr) -> Detail {
    let [local, peer] = [local, peer].map(|it| {
        (it.port() != 0).then(|| SocketAddr::new(it.ip().to_canonical(), it.port()).to_string())
    });
    Detail { fd_type: Some(fd_type.into()), local, peer, ..Detail::default() }
}

impl Sockets {
    pub fn of(pid: Pid) -> Self {
        let mut fds = fds_by_inode(pid);
        if fds.is_empty() {
            return Self { connections: Some(Vec::new()), ..Self::default() };
        }
        // A cluster's worker has connections whose listener is another process's.
        let is_wanted = |it: &Listed| it.state == LISTEN || fds.contains_key(&it.inode);
        let timed = diag::tcp(pid, is_wanted).ok();
        let mut found = Self { connections: timed.as_ref().map(|_| Vec::new()), ..Self::default() };
        let listed = timed.unwrap_or_else(|| tables::tcp(pid).filter(is_wanted).collect());
        let ports: Vec<_> =
            listed.iter().filter(|it| it.state == LISTEN).map(|it| it.local.port()).collect();
        for Listed { inode, state, local, peer, connection } in listed {
            let Some(fd) = fds.remove(&inode) else { continue };
            let is_accepted = state != LISTEN && ports.contains(&local.port());
            let about = Detail { state: state_name(state), ..detail("tcp", local, peer) };
            found.all.insert(fd, (about, is_accepted));
            if let Some((all, connection)) = found.connections.as_mut().zip(connection) {
                all.push(Connection { fd, is_accepted, ..connection });
            }
        }
        for (inode, about) in (!fds.is_empty()).then(|| tables::others(pid)).into_iter().flatten() {
            found.all.extend(fds.remove(&inode).map(|fd| (fd, (about, false))));
        }
        found.all.iter_mut().for_each(|(&fd, (about, _))| about.fd = fd.try_into().ok());
        found
    }
}

fn fds_by_inode(pid: Pid) -> HashMap<u64, u32> {
    let inode_of = |fd| {
        let link = std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?;
        Some((link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?, fd))
    };
    let fds = numbered_entries(&format!("/proc/{pid}/fd")).unwrap_or_default();
    fds.into_iter().rev().filter(|&fd| fd < MOST_FDS).filter_map(inode_of).collect()
}
