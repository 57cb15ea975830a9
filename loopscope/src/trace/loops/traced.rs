//! One loop: whether it is worth showing, and its Records.

use loopscope_common::account::{Head, State, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::Rules;

use super::owner::Owner;
use super::row::Row;
use super::sync_io::CallSites;
use crate::analysis::{self, ledger::Reading};
use crate::probe::{LoopSlot, LoopWait, Message};
use crate::record::{self, Body, Level, LoopRef, LoopState, Model, Tid};
use crate::runtime::LoopSign;
use crate::trace::processes::Target;
use crate::trace::schedule::Needs;
use crate::trace::stalls::{Scope, Stalls};
use crate::trace::tracer::Context;

/// Many programs call `poll` once and are no loop. One that stays in it this long is shown.
const LONG_WAIT_NS: u64 = 100_000_000;
const MANY_WAITS: u64 = 1000;
/// For the messages that come while a reader is being waited for.
const MOST_KEPT_BYTES: usize = 64 << 20;

pub struct TracedLoop {
    slot: LoopSlot,
    /// The thread that the loop is named after.
    tid: Tid,
    row: Row,
    owner: Owner,
    stalls: Stalls,
    call_sites: CallSites,
    /// Those that it has yet to act on, and their size.
    messages: (Vec<Message>, usize),
    has_waited: bool,
    /// No thread served it at the last tick.
    is_orphan: bool,
    governed_passes: u64,
    /// What its last `loop` Record rested on.
    seen: Option<(LoopState, LoopWait, Option<&'static str>)>,
    /// The wait in which a tick has nothing to do for it.
    rest: Option<LoopWait>,
}

impl TracedLoop {
    pub fn new(slot: LoopSlot, tid: Tid) -> Self {
        Self {
            slot,
            tid,
            row: Row::default(),
            owner: Owner::default(),
            stalls: Stalls::default(),
            call_sites: CallSites::default(),
            messages: (Vec::new(), 0),
            has_waited: false,
            is_orphan: false,
            governed_passes: 0,
            seen: None,
            rest: None,
        }
    }

    pub fn slot(&self) -> LoopSlot {
        self.slot
    }

    pub fn is_shown(&self) -> bool {
        self.row.shown().is_some()
    }

    pub fn shown_row(&mut self) -> Option<&mut Row> {
        self.is_shown().then_some(&mut self.row)
    }

    pub fn row(&self) -> &Row {
        &self.row
    }

    pub fn has_waited(&self) -> bool {
        self.has_waited
    }

    pub fn note_first_wait(&mut self, cx: &mut Context) -> bool {
        let is_first =
            !self.has_waited && cx.backend.loops().wait(self.slot).certainty != Certainty::None;
        self.has_waited |= is_first;
        is_first
    }

    pub fn is_orphan(&self) -> bool {
        self.is_orphan
    }

    pub fn rest(&self) -> Option<LoopWait> {
        self.rest
    }

    pub fn wake(&mut self) {
        self.rest = None;
    }

    /// Keeps a message for its next step, or gives it back for lack of room.
    pub fn deliver(&mut self, cx: &mut Context, message: Message) -> Option<Message> {
        if let Message::Profile(sample) = message {
            self.row.profiler.add(&sample.0, sample.1);
            self.rest = None;
            return None;
        }
        let size = match &message {
            Message::Sample(sample) if sample.head.stretch == 0 => return None,
            Message::Sample(sample) => size_of_val(&**sample),
            Message::FirstCall(call) => size_of_val(&**call),
            other => size_of_val(other),
        };
        if self.messages.1 > MOST_KEPT_BYTES {
            match message {
                Message::Sample(_) => cx.journal.lose_sample(),
                _ => cx.journal.lose_stall(),
            }
            return Some(message);
        }
        self.messages.0.push(message);
        (self.messages.1, self.rest) = (self.messages.1 + size, None);
        None
    }

    /// Its part of a tick. Returns whether its process's uprobes should be looked at now.
    pub fn step(&mut self, cx: &mut Context, target: &mut Target, is_last: bool) -> bool {
        if self.rest.is_some_and(|rest| rest == cx.backend.loops().wait(self.slot)) {
            return false;
        }
        let (now, was_shown) = (cx.now(), self.is_shown());
        let head = cx.backend.loops().head(self.slot);
        if !is_last {
            self.owner.ask_if_unknown(cx, target, &head, self.tid, now);
        }
        if self.owner.is_awaited() {
            self.rest = None;
            return false;
        }
        self.update(cx, target, &head, now);
        let scope = &mut Scope {
            cx,
            target,
            slot: self.slot,
            tid: self.tid,
            row: &mut self.row,
            owner: &mut self.owner,
        };
        for message in std::mem::take(&mut self.messages).0 {
            match (message, scope.row.of()) {
                (Message::FirstCall(call), _) => self.call_sites.add(scope.target, &call),
                (_, None) | (Message::Profile(_), _) => {}
                (Message::Sample(sample), _) => self.stalls.add_sample(scope, &sample),
                (Message::Stall(stall), _) => self.stalls.end(scope, &stall),
                (Message::Iteration(event), Some(of)) => {
                    let record = analysis::iteration(of, &event);
                    if scope.cx.journal.admits(record.duration_ns) {
                        scope.cx.journal.write(event.iteration.began, Body::Iteration(record));
                    }
                }
            }
        }
        let wants_marker = self.stalls.scan(scope, head, now, is_last);
        self.row.profiler.step(cx, target, &head, now, is_last);
        let can_rest = self.is_shown()
            && self.row.profiler.is_idle()
            && self.has_waited
            && self.stalls.is_empty()
            && head.state == State::Waiting
            && self.owner.is_known(target);
        self.rest = can_rest.then(|| wait_of(&head));
        wants_marker || self.is_shown() != was_shown
    }

    pub fn needs(&self, must_read_at_once: bool) -> Needs {
        self.stalls.needs(&self.owner, must_read_at_once)
    }

    /// Returns whether it had to wait, and can go on.
    pub fn take_answers(&mut self, cx: &mut Context, target: &mut Target) -> bool {
        let has_owner = self.owner.take_answer(cx, target, self.slot);
        self.stalls.take_answers(&mut Scope {
            cx,
            target,
            slot: self.slot,
            tid: self.tid,
            row: &mut self.row,
            owner: &mut self.owner,
        });
        self.call_sites.take_answers();
        self.row.waste.take_answers();
        self.row.heap.take_answer(cx, target);
        self.row.profiler.take_answers(cx, target);
        has_owner
    }

    pub fn awaits_owner(&self) -> bool {
        self.owner.is_awaited()
    }

    pub fn awaits_answers(&self) -> bool {
        self.owner.is_awaited()
            || self.stalls.awaits_answers()
            || self.call_sites.awaits_answers()
            || self.row.profiler.awaits_answers()
    }

    fn is_a_loop(&self, target: &Target, head: &Head, now: u64) -> bool {
        if let Some(is_marked) = self.owner.is_marked(target, head, self.tid) {
            return is_marked;
        }
        match head.certainty {
            _ if self.owner.shown_by_frames().is_some() => true,
            Certainty::None => {
                head.state == State::Busy
                    && target.is_settled()
                    && target.rules(self.tid).has(Rules::EXPECTS_LOOP)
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

    /// Writes a `loop` Record if the loop is new or has changed.
    fn update(&mut self, cx: &mut Context, target: &mut Target, head: &Head, now: u64) {
        let state = match head.state {
            State::Free | State::Ended => LoopState::Ended,
            _ if head.stretch.has(Stretch::STARTUP) => LoopState::Starting,
            _ => LoopState::Running,
        };
        let seen = Some((state, wait_of(head), self.owner.library_name()));
        if seen == self.seen || (!self.is_shown() && !self.is_a_loop(target, head, now)) {
            return;
        }
        self.seen = seen;
        let earlier = self.row.shown();
        let next = match earlier.filter(|_| state == LoopState::Ended) {
            Some(earlier) => record::Loop { state, ..earlier.clone() },
            None => {
                target.announce(cx, if earlier.is_some() { now } else { head.created });
                self.record(cx, target, head, state)
            }
        };
        self.row.show(cx, next, head.created, now);
        cx.levels.mark_stale();
        cx.schedule.note_change(now);
    }

    fn record(
        &self,
        cx: &mut Context,
        target: &Target,
        head: &Head,
        state: LoopState,
    ) -> record::Loop {
        let is_marked = target.loop_sign() == LoopSign::Marked;
        let libuv =
            target.uprobes.libuv().filter(|_| head.uv_loop != 0 || is_marked).map(|it| &it.layout);
        let model = match head.site.kind {
            WaitKind::Select => Model::Select,
            WaitKind::Poll => Model::Poll,
            WaitKind::Epoll | WaitKind::None => Model::Epoll,
            WaitKind::IoUring => Model::IoUring,
        };
        let library = match (self.owner.shown_by_frames(), libuv) {
            (Some(name), _) => Some((name, None)),
            (None, Some(libuv)) => Some((
                "libuv",
                libuv.version.map(|(major, minor, patch)| format!("{major}.{minor}.{patch}")),
            )),
            _ => self
                .owner
                .epoll_library(target)
                .filter(|_| model == Model::Epoll)
                .map(|it| (it.name, it.version.clone())),
        };
        let name = || match (self.tid == target.pid.main_thread(), is_marked) {
            (true, _) => "main".into(),
            (_, true) => "worker".into(),
            _ => target.thread_name(self.tid).unwrap_or("thread".into()),
        };
        record::Loop {
            of: self.row.of().unwrap_or_else(|| LoopRef {
                id: cx.journal.next_loop(),
                pid: target.pid,
                tid: self.tid,
            }),
            name: self.row.shown().map_or_else(name, |earlier| earlier.name.clone()),
            threads: None,
            state,
            model,
            library: library.as_ref().map(|it| it.0.into()),
            library_version: library.and_then(|it| it.1),
            provisional: head.certainty == Certainty::Provisional,
            merged_phases: libuv.map(|libuv| libuv.merged.clone()).unwrap_or_default(),
        }
    }

    /// The wait that a marker has to be on, or `None` for libuv's; and whether libuv's count of its
    /// passes has been found.
    pub fn wait(&self, cx: &mut Context, target: &Target) -> (Option<WaitKind>, bool) {
        let LoopWait { kind, uv_loop, .. } = cx.backend.loops().wait(self.slot);
        let is_libuvs =
            uv_loop != 0 || (target.loop_sign() == LoopSign::Marked && target.uprobes.has_phases());
        (
            (!is_libuvs).then_some(if kind == WaitKind::None { WaitKind::Epoll } else { kind }),
            uv_loop != 0,
        )
    }

    /// Notes what the probes that are now attached can see of its passes.
    pub fn note_coverage(&mut self, cx: &mut Context, target: &Target) {
        if self.is_shown() {
            let (wait, _) = self.wait(cx, target);
            let has_marker =
                target.uprobes.marks(wait) && (wait.is_none() || !target.costs.is_marker_unused());
            let is_counted = wait.is_none() && target.uprobes.counts_passes();
            self.stalls.passes.note(cx.levels.sees_calls() || has_marker, is_counted, cx.now());
        }
    }

    pub fn read_heap_if_due(&mut self, cx: &mut Context, target: &Target) {
        let (uv_loop, cpu_ns) = (cx.backend.loops().wait(self.slot).uv_loop, self.row.cpu_ns());
        if self.is_shown() && uv_loop != 0 {
            self.row.heap.ask_if_due(cx, target, uv_loop, cpu_ns);
        }
    }

    pub fn take_passes(&mut self, cx: &mut Context) -> u64 {
        let passes = cx.backend.loops().head(self.slot).totals.iterations;
        passes.saturating_sub(std::mem::replace(&mut self.governed_passes, passes))
    }

    pub fn write_interval(&mut self, cx: &mut Context, target: &mut Target, is_last: bool) {
        let Some(of) = self.row.of() else { return };
        let (now, (mut head, mut stretches)) =
            (cx.now(), cx.backend.loops().take_reading(self.slot));
        cx.backend.loops().advance(&mut head, now);
        stretches.keep(|ns| cx.journal.admits(ns));
        let open_ns = head.stretch_age(now).filter(|&ns| cx.journal.admits(ns));
        let reading = Reading {
            totals: head.totals,
            stretches: stretches.lengths,
            has_stretches: true,
            open_ns: open_ns.unwrap_or(0),
            longest_ns: stretches.longest_ns,
            has_own: cx.settings.level == Level::Full,
            own: stretches.own,
            own_open_ns: open_ns.map_or(0, |_| head.stretch.own_ns(now)),
            has_phases: head.has_phases != 0 || head.totals.phase_ns[1..].iter().any(|&ns| ns > 0),
            ..bytemuck::Zeroable::zeroed()
        };
        let began = self.row.write_interval(
            cx,
            target,
            reading,
            head.booked,
            self.stalls.passes.unseen(),
            is_last,
        );
        self.call_sites.write(cx, target, of, began);
    }

    /// A loop that no thread serves is marked in one call. By the next its last messages have come.
    pub fn has_ended(&mut self, is_served: bool) -> bool {
        std::mem::replace(&mut self.is_orphan, !is_served)
            && self.messages.0.is_empty()
            && self.row.profiler.is_idle()
            && !self.awaits_answers()
    }

    /// Writes its last interval, and frees its slots.
    pub fn finish(mut self, cx: &mut Context, target: &mut Target) -> Row {
        self.write_interval(cx, target, true);
        self.call_sites.release(cx);
        cx.backend.loops().release(self.slot);
        cx.levels.mark_stale();
        self.row
    }
}

/// The wait of a loop that sleeps in it.
fn wait_of(head: &Head) -> LoopWait {
    let Head { site, certainty, uv_loop, .. } = *head;
    LoopWait { kind: site.kind, fd: site.fd, certainty, uv_loop, is_listening: true }
}
