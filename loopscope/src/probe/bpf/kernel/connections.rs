//! What has passed on a process's TCP connections, read from the kernel's own structs. sock_diag
//! would go through every socket of the host for each network namespace.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use loopscope_common::wire::{SOCKET_WORDS, SOCKETS_AT_ONCE, Shared};
use rustix::time::{ClockId, clock_getres};

use super::LiveKernel;
use super::files::Files;
use crate::probe::bpf::maps::field;
use crate::process::sockets::{Connection, ESTABLISHED, Flow, MOST_FDS, SYN_SENT, Sender};

/// The fields that are copied, each with how far into it the word begins.
pub const FIELDS: [(&str, u32); SOCKET_WORDS] = [
    ("sock_common.skc_family", 0),
    ("sock_common.skc_state", 0),
    ("sock_common.skc_dport", 0),
    ("sock_common.skc_daddr", 0),
    ("sock_common.skc_v6_daddr", 0),
    ("sock_common.skc_v6_daddr", 8),
    ("sock.sk_type", 0),
    ("sock.sk_max_ack_backlog", 0),
    ("tcp_sock.bytes_sent", 0),
    ("tcp_sock.lsndtime", 0),
    ("tcp_sock.data_segs_out", 0),
    ("tcp_sock.bytes_received", 0),
    ("tcp_sock.inet_conn.icsk_ack.lrcvtime", 0),
    ("tcp_sock.inet_conn.icsk_ack.pingpong", 0),
    ("tcp_sock.snd_wl1", 0),
    ("tcp_sock.rcv_nxt", 0),
    ("tcp_sock.snd_una", 0),
    ("tcp_sock.snd_nxt", 0),
];

impl LiveKernel {
    pub(super) fn connections_in(
        &self,
        Files(array, len): Files,
    ) -> Option<impl Iterator<Item = Connection>> {
        self.layout.socket_words?;
        let jiffy = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).ok()?;
        let part_from = move |first: u32| {
            let take = || self.maps.shared.get(0, field!(Shared, sockets));
            let part =
                self.run("sockets", [array.wrapping_add(8 * u64::from(first)), 0], take).ok()?;
            let age_ns = |at| (jiffy * (part.jiffies.wrapping_sub(at) as u32)).as_nanos() as u64;
            let sockets =
                (first..).zip(part.socks).zip(&part.words).filter(|((_, at), _)| *at != 0);
            Some(Vec::from_iter(
                sockets.filter_map(|((fd, at), words)| connection(fd, at, words, age_ns)),
            ))
        };
        Some((0..len.min(MOST_FDS)).step_by(SOCKETS_AT_ONCE).map_while(part_from).flatten())
    }
}

fn connection(
    fd: u32,
    sock: u64,
    words: &[u64; SOCKET_WORDS],
    age_ns: impl Fn(u64) -> u64,
) -> Option<Connection> {
    let [family, state, port, v4, v6_first, v6_second, kind, backlog, ref traffic @ ..] = *words;
    let [sent, sent_at, segments, received, received_at, has_replied, sequences @ ..] = *traffic;
    let [last_segment, next_received, unacknowledged, next_sent] = sequences.map(|it| it as u32);
    let is_open = [ESTABLISHED, SYN_SENT].contains(&(state as u8));
    (is_open && i32::from(kind as u16) == libc::SOCK_STREAM).then_some(())?;
    let address: IpAddr = match (family as u16).into() {
        libc::AF_INET => (v4 as u32).to_ne_bytes().into(),
        libc::AF_INET6 => bytemuck::cast::<_, [u8; 16]>([v6_first, v6_second]).into(),
        _ => return None,
    };
    // A segment with data that acknowledges all that was sent came after that. One without data may
    // acknowledge a reply, but may also answer a keep-alive probe.
    let in_one_tick = match (last_segment != next_received, unacknowledged == next_sent) {
        (true, true) => Some(Sender::Peer),
        (_, false) => Some(Sender::Process),
        (false, true) => (has_replied as u8 != 0).then_some(Sender::Process),
    };
    Some(Connection {
        fd,
        // The address of a socket that was closed is soon that of the next.
        id: sock ^ port << 48,
        peer: SocketAddr::new(address.to_canonical(), u16::from_be(port as u16)),
        // It has this from the socket that listened.
        is_accepted: backlog as u32 != 0,
        is_connecting: state as u8 == SYN_SENT,
        sent: Flow { bytes: sent, age_ns: age_ns(sent_at) },
        received: Flow { bytes: received, age_ns: age_ns(received_at) },
        segments_sent: segments as u32,
        in_one_tick,
    })
}
