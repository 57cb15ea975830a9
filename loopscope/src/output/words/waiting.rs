//! Requests in flight and unanswered, and the threads and peers that they wait for, in words.

use super::explain::{self, text};
use super::{count, duration, request};
use crate::record::{RequestGroup, SilentPeer, StackGroup, StuckSign, Waiting};

/// A line names so many routes.
const MOST_NAMED: usize = 3;
const MOST_LINES: usize = 10;
const STACK_LINES: usize = 6;

fn route(group: &RequestGroup) -> String {
    match (&group.route, &group.path) {
        (Some(route), Some(path)) => format!("{} {}", text(&route.method), text(path)),
        (Some(route), None) => request::route(route),
        (None, _) => "(others)".into(),
    }
}

/// `150 requests (GET /db 100, GET /up 50) have had no reply for 12 s`
pub fn unanswered(waiting: &Waiting) -> String {
    let named =
        waiting.routes.iter().take(MOST_NAMED).map(|it| format!("{} {}", route(it), it.count));
    let counted: u64 = waiting.routes.iter().take(MOST_NAMED).map(|it| u64::from(it.count)).sum();
    let more = (1..waiting.requests.into()).contains(&counted).then(|| "…".into());
    let routes = Some(Vec::from_iter(named.chain(more)).join(", ")).filter(|it| !it.is_empty());
    let verb = match (waiting.ongoing, waiting.requests) {
        (false, _) => "had",
        (true, 1) => "has had",
        (true, _) => "have had",
    };
    let (requests, age) = (count(waiting.requests.into(), "request"), duration(waiting.oldest_ns));
    let routes = routes.map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{requests}{routes} {verb} no reply for {age}")
}

fn peer(silent: &SilentPeer) -> String {
    let all =
        format!("{} to {}", count(silent.connections.into(), "connection"), text(&silent.peer));
    match silent.connecting {
        0 => format!("{all} sent data and got none back"),
        connecting if connecting == silent.connections => {
            format!("{all} cannot be opened, as it does not answer")
        }
        connecting => format!("{all} got no answer, {connecting} of them while connecting"),
    }
}

/// The same with the best evidence that they are stuck.
pub fn headline(waiting: &Waiting) -> String {
    let threads = waiting.threads.iter().find_map(|it| Some((it.count, it.culprit.as_ref()?)));
    let threads = threads.filter(|&(count, _)| count > 1);
    let threads =
        threads.map(|(count, frame)| format!("{count} threads are at {}", explain::culprit(frame)));
    let sign = waiting.evidence.first().map(|sign| match sign {
        StuckSign::SilentUpstream => waiting.peers.first().map(peer).unwrap_or_default(),
        StuckSign::FullPool => "its thread pool is full".into(),
        StuckSign::RepliesStopped => "all replies have stopped".into(),
        _ => "their number keeps growing".into(),
    });
    let sign = sign.unwrap_or("they may be long polls".into());
    Vec::from_iter([unanswered(waiting), sign].into_iter().chain(threads)).join("; ")
}

/// The peer or the line that they wait for, if one is known.
pub fn place(waiting: &Waiting) -> Option<String> {
    let line = waiting.threads.iter().filter(|it| it.count > 1).find_map(|it| it.culprit.as_ref());
    waiting.peers.first().map(peer).or_else(|| line.map(explain::in_full))
}

/// For requests that are stuck.
pub fn advice(waiting: &Waiting) -> &'static str {
    match waiting.evidence.first() {
        Some(StuckSign::SilentUpstream) => {
            "Look at the peer that does not answer, and give calls to it a timeout."
        }
        Some(StuckSign::FullPool) => "End what the pool's threads wait for, or raise its size.",
        _ => {
            "What they wait for was not seen; loopscope inspect lists what is open. Look for an empty pool of connections, or a reply that is never sent."
        }
    }
}

/// The lines under that.
pub fn explanation(waiting: &Waiting) -> Vec<String> {
    let peers = waiting.peers.iter().take(MOST_LINES);
    let peers = peers.map(|it| format!("{} for {}", peer(it), duration(it.silent_ns)));
    let threads = waiting.threads.iter().filter(|it| it.culprit.is_some() && it.count > 1);
    let threads = stack_groups(&Vec::from_iter(threads.cloned()), "thread");
    request_groups(&waiting.routes).into_iter().chain(peers).chain(threads).collect()
}

/// `GET /db: 100, the oldest for 12 s`
pub fn request_groups(groups: &[RequestGroup]) -> Vec<String> {
    let line = |group: &RequestGroup| {
        let which = if group.count > 1 { "the oldest " } else { "" };
        let age = group.oldest_ns.map(|ns| format!(", {which}for {}", duration(ns)));
        let answering = if group.answering { " (under way)" } else { "" };
        format!("{}{answering}: {}{}", route(group), group.count, age.unwrap_or_default())
    };
    let left: u64 = groups.iter().skip(MOST_LINES).map(|it| u64::from(it.count)).sum();
    let more = (left > 0).then(|| format!("and {}", count(left, "more request")));
    groups.iter().take(MOST_LINES).map(line).chain(more).collect()
}

/// For each group a line, and its stack under that.
pub fn stack_groups(groups: &[StackGroup], noun: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for group in groups.iter().take(MOST_LINES) {
        let place = group.culprit.as_ref().or(group.stack.first()).map(explain::culprit);
        lines.push(format!("{} at {}", count(group.count.into(), noun), place.unwrap_or_default()));
        if group.stack.len() > 1 && group.culprit.is_some() {
            lines.extend(
                explain::stack(&group.stack, STACK_LINES).iter().map(|it| format!("  {it}")),
            );
        }
    }
    let left: u64 = groups.iter().skip(MOST_LINES).map(|it| u64::from(it.count)).sum();
    lines.extend((left > 0).then(|| format!("and {}", count(left, &format!("more {noun}")))));
    lines
}

/// Keeps, of one process's Records, that which says the most of the whole trace.
pub fn keep_worst(worst: &mut Waiting, next: &Waiting) {
    let weight = |it: &Waiting| (it.is_stuck(), u128::from(it.requests) * u128::from(it.oldest_ns));
    if weight(next) >= weight(worst) {
        worst.clone_from(next);
    }
    worst.ongoing &= next.ongoing;
}
