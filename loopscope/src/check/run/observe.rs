//! Turns the Records of one run into its figures, in bounded memory.

use std::collections::BTreeMap;

use super::attribution::{self, Class};
use super::callers::Caller;
use super::pool_wait::{self, PoolWait};
use super::usage::{Both, Usage};
use super::{Run, StallTotals, findings, in_process, tooling};
use crate::analysis::evidence::share;
use crate::analysis::recording::audit::Audit;
use crate::analysis::recording::final_stalls::{FinalStalls, TimedStall};
use crate::check::rules::{Included, Rules};
use crate::check::verdict::{Apart, Finding, FindingKind, ProblemKind};
use crate::record::{
    Body, Exit, Header, LimitKind, LoopId, LoopRef, LoopState, Phase, Pid, Process, Record,
    Runtime, Stall, SyncIo,
};

/// A loop that is judged for less, while another is judged for longer, counts as idle for the rest.
/// A worker that lives for 20 ms is busy for all of them, which is no overload.
const LEAST_WINDOW_NS: u64 = 1_000_000_000;
const INCLUDES_PREEMPTED: &str = "Stretches under the tracer's threshold count with the time for \
    which they were preempted; tracing at --level full leaves that out.";

#[derive(Default)]
struct WatchedLoop {
    of: LoopRef,
    name: String,
    began: u64,
    has_polled: bool,
    /// No other phase counts as its prepare phase.
    has_plain_prepare: bool,
    /// The longest judged stall whose start or end lies outside the trace.
    cut_ns: u64,
    usage: Usage,
}

#[derive(Default)]
struct WatchedProcess {
    process: Process,
    exit: Option<Exit>,
    caller: Caller,
    pool_wait: PoolWait,
}

#[derive(Default)]
pub struct Observer {
    rules: Rules,
    header: Header,
    /// Nothing before this offset is judged.
    pub from: u64,
    first: Option<Pid>,
    processes: BTreeMap<Pid, WatchedProcess>,
    loops: BTreeMap<LoopId, WatchedLoop>,
    final_stalls: FinalStalls,
    audit: Audit,
    /// A test runner has been seen, which makes synchronous calls of its own on any path.
    has_runner: bool,
    run: Run,
}

impl Observer {
    pub fn new(rules: &Rules) -> Self {
        Self { rules: rules.clone(), ..Self::default() }
    }

    pub fn note(&mut self, record: &Record) {
        self.audit.note(record);
        self.has_runner |= match &record.body {
            Body::Process(process) => tooling::has_tests_in_threads(&process.name),
            Body::SyncIo(io) => io.stack.iter().flatten().any(tooling::is_runner),
            _ => false,
        };
        let at = record.offset_ns;
        match &record.body {
            Body::Header(header) => {
                self.header = header.clone();
                self.run.sync_calls = header.sync_io.then_some(0);
            }
            Body::Process(process) => {
                self.first.get_or_insert(process.pid);
                let watched = self.processes.entry(process.pid).or_default();
                (watched.process, watched.exit) = (process.clone(), None);
            }
            Body::Exit(exit) => {
                self.processes.entry(exit.pid).or_default().exit = Some(exit.clone())
            }
            Body::Loop(found) => {
                let watched = self.watched(found.of, at);
                watched.has_plain_prepare =
                    !found.merged_phases.values().flatten().any(|&it| it == Phase::Prepare);
                watched.name.clone_from(&found.name);
                watched.has_polled |= found.state == LoopState::Running;
            }
            Body::Interval(interval) => {
                let figures = &interval.figures;
                let is_judged = self.is_judged(interval.of, at, figures.duration_ns);
                let judges_held = self.rules.includes(Included::Held);
                let watched = self.watched(interval.of, at);
                watched.has_polled |= figures.poll_wait_ns > 0 || figures.iterations > Some(0);
                if is_judged {
                    watched.usage.add_interval(figures, judges_held);
                }
            }
            Body::Stall(stall) => {
                let finished = self.final_stalls.note(record, stall);
                finished.into_iter().for_each(|it| self.note_stall(&it));
            }
            Body::Waste(waste) if self.is_judged(waste.of, at, waste.duration_ns) => {
                self.run.findings.add(findings::of_waste(waste, self.name(waste.of.pid)));
            }
            Body::Profile(it) if self.is_judged(it.of, at, it.duration_ns) => self.run.hot.note(it),
            Body::SyncIo(io) if self.is_judged(io.of, at, 0) => self.note_call(io, at),
            Body::Threadpool(pool) if pool.library.is_none() && !self.is_tool(pool.pid) => {
                let loops = self.loops.values().filter(|it| it.of.pid == pool.pid);
                let began = loops.map(|it| it.began).min().unwrap_or(0);
                if at.saturating_add(pool.duration_ns / 2) >= self.judged_from(began) {
                    self.processes.entry(pool.pid).or_default().pool_wait.note(at, pool);
                }
            }
            _ => {}
        }
    }

    /// How the first process ended, which is the command or the one that was named.
    pub fn first_exit(&self) -> Option<&Exit> {
        self.processes.get(&self.first?)?.exit.as_ref()
    }

    fn watched(&mut self, of: LoopRef, began: u64) -> &mut WatchedLoop {
        let usage = Usage::new(self.header.threshold_ns);
        self.loops.entry(of.id).or_insert(WatchedLoop { of, began, usage, ..Default::default() })
    }

    fn name(&self, pid: Pid) -> &str {
        self.processes.get(&pid).map_or("", |it| &it.process.name)
    }

    fn place(&self, of: LoopRef) -> String {
        let name = self.loops.get(&of.id).map_or("", |watched| &watched.name);
        format!("{} (pid {}), {name}", self.name(of.pid), of.pid)
    }

    fn is_ignored(&self, pid: Pid) -> bool {
        self.rules.ignore.iter().any(|part| self.name(pid).contains(part))
    }

    fn is_tool(&self, pid: Pid) -> bool {
        self.is_ignored(pid)
            || (tooling::is_tool(self.name(pid)) && !self.rules.includes(Included::Tooling))
    }

    /// Whether a loop is a tool's own. A runner may have the tests in its worker threads.
    fn is_tools(&self, of: LoopRef) -> bool {
        let is_worker = self.loops.get(&of.id).is_some_and(|watched| watched.name == "worker");
        let has_tests = is_worker && tooling::has_tests_in_threads(self.name(of.pid));
        self.is_ignored(of.pid) || (self.is_tool(of.pid) && !has_tests)
    }

    fn judged_from(&self, began: u64) -> u64 {
        began.max(self.from).saturating_add(self.rules.warmup_ns())
    }

    /// A span is judged if most of it lies after the warm-up.
    fn is_judged(&mut self, of: LoopRef, at: u64, duration_ns: u64) -> bool {
        let began = self.watched(of, at).began;
        let is_whole = self.from == 0 && self.rules.warmup_ns() == 0;
        !self.is_tools(of)
            && (is_whole || at.saturating_add(duration_ns / 2) >= self.judged_from(began))
    }

    fn set_apart(&mut self, class: Class, ns: u64) {
        if ns > 0 {
            let stall = StallTotals { stalls: 1, total_ns: ns, worst_ns: ns };
            self.run.set_apart.entry(class).or_default().add(stall);
        }
    }

    fn note_call(&mut self, io: &SyncIo, at: u64) {
        let WatchedProcess { process, caller, .. } = self.processes.entry(io.of.pid).or_default();
        if process.runtime == Runtime::Python {
            let classed = caller.note_pythons(io, at, &self.rules);
            classed.iter().for_each(|(io, class)| self.count_call(io, *class));
        } else {
            let class = caller.note(io, self.has_runner, &self.rules);
            self.count_call(io, class);
        }
    }

    fn count_call(&mut self, io: &SyncIo, class: Option<Class>) {
        let name = self.processes.get(&io.of.pid).map_or("", |it| &it.process.name);
        let run = &mut self.run;
        match class {
            Some(Class::Judged) => {
                run.sync_calls = run.sync_calls.map(|calls| calls.saturating_add(io.calls));
                run.findings.add(findings::of_sync_io(io, name));
            }
            Some(allowed @ Class::Allowed(_)) => _ = run.set_apart.entry(allowed).or_default(),
            Some(Class::Apart(_)) => {}
            None => run.unattributed_calls = run.unattributed_calls.saturating_add(io.calls),
        }
    }

    fn note_stall(&mut self, TimedStall { offset_ns, stall, .. }: &TimedStall) {
        let (of, threshold_ns) = (stall.of, self.rules.threshold().as_nanos() as u64);
        if stall.ongoing && stall.duration_ns >= threshold_ns {
            let whole = attribution::whole(stall);
            let hang = findings::of_stall(&whole, stall.duration_ns, self.name(of.pid));
            self.run.hangs.push(Finding { kind: FindingKind::Hang, ..hang });
        }
        if self.is_ignored(of.pid) {
            return;
        }
        let mut split = attribution::split(stall, self.is_tools(of), &self.rules);
        let began = self.watched(of, *offset_ns).began;
        let ended = offset_ns.saturating_add(stall.duration_ns);
        let late_ns = ended.saturating_sub(self.judged_from(began)).min(stall.duration_ns);
        let own_ns = split.classes.remove(&Class::Judged);
        let judged = share(own_ns.unwrap_or(0), late_ns, stall.duration_ns);
        let wall = if own_ns == Some(split.own_ns) {
            late_ns
        } else {
            share(late_ns, own_ns.unwrap_or(0), split.own_ns)
        };
        split.classes.into_iter().for_each(|(class, ns)| self.set_apart(class, ns));
        self.set_apart(Class::Apart(Apart::Warmup), own_ns.unwrap_or(0) - judged);
        self.set_apart(Class::Apart(Apart::Held), wall.saturating_sub(judged));
        if late_ns == 0 || self.is_tools(of) {
            return;
        }
        let (whole, part) =
            (Both { judged: split.own_ns, wall: stall.duration_ns }, Both { judged, wall });
        self.run.longest_own_ns = self.run.longest_own_ns.max(split.own_ns);
        let watched = self.watched(of, *offset_ns);
        watched.has_polled |= judged > 0;
        if stall.ongoing || stall.began_before_trace {
            watched.cut_ns = watched.cut_ns.max(judged);
        }
        watched.usage.add_stall(whole, part, stall.ongoing);
        watched.usage.set_apart(late_ns - wall);
        if stall.saturated {
            return self.set_apart(Class::Apart(Apart::Saturated), judged);
        }
        self.run.stalls.judged += u64::from(judged >= threshold_ns);
        self.run.stalls.wall += u64::from(wall >= threshold_ns);
        self.raise_longest(part, of);
        if let Some(request) = stall.request.as_ref().filter(|_| judged >= threshold_ns) {
            self.run.stalled_routes.add(&request.route, judged, 1);
        }
        if judged >= self.header.threshold_ns {
            let part = Stall { duration_ns: judged, ..split.judged };
            self.run.findings.add(findings::of_stall(&part, stall.duration_ns, self.name(of.pid)));
        }
    }

    /// The longest by the wall clock may be another stretch than the longest that is judged.
    fn raise_longest(&mut self, stretch: Both<u64>, of: LoopRef) {
        let (wall, place) = (self.run.longest_stall.value.wall.max(stretch.wall), self.place(of));
        self.run.longest_stall.raise(stretch, || place);
        self.run.longest_stall.value.wall = wall;
    }

    pub fn finish(mut self) -> Run {
        self.final_stalls.rest().into_iter().for_each(|it| self.note_stall(&it));
        let calls: Vec<_> = self.processes.values_mut().flat_map(|it| it.caller.rest()).collect();
        calls.iter().for_each(|(io, class)| self.count_call(io, *class));
        let judged =
            self.loops.values().filter(|it| it.usage.was_watched() && !self.is_tools(it.of));
        let judged = judged.filter(|it| it.has_polled || !it.usage.has_stretches);
        let judged: Vec<_> = judged.map(|it| it.of.id).collect();
        let longest = judged.iter().map(|id| self.loops[id].usage.window_ns()).max();
        for id in judged {
            self.add_loop(id, longest.unwrap_or(0).clamp(1, LEAST_WINDOW_NS));
        }
        self.run.kept_from_ns = self.header.threshold_ns;
        let pools = self.processes.values().filter(|it| !self.is_tool(it.process.pid));
        let pools = pools.map(|it| (&it.process, &it.pool_wait));
        self.run.pool_wait = Some(pool_wait::worst(pools, self.rules.max_pool_wait));
        self.run.hangs.sort_by_key(|hang| std::cmp::Reverse(hang.worst_ns));
        let left =
            self.processes.iter().filter(|(pid, it)| it.exit.is_none() && !self.is_tool(**pid));
        self.run.left = left.map(|(pid, it)| format!("{} (pid {pid})", it.process.name)).collect();
        self.run.no_scripts = self.find_limit(|kind| kind == LimitKind::NoScriptFrames);
        if let Some(why) = self.find_limit(LimitKind::may_hide_stalls) {
            let message = format!("stalls may have gone unseen {why}");
            self.run.add_problem(ProblemKind::NotMeasured, message);
        }
        if self.run.loops == 0 {
            self.run.add_problem(ProblemKind::NoLoop, self.why_no_loop().into());
        }
        self.run.note_missing(self.audit.finish().1, self.header.iterations);
        self.run
    }

    fn add_loop(&mut self, id: LoopId, least_window_ns: u64) {
        let WatchedLoop { of, cut_ns, has_plain_prepare, ref usage, .. } = self.loops[&id];
        let (place, longest, run) = (self.place(of), usage.longest_short, &mut self.run);
        let window_ns = usage.window_ns().max(least_window_ns);
        let share = |ns: u64| (ns as f64 / window_ns as f64).min(1.0);
        match usage.waste_ns {
            Some(ns) => run.waste.get_or_insert_default().raise(share(ns), || place.clone()),
            None => run.lacks_waste = true,
        }
        if !usage.has_stretches {
            return;
        }
        let process = self.processes.get(&of.pid).map(|it| &it.process);
        let is_node =
            process.is_some_and(|it| it.runtime == Runtime::Node || it.name.starts_with("node"));
        let harmless_ns =
            (self.rules.slow_callback().as_nanos() as u64).max(self.header.threshold_ns);
        if is_node && usage.unexplained_ns() > harmless_ns {
            let message = format!(
                "{place} was recognised too late for all of its stalls to be seen, which could hide a breach; put its node first on PATH"
            );
            run.add_problem(ProblemKind::LostData, message);
        }
        if cut_ns > window_ns / 2 {
            run.cut_stall = Some(place.clone());
        }
        let (busy, lag) = (usage.busy_ns(), usage.lag(window_ns));
        run.loops += 1;
        run.busy_ns = run.busy_ns.saturating_add(busy.judged);
        run.wall_busy_ns = run.wall_busy_ns.saturating_add(busy.wall);
        run.iterations = run.iterations.saturating_add(usage.iterations);
        if is_node && has_plain_prepare {
            run.prepare_means_ns.extend(&usage.prepare_means_ns);
        }
        run.events = run.events.saturating_add(usage.events);
        run.longest_short_ns = run.longest_short_ns.max(longest.judged);
        run.utilization
            .raise(Both { judged: share(busy.judged), wall: share(busy.wall) }, || place.clone());
        run.lag_p50.raise(Both { judged: lag.judged.p50, wall: lag.wall.p50 }, || place.clone());
        run.lag_p99.raise(Both { judged: lag.judged.p99, wall: lag.wall.p99 }, || place.clone());
        if !usage.excludes_held && !self.rules.includes(Included::Held) {
            run.notes.insert(INCLUDES_PREEMPTED.into());
        }
        if let Some(Process { name, layers, .. }) = process
            && !layers.iter().any(|layer| layer == "stacks")
        {
            let note = format!("No stacks could be read in {name}, so all of its time is judged.");
            run.notes.insert(note);
        }
        self.raise_longest(longest, of);
    }

    /// The first such limit of a process that has a loop which is judged, or may have one.
    fn find_limit(&self, is_wanted: fn(LimitKind) -> bool) -> Option<String> {
        let is_judged = |pid: Pid| {
            !self.is_tool(pid)
                || self.loops.values().any(|it| it.of.pid == pid && !self.is_tools(it.of))
        };
        let judged = self.processes.iter().filter(|(pid, _)| is_judged(**pid));
        let mut processes = judged.map(|(_, it)| &it.process);
        processes.find_map(|it| Some(in_process(it, &it.limits.find(is_wanted)?.text)))
    }

    fn why_no_loop(&self) -> &'static str {
        let mut own = self.loops.values().filter(|it| !self.is_tools(it.of));
        if self.loops.is_empty() {
            "no event loop was seen; check a command that runs one itself, not through Docker or a service manager"
        } else if own.clone().next().is_none() {
            "no event loop was seen but those of npm, the test runner and ignored processes; check that the command runs any tests"
        } else if own.any(|it| it.has_polled && !it.usage.was_watched()) {
            "no event loop was seen after the warm-up; shorten --warmup, or run for longer"
        } else {
            "no event loop was seen past its start-up; to judge code that runs before the first poll, add --include startup"
        }
    }
}
