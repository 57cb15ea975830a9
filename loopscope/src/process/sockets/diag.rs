//! Asks sock_diag for the TCP sockets of a process's network namespace.

use std::fs::{self, File};
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Result, anyhow, bail};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::nlas::{Nla, TcpInfo};
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Socket, Type};

use super::{Connection, ESTABLISHED, Flow, Listed, SYN_SENT, Sender};
use crate::record::Pid;

/// The kernel sends no more at a time.
const BUFFER_BYTES: usize = 32 << 10;
/// No peer puts off an acknowledgement for longer.
const LONGEST_DELAY_MS: u32 = 500;

pub(super) fn tcp(pid: Pid, is_wanted: impl Fn(&Listed) -> bool) -> Result<Vec<Listed>> {
    let (mut socket, mut found) = (socket_beside(pid)?, Vec::new());
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::INFO, !StateFlags::TIME_WAIT);
        let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        dump(&mut socket, request, |it| found.extend(Some(listed(it)).filter(&is_wanted)))?;
    }
    Ok(found)
}

/// Entering another namespace takes `CAP_SYS_ADMIN`, and is left to a thread that then ends.
fn socket_beside(pid: Pid) -> Result<Socket> {
    let theirs = format!("/proc/{pid}/ns/net");
    let open = move || {
        if fs::read_link(&theirs)? != fs::read_link("/proc/thread-self/ns/net")? {
            let namespace = File::open(theirs)?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        }
        Ok(Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(libc::NETLINK_SOCK_DIAG.into()))?)
    };
    thread::Builder::new().spawn(open)?.join().map_err(|_| anyhow!("cannot open sock_diag"))?
}

fn dump(socket: &mut Socket, of: InetRequest, mut take: impl FnMut(&InetResponse)) -> Result<()> {
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(of));
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let mut buffer = vec![0; BUFFER_BYTES];
    request.serialize(&mut buffer[..request.buffer_len()]);
    socket.send(&buffer[..request.buffer_len()])?;
    loop {
        let len = socket.read(&mut buffer)?;
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let message = NetlinkMessage::<SockDiagMessage>::deserialize(rest)?;
            rest = rest.get(message.header.length.next_multiple_of(4) as usize..).unwrap_or(&[]);
            match message.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(it)) => take(&it),
                NetlinkPayload::Done(done) if done.code == 0 => return Ok(()),
                _ => bail!("this kernel has no sock_diag for TCP"),
            }
        }
    }
}

fn listed(InetResponse { header, nlas }: &InetResponse) -> Listed {
    let (id, state) = (&header.socket_id, header.state);
    let peer = SocketAddr::new(id.destination_address.to_canonical(), id.destination_port);
    let connection = |info: &TcpInfo| {
        let flow = |bytes, ms| Flow { bytes, age_ns: u64::from(ms) * 1_000_000 };
        let acknowledged_after_ms = info.last_data_sent.saturating_sub(info.last_ack_recv);
        let is_reply = info.unacked > 0 || (1..LONGEST_DELAY_MS).contains(&acknowledged_after_ms);
        Connection {
            fd: 0,
            id: header.inode.into(),
            peer,
            is_accepted: false,
            is_connecting: state == SYN_SENT,
            sent: flow(info.bytes_sent, info.last_data_sent),
            received: flow(info.bytes_received, info.last_data_recv),
            segments_sent: info.data_segs_out,
            in_one_tick: is_reply.then_some(Sender::Process),
        }
    };
    let connection = nlas.iter().find_map(|it| match it {
        Nla::TcpInfo(info) if [ESTABLISHED, SYN_SENT].contains(&state) => Some(connection(info)),
        _ => None,
    });
    let local = SocketAddr::new(id.source_address, id.source_port);
    Listed { inode: header.inode.into(), state, local, peer, connection }
}
