//! A process as its threads and loops need it: its reader, its program, its uprobes and its limits.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Zeroable;
use loopscope_common::thread::Rules;

use super::looks::Looks;
use super::status::Status;
use crate::analysis::profile::Hot;
use crate::process::Handle;
use crate::reader::{Draft, Program, Reader, Sources};
use crate::record::{self, Body, LimitKind, Limits, LoopId, Pid, Tid};
use crate::runtime::{Facts, LoopSign};
use crate::trace::levels::{Costs, Uprobes};
use crate::trace::tracer::Context;

const NO_LIBUV: &str = "No phases: it does not run on libuv, or hides its symbols.";

pub struct Target {
    pub pid: Pid,
    /// `None` for one that was gone before the agent came to it, or has been released.
    pub handle: Option<Handle>,
    /// The user named it, so it is shown even if it has no loop.
    pub is_named: bool,
    pub reader: Reader,
    pub looks: Looks,
    pub program: Option<Program>,
    pub uprobes: Uprobes,
    pub costs: Costs,
    pub status: Status,
    /// Since when the probes have been telling this runtime's loops from its other waits.
    pub ruled_since: Option<u64>,
    /// Records that wait for its source files, each with its time.
    drafts: VecDeque<Draft<Vec<(u64, Body)>>>,
    /// What the profiles among those add up to, for each loop.
    hot: BTreeMap<LoopId, Hot>,
}

impl Target {
    pub fn new(cx: &Context, pid: Pid, handle: Option<Handle>, is_named: bool) -> Self {
        Self {
            pid,
            handle,
            is_named,
            reader: Reader::new(pid, &cx.readers),
            looks: Looks::default(),
            program: None,
            uprobes: Uprobes::default(),
            costs: Costs::default(),
            status: Status::default(),
            ruled_since: None,
            drafts: VecDeque::new(),
            hot: BTreeMap::new(),
        }
    }

    pub fn facts(&self) -> Option<&Facts> {
        self.program.as_ref().map(|program| &program.facts)
    }

    pub fn loop_sign(&self) -> LoopSign {
        self.facts().map_or(LoopSign::Waits, |facts| facts.loop_sign)
    }

    pub fn must_read_at_once(&self) -> bool {
        self.program.as_ref().is_some_and(|program| program.must_read_at_once)
    }

    /// Whether its program is known for good, or at least as well as it will be.
    pub fn is_settled(&self) -> bool {
        self.looks.are_over()
            && !self.uprobes.is_starting()
            && (self.program.is_some()
                || self.status.has_limit(|it| it != LimitKind::UntracedChildren))
    }

    /// Asks for another look, unless there has just been one.
    pub fn look_again(&mut self, now: u64) {
        let lacks_rules = self.ruled_since.is_none() && self.loop_sign() == LoopSign::Marked;
        if lacks_rules || self.looks.is_another_of_use(now) {
            self.look(now);
        }
    }

    pub fn look(&mut self, now: u64) {
        self.looks.ask(self.handle.as_ref(), &self.reader, now);
    }

    /// What the probes should know of one of its threads.
    pub fn rules(&self, tid: Tid) -> Rules {
        let mut rules = self.facts().map_or(Rules::zeroed(), |facts| facts.rules);
        rules.flags = self.uprobes.flags(rules.flags);
        // The main loop may have passed the uprobes that would name it before they were there.
        let main_fd =
            self.facts().and_then(|it| it.main_fd).filter(|_| tid == self.pid.main_thread());
        rules.own_fd = main_fd.map_or(0, |fd| fd.wrapping_add(1));
        rules
    }

    /// Prepares for its first stall, which could be over before its reader had named one stack.
    pub fn index_symbols(&mut self) {
        if let Some(binary) = self.program.as_mut().and_then(|it| it.large_binary.take()) {
            self.reader.index(binary);
        }
    }

    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        self.handle.as_ref()?.thread_name(tid)
    }

    /// Whether it must be announced even if it has no loop.
    pub fn is_of_note(&self) -> bool {
        self.is_named || self.status.has_limit(LimitKind::may_hide_stalls)
    }

    /// Adds a limit, and says so at once.
    pub fn state_limit(&mut self, cx: &mut Context, kind: LimitKind, sentence: &str, at: u64) {
        self.status.limit(kind, sentence);
        self.announce(cx, at);
    }

    /// Writes a `process` Record, if there is anything new to say.
    pub fn announce(&mut self, cx: &mut Context, at: u64) {
        let no_libuv =
            || self.program.iter().map(|_| LimitKind::NoLibuv.because(NO_LIBUV)).collect();
        let mut limits: Vec<_> = self.uprobes.limits().unwrap_or_else(no_libuv);
        let [of_stacks, of_files] = self.reader.limits();
        limits.extend(of_stacks.into_iter().filter(|_| self.program.is_some()).chain(of_files));
        let layers = [
            ("kernel", true),
            ("uprobes", self.uprobes.has_phases()),
            ("stacks", self.program.is_some()),
        ];
        let record = record::Process {
            pid: self.pid,
            name: String::new(),
            runtime: self.program.as_ref().map_or(record::Runtime::Native, |it| it.runtime),
            runtime_version: self.facts().and_then(|facts| facts.version.clone()),
            layers: layers.into_iter().filter(|it| it.1).map(|it| it.0.into()).collect(),
            limits: Limits(limits),
            identity: None,
        };
        self.status.announce(record, &mut cx.journal, at);
    }

    /// The same, if there has been one before.
    pub fn announce_again(&mut self, cx: &mut Context, at: u64) {
        if self.status.is_announced() {
            self.announce(cx, at);
        }
    }

    /// Writes Records once their frames have been looked up in its source files.
    pub fn write_later(
        &mut self,
        records: impl Fn(&mut Sources) -> Vec<(u64, Body)> + Send + Sync + 'static,
    ) {
        self.drafts.push_back(self.reader.draft(records));
    }

    pub fn take_drafts(&mut self, cx: &mut Context) {
        while let Some(records) = self.drafts.front_mut().and_then(Draft::take) {
            self.drafts.pop_front();
            self.announce_again(cx, cx.now());
            for (at, body) in records {
                if let Body::Profile(profile) = &body {
                    self.hot.entry(profile.of.id).or_default().note(profile);
                }
                cx.journal.write(at, body);
            }
        }
    }

    /// For a loop's summary.
    pub fn take_hot(&mut self, id: LoopId) -> Hot {
        self.hot.remove(&id).unwrap_or_default()
    }

    pub fn has_drafts(&self) -> bool {
        !self.drafts.is_empty()
    }
}
