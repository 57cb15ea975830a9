//! Tells requests that are stuck from long polls, by one look at a process's connections after another.
//!
//! A request is overdue once it has had no reply for 5 s. Where the runtime does not say what is in
//! flight, that is any accepted connection whose client was the last to send.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::request_groups;
use crate::process::sockets::{Connection, Sender};
use crate::record::{SilentPeer, StuckSign, Waiting};
use crate::stack::survey::{InFlight, Served};

const SECOND: u64 = 1_000_000_000;
pub const OVERDUE_NS: u64 = 5 * SECOND;
/// Servers end their long polls sooner than this.
const LONGEST_POLL_NS: u64 = 120 * SECOND;
/// Two ticks of the slowest clock that a kernel has.
const SLACK_NS: u64 = 20_000_000;
/// A connection is answered often if it was sent so many segments, and one a second.
const MANY_SEGMENTS: u64 = 10;
/// So many rises make a growing backlog, and so many requests that leave are no chance.
const SEVERAL: u32 = 3;
/// A collection may hide a request or its route from one reading.
const MOST_READINGS: u8 = 3;
const MOST_PEERS: usize = 16;
static UNREAD: [InFlight; 1] = [InFlight { request: None, is_answering: false }];

#[derive(Default)]
pub struct Watch {
    /// By their ids: all connections, and those that may be overdue or that the process has opened.
    traffic: FxHashMap<u64, Traffic>,
    seen: FxHashMap<u64, Seen>,
    now: u64,
    /// Since any client was last sent something, and whether any has sent something of late.
    quiet_ns: u64,
    has_new_requests: bool,
    /// Of the runtime's last answer.
    timers: usize,
    /// The longest wait that has ended in a reply of late, and until when that counts.
    answered: (u64, u64),
    episode: Episode,
}

/// There may be very many, so this is small.
#[derive(Clone, Copy)]
struct Traffic {
    sent_bytes: u64,
    received_bytes: u32,
    segments_sent: u32,
    is_often_answered: bool,
    is_open: bool,
}

struct Seen {
    connection: Connection,
    /// What the runtime has said of it, since it last carried data.
    in_flight: Option<Option<Vec<InFlight>>>,
    readings: u8,
    was_overdue: bool,
    /// For one that the process has opened: since when it has been owed a reply.
    owed_since: Option<u64>,
    /// And how long its last reply took, if it has asked for no more than one since, as with `BLPOP`.
    polled_ns: u64,
}

/// What has been seen since requests first were overdue.
#[derive(Default)]
struct Episode {
    overdue: u32,
    /// Those whose connections have closed.
    left: u32,
    has_answer: bool,
    /// How often the count has risen in a row, and when it did first and last.
    rises: (u32, u64, u64),
    evidence: BTreeSet<StuckSign>,
}

impl Seen {
    /// TLS and `100 Continue` send a little soon after a request, so only the runtime can rule it out.
    fn may_be_overdue(&self) -> bool {
        let Connection { is_accepted, sent, received, .. } = self.connection;
        is_accepted
            && received.bytes > 0
            && received.age_ns >= OVERDUE_NS
            && (sent.bytes == 0 || sent.age_ns + SECOND > received.age_ns)
    }

    fn is_in_question(&self) -> bool {
        let has_route =
            |it: &InFlight| it.request.as_ref().is_some_and(|it| it.route.pattern.is_some());
        // That a client who sent last is owed nothing takes two readings.
        let is_sure = self.readings > 1
            || self.connection.last_sender() != Some(Sender::Peer)
            || self.overdue(false).next().is_some();
        let is_known =
            is_sure && matches!(&self.in_flight, Some(Some(all)) if all.iter().all(has_route));
        self.may_be_overdue() && !is_known && self.readings < MOST_READINGS
    }

    /// With `counts_unread`, the sockets decide for those that the runtime has yet to be asked about.
    fn overdue(&self, counts_unread: bool) -> impl Iterator<Item = &InFlight> {
        let is_clients_turn = self.connection.last_sender() != Some(Sender::Peer);
        let requests: &[_] = match &self.in_flight {
            _ if !self.may_be_overdue() => &[],
            Some(Some(requests)) => requests,
            None if !counts_unread => &[],
            _ if is_clients_turn => &[],
            _ => &UNREAD,
        };
        requests.iter().filter(|it| !it.is_answering)
    }
}

impl Watch {
    /// The process was started then.
    pub fn since(started: u64) -> Self {
        Self { now: started, ..Self::default() }
    }

    pub fn observe(&mut self, now: u64, connections: impl IntoIterator<Item = Connection>) {
        let (mut earlier, elapsed_ns) =
            (std::mem::take(&mut self.seen), now.saturating_sub(self.now));
        (self.now, self.quiet_ns, self.has_new_requests) = (now, u64::MAX, false);
        for connection in connections {
            self.note(connection, earlier.remove(&connection.id), elapsed_ns);
        }
        self.traffic.retain(|_, it| std::mem::take(&mut it.is_open));
        self.episode.left += earlier.values().filter(|it| it.was_overdue).count() as u32;
    }

    fn note(&mut self, connection: Connection, before: Option<Seen>, elapsed_ns: u64) {
        let Connection { id, is_accepted, is_connecting, sent, received, segments_sent, .. } =
            connection;
        let then = self.traffic.get(&id).copied().filter(|it| it.sent_bytes <= sent.bytes);
        let (before, received_bytes) = (before.filter(|_| then.is_some()), received.bytes as u32);
        let has_sent = then.is_none_or(|it| it.sent_bytes != sent.bytes);
        let has_received = then.is_none_or(|it| it.received_bytes != received_bytes);
        let answered = before.as_ref().filter(|it| it.was_overdue && has_sent);
        answered.inspect(|it| self.note_answer(it.connection.received.age_ns + elapsed_ns));

        let segments = segments_sent.wrapping_sub(then.map_or(0, |it| it.segments_sent));
        let active_ns = elapsed_ns.saturating_sub(sent.age_ns);
        let is_often_answered = answered.is_none()
            && (u64::from(segments) >= MANY_SEGMENTS.max(active_ns / SECOND)
                || then.is_some_and(|it| it.is_often_answered));
        let (sent_bytes, is_open) = (sent.bytes, true);
        self.traffic.insert(
            id,
            Traffic { sent_bytes, received_bytes, segments_sent, is_often_answered, is_open },
        );
        if is_accepted && sent.bytes > 0 {
            self.quiet_ns = self.quiet_ns.min(sent.age_ns);
        }
        self.has_new_requests |= is_accepted && received.bytes > 0 && received.age_ns < OVERDUE_NS;

        let is_owed = is_connecting || connection.last_sender() == Some(Sender::Process);
        let asked_at = self.now.saturating_sub(if is_connecting { 0 } else { sent.age_ns });
        let owed_since = before.as_ref().and_then(|it| it.owed_since).filter(|_| !has_received);
        let polled_ns = match &before {
            Some(it) if !has_received => it.polled_ns,
            Some(Seen { owed_since: Some(since), .. }) if segments <= 1 => {
                self.now.saturating_sub(received.age_ns).saturating_sub(*since)
            }
            _ => 0,
        };
        let unchanged = before.filter(|_| !has_sent && !has_received);
        let (in_flight, readings) = unchanged.map_or((None, 0), |it| (it.in_flight, it.readings));
        let seen = Seen {
            connection,
            in_flight,
            readings,
            was_overdue: false,
            owed_since: (is_owed && !is_accepted).then(|| owed_since.unwrap_or(asked_at)),
            polled_ns,
        };
        self.seen.extend((!is_accepted || seen.may_be_overdue()).then_some((id, seen)));
    }

    /// The end of an outage says nothing of long polls.
    fn note_answer(&mut self, waited_ns: u64) {
        if self.episode.evidence.is_empty() {
            let longest_ns = waited_ns.max(self.answered_after_ns());
            self.answered = (longest_ns, self.now + LONGEST_POLL_NS.max(3 * longest_ns));
        }
        (self.episode.has_answer, self.episode.rises.0) = (true, 0);
        self.episode.evidence.retain(|it| matches!(it, StuckSign::SilentUpstream));
    }

    fn answered_after_ns(&self) -> u64 {
        if self.now < self.answered.1 { self.answered.0 } else { 0 }
    }

    /// The fds that the runtime should be asked about, the likeliest to have a request first.
    pub fn questions(&self) -> Vec<u32> {
        let mut open = Vec::from_iter(self.seen.values().filter(|it| it.is_in_question()));
        open.sort_by_key(|Seen { connection: it, readings, .. }| {
            (*readings, it.last_sender() != Some(Sender::Peer), Reverse(it.received.age_ns))
        });
        open.into_iter().map(|it| it.connection.fd).collect()
    }

    /// `None` if the runtime knows no HTTP server.
    pub fn learn(&mut self, served: Option<&Served>) {
        for seen in self.seen.values_mut().filter(|it| it.is_in_question()) {
            let answer = served.map_or(Some(&None), |it| it.connections.get(&seen.connection.fd));
            seen.readings += u8::from(answer.is_some());
            seen.in_flight = answer.cloned().or(seen.in_flight.take());
        }
        self.timers = served.filter(|it| it.has_unanswered()).map_or(self.timers, |it| it.timers);
    }

    /// Whether a look could find something new though the process has not run.
    pub fn has_open_requests(&self) -> bool {
        let is_open = |it: &Seen| it.was_overdue || it.is_in_question();
        self.has_new_requests || self.seen.values().any(is_open)
    }

    /// The loop has no time, which explains any wait.
    pub fn forget_episode(&mut self) {
        self.episode = Episode::default();
    }

    /// Without its process and its threads. `None` if nothing is overdue, or all of it looks intended.
    pub fn finding(&mut self, has_full_pool: bool) -> Option<Waiting> {
        let counts_unread = self.seen.values().any(|it| it.overdue(false).next().is_some());
        for seen in self.seen.values_mut() {
            let is_overdue = seen.overdue(counts_unread).next().is_some();
            seen.was_overdue = is_overdue;
        }
        let overdue = || self.seen.values().filter(|it| it.was_overdue);
        let Some(oldest_ns) = overdue().map(|it| it.connection.received.age_ns).max() else {
            self.forget_episode();
            return None;
        };
        let mut routes = request_groups(overdue().flat_map(|seen| {
            seen.overdue(counts_unread).map(|it| (it, Some(seen.connection.received.age_ns)))
        }));
        let requests = routes.iter().map(|it| it.count).sum();
        let is_http = overdue().any(|it| matches!(it.in_flight, Some(Some(_))));
        let have_replies_stopped = self.have_replies_stopped(is_http, oldest_ns);
        let looks_intended = oldest_ns <= 2 * self.answered_after_ns()
            || self.timers >= Served::MOST_TIMERS.min(requests as usize);
        let peers = self.silent_peers();

        let episode = &mut self.episode;
        let is_growing = episode.note_count(requests, self.now);
        let are_given_up = episode.left >= SEVERAL && !episode.has_answer;
        let is_to_blame = |(peer, asked_ns_ago): &(SilentPeer, u64)| {
            let is_timely = *asked_ns_ago <= oldest_ns + SLACK_NS;
            if looks_intended {
                is_timely && peer.connections >= requests
            } else {
                is_timely || are_given_up
            }
        };
        let signs = [
            (StuckSign::SilentUpstream, peers.iter().any(is_to_blame)),
            (StuckSign::FullPool, has_full_pool),
            (StuckSign::RepliesStopped, have_replies_stopped && !looks_intended),
            (StuckSign::GrowingBacklog, is_growing && !looks_intended),
        ];
        episode.evidence.retain(|it| match it {
            StuckSign::SilentUpstream => !peers.is_empty(),
            StuckSign::GrowingBacklog => true,
            _ => false,
        });
        episode.evidence.extend(signs.into_iter().filter(|it| it.1).map(|it| it.0));
        (!episode.evidence.is_empty() || (is_http && !looks_intended)).then_some(())?;
        routes.retain(|it| it.route.is_some());
        Some(Waiting {
            ongoing: true,
            requests,
            oldest_ns,
            evidence: episode.evidence.iter().copied().collect(),
            routes,
            peers: peers.into_iter().take(MOST_PEERS).map(|it| it.0).collect(),
            ..Waiting::default()
        })
    }

    /// No client has been sent anything of late, and most of those that wait used to be answered often.
    fn have_replies_stopped(&self, is_http: bool, oldest_ns: u64) -> bool {
        let quiet_ns = self.quiet_ns.min(oldest_ns);
        let overdue = self
            .seen
            .iter()
            .filter(|(_, it)| it.was_overdue)
            .filter_map(|(id, _)| self.traffic.get(id));
        let balance: i64 = overdue.map(|it| if it.is_often_answered { 1 } else { -1 }).sum();
        (quiet_ns >= OVERDUE_NS && balance >= 0) || (is_http && quiet_ns >= LONGEST_POLL_NS)
    }

    /// Each with the time since it was last sent something, the one with the most connections first.
    fn silent_peers(&self) -> Vec<(SilentPeer, u64)> {
        let opened = || self.seen.values().filter(|it| !it.connection.is_accepted);
        let mut peers = BTreeMap::<SocketAddr, (SilentPeer, u64)>::new();
        for Seen { connection, owed_since, polled_ns, .. } in opened() {
            let silent_ns = owed_since.map_or(0, |since| self.now.saturating_sub(since));
            if silent_ns + SLACK_NS >= OVERDUE_NS.max(2 * polled_ns) {
                let new = || {
                    (SilentPeer { peer: connection.peer.to_string(), ..<_>::default() }, u64::MAX)
                };
                let (peer, asked_ns_ago) = peers.entry(connection.peer).or_insert_with(new);
                peer.connections += 1;
                peer.connecting += u32::from(connection.is_connecting);
                peer.silent_ns = peer.silent_ns.max(silent_ns);
                *asked_ns_ago = silent_ns.min(connection.sent.age_ns).min(*asked_ns_ago);
            }
        }
        for Connection { peer, received, .. } in opened().map(|it| it.connection) {
            if received.bytes > 0 && received.age_ns + SLACK_NS < OVERDUE_NS {
                peers.remove(&peer);
            }
        }
        let mut peers: Vec<_> = peers.into_values().collect();
        peers.sort_by_key(|(it, _)| Reverse(it.connections));
        peers
    }
}

impl Episode {
    /// Returns whether it has kept rising for as long as a request takes to be overdue.
    fn note_count(&mut self, overdue: u32, now: u64) -> bool {
        let (rises, first, last) = &mut self.rises;
        if overdue < self.overdue || now > *last + 2 * OVERDUE_NS {
            *rises = 0;
        }
        // The first may have been there long before it was looked at.
        if (1..overdue).contains(&std::mem::replace(&mut self.overdue, overdue)) {
            (*rises, *first, *last) = (*rises + 1, if *rises == 0 { now } else { *first }, now);
        }
        *rises >= SEVERAL && *last >= *first + OVERDUE_NS
    }
}
