//! What a loop waits for, in words.

use std::collections::BTreeMap;

use super::explain::{self, path, text};
use super::{count, duration};
use crate::analysis::idle::handles::{self, fold};
use crate::record::{Handle, HandleKind};

const MOST_LINES: usize = 16;
const SECOND: u64 = 1_000_000_000;

fn noun(handle: &Handle) -> &'static str {
    let detail = handle.detail.as_ref();
    let is_socket = detail.is_some_and(|it| it.fd_type.as_deref() == Some("unix"));
    match handle.kind {
        _ if detail.is_some_and(|it| it.state.as_deref() == Some("listen")) => "listener",
        HandleKind::Tcp if handle.accepted => "client connection",
        HandleKind::Tcp => "connection",
        HandleKind::Udp => "UDP socket",
        HandleKind::Pipe if is_socket => "Unix socket",
        HandleKind::Pipe => "pipe",
        HandleKind::Tty => "terminal",
        HandleKind::Timer => "timer",
        HandleKind::Immediate => "immediate",
        HandleKind::Process => "child",
        HandleKind::Signal => "signal handler",
        HandleKind::FsEvent | HandleKind::FsPoll => "file watcher",
        HandleKind::Poll => "polled fd",
        HandleKind::Async => "wake-up handle",
        HandleKind::Work => "thread pool job",
        HandleKind::Request => "unfinished request",
        _ => "loop hook",
    }
}

fn counted(number: u32, noun: &str) -> String {
    if noun == "child" && number > 1 {
        format!("{number} children")
    } else {
        count(number.into(), noun)
    }
}

/// As a program would give it: `60 s`, not `1m 00s`.
fn period(ns: u64) -> String {
    if ns.is_multiple_of(SECOND) && ns < 3600 * SECOND {
        format!("{} s", ns / SECOND)
    } else {
        duration(ns)
    }
}

/// `1 timer every 60 s: sweepSessions (/app/store.js:6:38)`
pub fn one(handle: &Handle) -> String {
    let mut words = counted(handles::count(handle), noun(handle));
    let every = if handle.repeats { "every" } else { "of" };
    words.extend(handle.period_ns.map(|ns| format!(" {every} {}", period(ns))));
    words.extend(handle.work.map(|kind| format!(" ({kind})")));
    if let Some(detail) = &handle.detail {
        let to = if handle.accepted { "from" } else { "to" };
        let local = detail.local.as_ref().filter(|_| handle.accepted || detail.peer.is_none());
        words.extend(local.map(|it| format!(" on {}", text(it))));
        words.extend(detail.peer.as_ref().map(|it| format!(" {to} {}", text(it))));
        words.extend(detail.path.as_ref().map(|it| format!(" on {}", path(it))));
        words.extend(detail.child.as_ref().map(|it| format!(" ({})", text(it))));
        let state =
            detail.state.as_ref().filter(|it| !matches!(it.as_str(), "listen" | "established"));
        words.extend(state.map(|it| format!(", {}", text(it))));
        words.extend(detail.fd.map(|fd| format!(" (fd {fd})")));
    }
    match handle.kind {
        HandleKind::Async if handle.keeps_alive == Some(true) => {
            words += " of a worker thread, a port or an addon"
        }
        HandleKind::Request => words += " to connect, write or do work",
        _ => {}
    }
    words.extend(handle.callback.as_ref().map(|it| format!(": {}", explain::in_full(it))));
    words
}

/// A line for each that are alike.
pub fn lines<'a>(all: impl IntoIterator<Item = &'a Handle>) -> Vec<String> {
    let mut folded = fold(all.into_iter().cloned().collect(), 1, MOST_LINES);
    let rest = folded.split_off(MOST_LINES.min(folded.len()));
    folded.iter().map(one).chain(by_kind(&rest).map(|it| format!("and {it}"))).collect()
}

/// `1 listener, 55 connections and 1 timer`
pub fn by_kind<'a>(all: impl IntoIterator<Item = &'a Handle>) -> Option<String> {
    let mut counts = BTreeMap::<_, u32>::new();
    for handle in all {
        let sum = counts.entry((handle.kind, noun(handle))).or_default();
        *sum = sum.saturating_add(handles::count(handle));
    }
    let mut words: Vec<_> = counts.into_iter().map(|((_, noun), sum)| counted(sum, noun)).collect();
    let last = words.pop()?;
    Some(if words.is_empty() { last } else { format!("{} and {last}", words.join(", ")) })
}

/// Every program has some: its standard streams, and what its runtime sets up for itself.
pub fn is_commonplace(handle: &Handle) -> bool {
    use HandleKind::{Async, Check, Idle, Pipe, Prepare, Signal, Timer, Tty};
    let is_standard = handle.detail.as_ref().is_some_and(|it| it.fd.is_some_and(|fd| fd <= 2));
    handle.keeps_alive != Some(true)
        && handle.callback.is_none()
        && (matches!(handle.kind, Async | Check | Idle | Prepare | Signal)
            || (handle.kind == Timer && handle.period_ns.is_none() && handle.count.is_none())
            || (matches!(handle.kind, Pipe | Tty) && is_standard))
}
