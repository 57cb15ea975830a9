//! The agent's side of one loop: whether it is worth showing, and its Records.

use std::collections::BTreeMap;

use loopscope_common::account::{Account, Head, State, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::{Rules, Thread};

use super::journal::Journal;
use super::levels::Levels;
use super::python::Driver;
use super::row::Row;
use super::stalls::OpenStretch;
use super::sync_io::CallSites;
use super::target::Target;
use crate::analysis::gaps::Gaps;
use crate::analysis::ledger::Reading;
use crate::probe::Probes;
use crate::probe::slots::field;
use crate::record::{self, LoopRef, LoopState, Model, Pid, Runtime, Tid};

/// Many programs call `poll` once and are no loop. One that stays in it this long is shown.
const LONG_WAIT_NS: u64 = 100_000_000;
const MANY_WAITS: u64 = 1000;

pub struct Watch {
    pub slot: u32,
    pub pid: Pid,
    /// The thread that the loop is named after.
    pub tid: Tid,
    pub row: Row,
    /// The stretches that are being followed, by when they began.
    pub open: BTreeMap<u64, OpenStretch>,
    pub call_sites: CallSites,
    /// No thread serves it any more.
    pub is_orphan: bool,
    pub has_waited: bool,
    pub driver: Driver,
    /// When no probe marked its passes; and when libuv's count did not stand in either.
    pub unmarked: Gaps,
    pub unseen: Gaps,
    pub governed_iterations: u64,
    pub fd_check_due: u64,
    /// How often it had waited when its thread was last found parked.
    pub parked_at_wait: u64,
    /// The last stretch for which a burst was asked for.
    pub followed_stretch: u64,
    /// Whether it is one of Node's own loops, once that has been looked into.
    is_nodes: Option<bool>,
    seen: Option<(LoopState, WaitKind, Certainty, u64, bool)>,
    /// The wait in which a tick has nothing to do for it.
    pub rest: Option<(WaitKind, u32, Certainty, u64)>,
}

impl Watch {
    pub fn new(head: &Head, tid: Tid) -> Self {
        Self {
            slot: head.slot,
            pid: Pid(head.pid),
            tid,
            row: Row::default(),
            open: BTreeMap::new(),
            call_sites: CallSites::default(),
            is_orphan: false,
            has_waited: false,
            unmarked: Gaps::default(),
            unseen: Gaps::default(),
            governed_iterations: 0,
            fd_check_due: 0,
            parked_at_wait: 0,
            followed_stretch: 0,
            driver: Driver::default(),
            is_nodes: None,
            seen: None,
            rest: None,
        }
    }

    /// Whether it sleeps in the same wait as when a tick last had nothing to do for it.
    pub fn is_at_rest(&self, probes: &Probes) -> bool {
        let (slots, slot) = (&probes.accounts.slots, self.slot);
        self.rest.is_some_and(|rest| {
            let site = slots.get(slot, field!(Account, head.site));
            let certainty = slots.get(slot, field!(Account, head.certainty));
            rest == (site.kind, site.fd, certainty, slots.get(slot, field!(Account, head.uv_loop)))
                && probes.is_listening(slot)
        })
    }

    /// Notes whether later ticks can pass it over while it sleeps in this wait.
    pub fn note_rest(&mut self, head: &Head, target: &Target) {
        let is_driver_known = target.runtime() != Runtime::Python
            || self.driver.library.is_some()
            || self.driver.is_programs();
        let can_rest = self.row.shown.is_some()
            && self.has_waited
            && self.open.is_empty()
            && head.state == State::Waiting
            && is_driver_known;
        self.rest =
            can_rest.then_some((head.site.kind, head.site.fd, head.certainty, head.uv_loop));
    }

    fn is_a_loop(&mut self, head: &Head, target: &Target, now: u64) -> bool {
        let is_main = self.tid == self.pid.main_thread();
        if target.runtime() == Runtime::Node && !is_main {
            // Node's helper threads wait in epoll too.
            let is_named = target.has_phases()
                && target.ruled_since.is_some_and(|since| since <= head.created);
            if is_named {
                return head.certainty == Certainty::Known;
            }
            return head.site.sp != 0
                && *self
                    .is_nodes
                    .get_or_insert_with(|| target.node_loop(self.tid, head.site.sp).is_some());
        }
        match head.certainty {
            _ if self.driver.library.is_some() => true,
            Certainty::None => {
                head.state == State::Busy
                    && target.is_settled()
                    && target.rules().has(Rules::EXPECTS_LOOP)
            }
            Certainty::Provisional if !head.site.kind.has_fd() => {
                let open_ns =
                    if head.state == State::Waiting { now.saturating_sub(head.booked) } else { 0 };
                head.totals.wait_ns + open_ns >= LONG_WAIT_NS
            }
            // Nor is one that looks at an fd now and then, and never waits for it.
            _ => {
                head.site.kind.has_fd()
                    || head.totals.blocking_waits > 0
                    || head.totals.waits >= MANY_WAITS
            }
        }
    }

    /// Writes a `loop` Record if the loop is new or has changed, and returns whether it is or has.
    pub fn update(
        &mut self,
        head: &Head,
        target: &mut Target,
        journal: &mut Journal,
        now: u64,
    ) -> bool {
        let state = match head.state {
            State::Free | State::Ended => LoopState::Ended,
            _ if head.stretch.has(Stretch::STARTUP) => LoopState::Starting,
            _ => LoopState::Running,
        };
        let seen = Some((
            state,
            head.site.kind,
            head.certainty,
            head.uv_loop,
            self.driver.library.is_some(),
        ));
        if seen == self.seen || (self.row.shown.is_none() && !self.is_a_loop(head, target, now)) {
            return false;
        }
        self.seen = seen;
        let earlier = self.row.shown.as_ref();
        let libuv = target
            .libuv
            .as_ref()
            .filter(|_| head.uv_loop != 0 || target.runtime() == Runtime::Node);
        let mut next = record::Loop {
            of: self.row.of().unwrap_or_else(|| LoopRef {
                id: journal.next_loop(),
                pid: self.pid,
                tid: self.tid,
            }),
            name: earlier.map_or_else(|| self.name(target), |earlier| earlier.name.clone()),
            threads: None,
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
            provisional: head.certainty == Certainty::Provisional,
            merged_phases: libuv.map(|libuv| libuv.layout.merged.clone()).unwrap_or_default(),
        };
        if libuv.is_none()
            && next.model == Model::Epoll
            && let Some(library) = target.library(&next.name, head.site.sp)
        {
            (next.library, next.library_version) = (Some(library.name.into()), library.version);
        }
        if let Some(library) = self.driver.library {
            (next.library, next.library_version) = (Some(library.into()), None);
        }
        if let Some(earlier) = earlier.filter(|_| state == LoopState::Ended) {
            next = record::Loop { state, ..earlier.clone() };
        }
        if state != LoopState::Ended || earlier.is_none() {
            target.announce(journal, if earlier.is_some() { now } else { head.created });
        }
        self.row.show(next, head.created, now, journal);
        true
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

    pub fn write_interval(
        &mut self,
        probes: &mut Probes,
        levels: &Levels,
        mut target: Option<&mut Target>,
        journal: &mut Journal,
    ) {
        let Some(of) = self.row.of() else { return };
        let began = self.row.reported_until;
        let now = probes.now();
        let (mut head, mut stretches) = probes.take_reading(self.slot);
        head.advance_to(now, &rules_of(probes, &head));
        stretches.keep(|ns| journal.admits(ns));
        let open_ns = head.stretch_age(now).filter(|&ns| journal.admits(ns));
        let lost = journal.lost(probes);
        let reading = Reading {
            totals: head.totals,
            stretches: stretches.lengths,
            counts: self.row.counts,
            has_stretches: true,
            open_ns: open_ns.unwrap_or(0),
            longest_ns: stretches.longest_ns,
            has_own: probes.has_own_stretches(),
            own: stretches.own,
            own_open_ns: open_ns.map_or(0, |_| head.stretch.own_ns(now)),
            has_phases: head.has_phases != 0 || head.totals.phase_ns[1..].iter().any(|&ns| ns > 0),
            lost: lost.all,
            lost_samples: lost.samples,
        };
        self.row.write_interval(
            reading,
            head.booked,
            |span| levels.coverage_of(self.pid, span, &self.unseen),
            target.as_deref_mut(),
            journal,
        );
        self.call_sites.write(of, began, probes, target, journal);
    }
}

pub fn rules_of(probes: &Probes, head: &Head) -> Rules {
    probes.threads.slots.get(head.holder, field!(Thread, rules))
}
