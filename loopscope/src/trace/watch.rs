//! The agent's side of one account: whether it is a loop worth showing, and its Records.

use std::collections::BTreeMap;

use loopscope_common::account::{Account, Head, Phase, State, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Standing;
use loopscope_common::thread::{Io, Rules, Thread};

use super::journal::Journal;
use super::stalls::OpenStretch;
use super::target::Target;
use crate::analysis::culprits::Culprits;
use crate::analysis::ledger::{Ledger, Reading};
use crate::probe::Probes;
use crate::probe::slots::{Field, field};
use crate::process::{Pid, Tid};
use crate::record::{self, Body, Interval, Level, LoopRef, LoopState, Model, Runtime, Summary};

/// Many programs call `poll` once and are no loop. One that stays in it this long is shown.
const LONG_WAIT_NS: u64 = 100_000_000;
const CULPRITS_LISTED: usize = 20;

pub struct Watch {
    pub slot: u32,
    pub pid: Pid,
    /// The thread that the loop is named after.
    pub tid: Tid,
    /// Its last `loop` Record; `None` while it is not shown.
    pub shown: Option<record::Loop>,
    pub ledger: Ledger,
    pub culprits: Culprits,
    /// The calls of all the threads that have served it.
    pub io: Io,
    /// The stretches that are being followed, by when they began.
    pub open: BTreeMap<u64, OpenStretch>,
    /// No thread serves it any more.
    pub is_orphan: bool,
    pub has_waited: bool,
    /// Whether it is one of Node's own loops, once that has been looked into.
    is_nodes: Option<bool>,
    seen: Option<(LoopState, WaitKind, Standing, u32)>,
    reported_until: u64,
}

impl Watch {
    pub fn new(head: &Head, tid: Tid) -> Self {
        Self {
            slot: head.slot,
            pid: Pid(head.pid),
            tid,
            shown: None,
            ledger: Ledger::default(),
            culprits: Culprits::default(),
            io: Io::default(),
            open: BTreeMap::new(),
            is_orphan: false,
            has_waited: false,
            is_nodes: None,
            seen: None,
            reported_until: 0,
        }
    }

    pub fn of(&self) -> Option<LoopRef> {
        self.shown.as_ref().map(|shown| shown.of)
    }

    fn is_a_loop(&mut self, head: &Head, target: &Target, now: u64) -> bool {
        let is_main = self.tid == self.pid.main_thread();
        if target.runtime() == Runtime::Node && !is_main {
            // Node's helper threads wait in epoll too.
            let is_named = target.has_phases()
                && target.ruled_since.is_some_and(|since| since <= head.created);
            if is_named {
                return head.standing == Standing::Known;
            }
            return head.site.sp != 0
                && *self
                    .is_nodes
                    .get_or_insert_with(|| target.node_loop(self.tid, head.site.sp).is_some());
        }
        match head.standing {
            Standing::None => {
                head.state == State::Busy
                    && target.is_settled()
                    && target.rules().has(Rules::EXPECTS_LOOP)
            }
            Standing::Provisional if !head.site.kind.has_fd() => {
                let open_ns =
                    if head.state == State::Waiting { now.saturating_sub(head.booked) } else { 0 };
                head.totals.wait_ns + open_ns >= LONG_WAIT_NS
            }
            _ => true,
        }
    }

    /// Writes a `loop` Record if the loop is new or has changed.
    pub fn update(&mut self, head: &Head, target: &mut Target, journal: &mut Journal, now: u64) {
        let state = match head.state {
            State::Free | State::Ended => LoopState::Ended,
            _ if head.stretch.has(Stretch::STARTUP) => LoopState::Starting,
            _ => LoopState::Running,
        };
        let seen = Some((state, head.site.kind, head.standing, head.has_phases));
        if seen == self.seen || (self.shown.is_none() && !self.is_a_loop(head, target, now)) {
            return;
        }
        self.seen = seen;
        let earlier = self.shown.as_ref();
        let libuv = target
            .libuv
            .as_ref()
            .filter(|_| head.has_phases != 0 || target.runtime() == Runtime::Node);
        let mut next = record::Loop {
            of: self.of().unwrap_or_else(|| LoopRef {
                id: journal.next_loop(),
                pid: self.pid,
                tid: self.tid,
            }),
            name: earlier.map_or_else(|| self.name(target), |earlier| earlier.name.clone()),
            state,
            model: match head.site.kind {
                WaitKind::Select => Model::Select,
                WaitKind::Poll => Model::Poll,
                WaitKind::Epoll | WaitKind::None => Model::Epoll,
                WaitKind::IoUring => Model::IoUring,
            },
            library: libuv.map(|_| "libuv".into()),
            library_version: libuv
                .and_then(|libuv| libuv.layout.version)
                .map(|(major, minor, patch)| format!("{major}.{minor}.{patch}")),
            provisional: head.standing == Standing::Provisional,
            merged_phases: libuv.map(|libuv| libuv.layout.merged.clone()).unwrap_or_default(),
        };
        if let Some(earlier) = earlier.filter(|_| state == LoopState::Ended) {
            next = record::Loop { state, ..earlier.clone() };
        }
        if earlier != Some(&next) {
            let at = if earlier.is_some() { now } else { head.created };
            if state != LoopState::Ended || earlier.is_none() {
                target.announce(journal, at);
            }
            journal.write(at, Body::Loop(next.clone()));
            self.shown = Some(next);
        }
    }

    fn name(&self, target: &Target) -> String {
        if self.tid == self.pid.main_thread() {
            "main".into()
        } else if target.runtime() == Runtime::Node {
            "worker".into()
        } else {
            target
                .handle
                .as_ref()
                .and_then(|handle| handle.thread_name(self.tid))
                .unwrap_or("thread".into())
        }
    }

    pub fn write_interval(&mut self, probes: &Probes, journal: &mut Journal) {
        let Some(of) = self.of() else { return };
        let now = probes.now();
        let Account { mut head, stretches, longest_ns, .. } =
            probes.consistent(self.slot, Field::<Account, Account>::whole);
        probes.accounts.slots.set(self.slot, field!(Account, longest_ns), 0);
        head.settle(now, phase_hint(probes, &head));
        let reading = Reading {
            totals: head.totals,
            stretches,
            io: self.io,
            open_ns: head.deaf_for(now).unwrap_or(0),
            longest_ns,
            has_phases: head.has_phases != 0 || head.totals.phase_ns[1..].iter().any(|&ns| ns > 0),
            lost: probes.lost() + journal.outputs.lost(),
        };
        let began = std::mem::replace(&mut self.reported_until, head.booked).max(head.created);
        if let Some((figures, totals)) = self.ledger.interval(reading, Level::Full) {
            journal.write(began, Body::Interval(Box::new(Interval { of, figures, totals })));
        }
    }

    pub fn write_summary(&self, probes: &Probes, journal: &mut Journal) {
        let Some(shown) = &self.shown else { return };
        let figures = self.ledger.whole(Level::Full);
        let summary = Summary {
            of: shown.of,
            figures,
            stalls: self.ledger.stalls,
            culprits: self.culprits.top(CULPRITS_LISTED),
            model: shown.model,
        };
        let created = probes.accounts.slots.get(self.slot, field!(Account, head.created));
        journal.write(created, Body::Summary(Box::new(summary)));
    }
}

pub fn phase_hint(probes: &Probes, head: &Head) -> Phase {
    probes.threads.slots.get(head.holder, field!(Thread, rules.phase))
}
