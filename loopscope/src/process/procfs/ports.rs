//! The TCP ports that a process listens on, in whichever network namespace it lives.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use crate::record::Pid;

const LISTEN: &str = "0A";

/// The port of each listening socket's inode, read once for each network namespace.
#[derive(Default)]
pub struct Ports(HashMap<PathBuf, HashMap<u64, u16>>);

impl Ports {
    /// The ports on which `sockets`, inodes that `pid` has open, are listening.
    pub fn of(&mut self, pid: Pid, sockets: &[u64]) -> BTreeSet<u16> {
        if sockets.is_empty() {
            return BTreeSet::new();
        }
        let Some(listeners) = self.listeners_beside(pid) else { return BTreeSet::new() };
        sockets.iter().filter_map(|inode| listeners.get(inode).copied()).collect()
    }

    fn listeners_beside(&mut self, pid: Pid) -> Option<&HashMap<u64, u16>> {
        let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).ok()?;
        if !self.0.contains_key(&namespace) {
            let open = |table| File::open(format!("/proc/{pid}/net/{table}")).map(BufReader::new);
            // If the process has just ended, the next one in its namespace fills the cache.
            let mut all: HashMap<_, _> = listeners(open("tcp").ok()?).collect();
            all.extend(open("tcp6").into_iter().flat_map(listeners));
            self.0.insert(namespace.clone(), all);
        }
        self.0.get(&namespace)
    }
}

/// The kernel lists listeners first, so the connections of a busy server are never read.
pub fn listeners(table: impl BufRead) -> impl Iterator<Item = (u64, u16)> {
    table.lines().skip(1).map_while(|row| listener(&row.ok()?))
}

fn listener(row: &str) -> Option<(u64, u16)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    Some((inode.parse().ok()?, u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listener_has_a_port_and_a_connection_has_none() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let sockets = [rustix::fs::fstat(&client), rustix::fs::fstat(&server)];
        let sockets = sockets.map(|stat| stat.unwrap().st_ino);
        let ports = Ports::default().of(Pid(std::process::id()), &sockets);
        assert_eq!(ports, BTreeSet::from([address.port()]));
    }

    #[test]
    fn an_ipv6_row_is_read_and_a_cut_one_is_not() {
        let any = "0".repeat(32);
        let row =
            format!("0: {any}:1F90 {any}:0000 0A 00000000:00000000 00:00000000 0 33 0 4711 1");
        assert_eq!(listener(&row), Some((4711, 8080)));
        assert_eq!(listener(&row[..85]), None);
    }
}
