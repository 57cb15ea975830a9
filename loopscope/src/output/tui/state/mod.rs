//! What the Records so far say, with bounded history. It knows nothing of the screen and reads no
//! clock: "now" is the latest instant that a Record covers.

pub mod profile;
pub mod trend;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use crate::analysis::culprits::{Culprits, Key};
use crate::analysis::routes::{self, BusyRoutes, ByRoute, StalledRoutes};
use crate::output::words;
use crate::output::words::diagnosis::Diagnosis;
use crate::output::words::pool::{self, PoolDigest};
use crate::output::words::waiting;
use crate::output::words::waste::{self, WasteByKind};
use crate::record::{
    Body, CulpritGroup, Exit, Figures, Heap, HotSpot, Level, Loop, LoopId, LoopRef, LoopState, Pid,
    Process, Record, RouteLoad, Stall, Threadpool, Waiting, Waste,
};
use profile::RecentProfiles;
use trend::Trend;

const SECOND: u64 = 1_000_000_000;
/// Well over the number of groups, so that they are rarely pruned.
const EXAMPLES_KEPT: usize = 192;
const STALLS_KEPT: usize = 200;
const ENDED_LOOPS_KEPT: usize = 100;
/// For how many seconds a stall that has ended still decides the diagnosis.
pub const RECENT_SECONDS: u64 = 10;
/// For this long the top line still tells of it.
const REMEMBERED_NS: u64 = 900 * SECOND;
/// An ongoing stall is reported each second. After this much silence its end was lost.
const SILENCE_NS: u64 = 5 * SECOND;

#[derive(Clone, Default)]
pub struct State {
    loops: BTreeMap<LoopId, LoopHistory>,
    processes: BTreeMap<Pid, Process>,
    exits: BTreeMap<Pid, Exit>,
    /// The last interval of each running process's thread pool.
    pub pools: BTreeMap<Pid, Threadpool>,
    whole_pools: BTreeMap<Pid, PoolDigest>,
    /// Of each process: what goes on, and the worst that there has been.
    waiting: BTreeMap<Pid, (Option<Waiting>, Waiting)>,
    /// The process that the user named.
    first_pid: Option<Pid>,
    /// The newest first.
    pub stalls: VecDeque<SeenStall>,
    culprits: Culprits,
    /// The longest stall of each group.
    examples: BTreeMap<Key, SeenStall>,
    /// The header's instant.
    pub began: Option<Timestamp>,
    interval_ns: Option<u64>,
    pub level: Option<Level>,
    pub overhead: Option<f64>,
    pub threshold_ns: Option<u64>,
    pub is_profiled: bool,
    pub lost: u64,
    pub now_ns: u64,
    /// The target has ended, and no more Records will come.
    pub ended: bool,
}

#[derive(Clone)]
pub struct SeenStall {
    pub time: Timestamp,
    /// Up to when it is known to have lasted.
    until_ns: u64,
    pub stall: Arc<Stall>,
}

#[derive(Clone, Default)]
pub struct LoopHistory {
    pub of: LoopRef,
    pub found: Option<Loop>,
    /// Of the last interval, or of the whole trace once `summarised`.
    pub figures: Option<Figures>,
    pub summarised: bool,
    pub trend: Trend,
    pub profiles: RecentProfiles,
    /// Of the whole trace, once `summarised`.
    whole_hot: Vec<HotSpot>,
    whole_routes: Vec<RouteLoad>,
    pub stalled_routes: StalledRoutes,
    pub stalls: u64,
    pub ended: bool,
    /// Those of the last interval, and those of the whole trace.
    findings: WasteByKind,
    all_findings: WasteByKind,
    last_stall: Option<SeenStall>,
    longest: Option<Arc<Stall>>,
    /// For each recent second: how many stalls ended in it, and the longest.
    recent: BTreeMap<u64, (u64, Arc<Stall>)>,
}

impl State {
    pub fn apply(&mut self, record: &Record) {
        let until = |duration_ns: u64| record.offset_ns.saturating_add(duration_ns);
        match &record.body {
            Body::Header(header) => {
                (self.began, self.threshold_ns) = (Some(record.time), Some(header.threshold_ns));
                self.is_profiled = header.profile_hz.is_some();
                self.interval_ns = Some(header.interval_ns).filter(|&ns| ns > 0);
            }
            Body::Process(process) => {
                self.first_pid.get_or_insert(process.pid);
                self.exits.remove(&process.pid);
                self.processes.insert(process.pid, process.clone());
            }
            Body::Loop(found) => {
                let history = self.history(found.of);
                history.ended = found.state == LoopState::Ended;
                history.found = Some(found.clone());
                self.drop_old_ended_loops();
            }
            Body::Interval(interval) => {
                self.now_ns = self.now_ns.max(until(interval.figures.duration_ns));
                self.level = Some(interval.figures.level);
                self.overhead = interval.figures.overhead;
                self.lost = self.lost.max(interval.totals.lost);
                let history = self.history(interval.of);
                history.stalls = history.stalls.max(interval.totals.stalls);
                history.figures = Some(interval.figures.clone());
                history.findings = WasteByKind::default();
                let span = record.offset_ns..until(interval.figures.duration_ns);
                history.trend.note_interval(span, &interval.figures);
            }
            Body::Iteration(iteration) => {
                self.history(iteration.of).trend.note_iteration(record.offset_ns, iteration);
            }
            Body::Stall(stall) => {
                let until_ns = until(stall.duration_ns);
                self.culprits.note(stall);
                let stall = Arc::new(Stall { stacks: None, ..(**stall).clone() });
                let seen = || SeenStall { time: record.time, until_ns, stall: stall.clone() };
                self.now_ns = self.now_ns.max(until_ns);
                self.history(stall.of).note_stall(seen());
                self.history(stall.of).trend.note_stall(record.offset_ns..until_ns);
                self.note_example(seen());
                let same =
                    |it: &SeenStall| (it.stall.of.id, it.stall.id) == (stall.of.id, stall.id);
                self.stalls.retain(|known| !same(known));
                let at = self.stalls.partition_point(|known| known.time > record.time);
                self.stalls.insert(at, seen());
                self.stalls.truncate(STALLS_KEPT);
            }
            Body::Waste(waste) => {
                let history = self.history(waste.of);
                history.findings.note(waste);
                history.all_findings.note(waste);
            }
            Body::Profile(it) => self.history(it.of).profiles.note(record.offset_ns, it),
            Body::SyncIo(_) | Body::Snapshot(_) => {}
            Body::Waiting(found) => {
                let (current, worst) = self.waiting.entry(found.pid).or_default();
                *current = found.ongoing.then(|| Waiting::clone(found));
                waiting::keep_worst(worst, found);
            }
            Body::Threadpool(pool) => {
                self.whole_pools.entry(pool.pid).or_default().note(pool);
                // A process on uvloop may have two.
                let is_other = |it: &Threadpool| it.full && it.library != pool.library;
                if pool.full || !self.pools.get(&pool.pid).is_some_and(is_other) {
                    self.pools.insert(pool.pid, (**pool).clone());
                }
            }
            Body::Exit(exit) => {
                self.pools.remove(&exit.pid);
                self.exits.insert(exit.pid, exit.clone());
                let own = self.loops.values_mut().filter(|it| it.of.pid == exit.pid);
                own.for_each(|history| history.ended = true);
                self.drop_old_ended_loops();
            }
            Body::Summary(summary) => {
                self.lost = self.lost.max(summary.figures.lost);
                let history = self.history(summary.of);
                history.figures = Some(summary.figures.clone());
                (history.stalls, history.whole_hot) = (summary.stalls, summary.hot.clone());
                history.whole_routes.clone_from(&summary.routes);
                (history.summarised, history.ended) = (true, true);
                self.drop_old_ended_loops();
            }
        }
    }

    fn note_example(&mut self, seen: SeenStall) {
        let (key, stall) = (Key::of_stall(&seen.stall), &seen.stall);
        // A stall may change its culprit as it goes on, and then leaves its first group.
        self.examples.retain(|known, it| *known == key || it.stall.id != stall.id);
        let beats =
            |it: &SeenStall| it.stall.id == stall.id || it.stall.duration_ns < stall.duration_ns;
        if self.examples.get(&key).is_none_or(beats) {
            self.examples.insert(key, seen);
        }
        if self.examples.len() > EXAMPLES_KEPT {
            let listed: BTreeSet<_> = self.groups().iter().map(Key::of).collect();
            self.examples.retain(|key, _| listed.contains(key));
        }
    }

    /// The stalls of all loops by culprit, those that took the most time first.
    pub fn groups(&self) -> Vec<CulpritGroup> {
        self.culprits.top(usize::MAX)
    }

    /// The routes that have stalled any loop, with their shares of the busy time of late.
    pub fn stalled_routes(&self) -> Vec<RouteLoad> {
        let mut stalls = ByRoute::default();
        self.loops.values().for_each(|it| stalls.add_all(&it.stalled_routes.all()));
        let busy = BusyRoutes::of(self.loops.values().flat_map(|it| it.profiles.all()));
        routes::top(&stalls, &busy).into_iter().filter(|it| it.stalls > 0).collect()
    }

    /// The longest stall that is still known of a group.
    pub fn example(&self, key: &Key) -> Option<&SeenStall> {
        let recent = self.stalls.iter().filter(|it| Key::of_stall(&it.stall) == *key);
        recent.chain(self.examples.get(key)).max_by_key(|it| it.stall.duration_ns)
    }

    /// The waste of all loops over the whole trace, the most costly first.
    pub fn findings(&self) -> Vec<&Waste> {
        waste::ranked(self.loops.values().map(|it| &it.all_findings))
    }

    /// Whether a finding was made again in its loop's last interval.
    pub fn goes_on(&self, waste: &Waste) -> bool {
        let running = self.loops.get(&waste.of.id).filter(|history| !history.ended);
        running.is_some_and(|it| it.findings.contains(waste.kind))
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    /// What later Records refer to: the processes and the loops that have not ended.
    pub fn context_records(&self) -> impl Iterator<Item = Body> {
        let processes = self.processes().filter(|it| !self.exits.contains_key(&it.pid));
        let loops = self.loops.values().filter(|it| !it.ended).filter_map(|it| it.found.clone());
        processes.cloned().map(Body::Process).chain(loops.map(Body::Loop))
    }

    pub fn interval_ns(&self) -> u64 {
        self.interval_ns.unwrap_or(SECOND)
    }

    /// Whether nothing is left running.
    pub fn is_over(&self) -> bool {
        self.loops.values().all(|history| history.ended)
    }

    fn history(&mut self, of: LoopRef) -> &mut LoopHistory {
        let history = self.loops.entry(of.id).or_default();
        history.of = of;
        history
    }

    fn drop_old_ended_loops(&mut self) {
        let ended = self.loops.values().filter(|it| it.ended).map(|it| it.of.id);
        for id in ended.rev().skip(ENDED_LOOPS_KEPT).collect::<Vec<_>>() {
            self.loops.remove(&id);
        }
        self.exits.retain(|&pid, _| {
            let shown =
                Some(pid) == self.first_pid || self.loops.values().any(|it| it.of.pid == pid);
            if !shown {
                self.processes.remove(&pid);
                self.whole_pools.remove(&pid);
                self.waiting.remove(&pid);
            }
            shown
        });
    }

    /// In the order in which they were found, those that have ended last.
    pub fn loops(&self) -> Vec<&LoopHistory> {
        let mut loops: Vec<_> = self.loops.values().collect();
        loops.sort_by_key(|history| history.ended);
        loops
    }

    pub fn label(&self, of: LoopRef) -> String {
        self.loops.get(&of.id).map_or_else(|| words::loop_label(of, None), LoopHistory::label)
    }

    /// The process of a loop or, with no loop, the one that the user named.
    pub fn process(&self, of: Option<&LoopHistory>) -> Option<&Process> {
        self.processes.get(&of.map(|history| history.of.pid).or(self.first_pid)?)
    }

    /// Whether a stall is going on now, as far as is known.
    pub fn is_live(&self, seen: &SeenStall) -> bool {
        seen.stall.ongoing
            && !self.ended
            && self.now_ns.saturating_sub(seen.until_ns) < SILENCE_NS
            && self.loops.get(&seen.stall.of.id).is_some_and(|history| !history.ended)
    }

    pub fn diagnosis_of(&self, history: &LoopHistory) -> Diagnosis {
        let mut diagnosis = self.diagnosis_by_time(history);
        if let Some(figures) = &history.figures {
            let findings =
                if history.summarised { &history.all_findings } else { &history.findings };
            let routes =
                if history.summarised { &history.whole_routes } else { history.profiles.routes() };
            diagnosis = diagnosis
                .with_routes(figures, routes)
                .with_waste(figures, findings.worst())
                .with_failing_call(figures, true);
        }
        let pid = &history.of.pid;
        diagnosis = diagnosis.or_worse(Diagnosis::blind(self.process(Some(history))));
        diagnosis = diagnosis.or_worse(match history.summarised {
            true => self.whole_pools.get(pid).and_then(PoolDigest::diagnosis),
            false => self.pools.get(pid).and_then(pool::diagnosis),
        });
        diagnosis
            .with_waiting(self.waiting(history), history.figures.as_ref())
            .with_heap(history.heap())
    }

    /// The unanswered requests of a loop's process: now, or at their worst once it has ended.
    pub fn waiting(&self, history: &LoopHistory) -> Option<&Waiting> {
        let (current, worst) = self.waiting.get(&history.of.pid)?;
        if history.ended { Some(worst) } else { current.as_ref() }
    }

    fn diagnosis_by_time(&self, history: &LoopHistory) -> Diagnosis {
        let with_load = |diagnosis: Diagnosis, stall| match &history.figures {
            Some(figures) => diagnosis.with_load(figures, history.hot(), stall),
            None => diagnosis,
        };
        if let Some(seen) = history.last_stall.as_ref().filter(|seen| self.is_live(seen)) {
            return with_load(Diagnosis::blocked(&seen.stall), Some(&seen.stall));
        }
        if let Some(figures) = history.figures.as_ref().filter(|_| history.summarised) {
            return Diagnosis::of_trace(
                figures,
                history.hot(),
                history.stalls,
                history.longest.as_deref(),
            );
        }
        let count = self.recent(history).map(|(count, _)| count).sum();
        let longest =
            self.recent(history).map(|(_, stall)| &**stall).max_by_key(|it| it.duration_ns);
        match (longest, &history.figures) {
            (Some(_), _) => {
                let when = format!(" in the last {RECENT_SECONDS} s");
                with_load(Diagnosis::stalled(count, &when, longest), longest)
            }
            (None, Some(figures)) => Diagnosis::of_figures(figures, history.hot()),
            (None, None) => Diagnosis::unknown("Measuring…"),
        }
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let judged = self.loops.values().filter(|history| self.ended || !history.ended);
        let worst =
            Diagnosis::worst(judged.map(|it| (self.diagnosis_of(it), it.label())).collect());
        let worst = worst.unwrap_or_else(|| match (self.ended, self.loops.is_empty()) {
            (true, _) => Diagnosis::unknown("No event loop was seen"),
            (false, true) => Diagnosis::unknown("Looking for an event loop…"),
            (false, false) => Diagnosis::unknown("Every loop has ended"),
        });
        let of_exit = |exit: &Exit| {
            let mut own = self.loops.values().filter(|it| it.of.pid == exit.pid);
            Diagnosis::of_exit(exit, own.find_map(LoopHistory::heap))
        };
        let death = self.exits.values().find_map(of_exit);
        let worst =
            worst.or_worse(Diagnosis::blind(self.processes())).with_children(self.processes());
        let worst =
            match self.stalls.front().map(|it| (self.now_ns.saturating_sub(it.until_ns), it)) {
                Some((ago_ns @ ..REMEMBERED_NS, latest)) => {
                    let stalls =
                        self.loops.values().map(|it| it.stalls).fold(0, u64::saturating_add);
                    worst.with_earlier(stalls, ago_ns, &latest.stall)
                }
                _ => worst,
            };
        death.unwrap_or(worst)
    }

    /// Over the time that decides a loop's diagnosis, with a stall that goes on.
    pub fn longest_lag_ns(&self, history: &LoopHistory) -> Option<u64> {
        let latest = history.figures.as_ref().and_then(|it| it.lag_ns).map(|lag| lag.max);
        if history.summarised {
            return latest;
        }
        let since_ns = self.now_ns.saturating_sub(RECENT_SECONDS * SECOND);
        let intervals = history.trend.intervals.iter().filter(|it| it.span.end > since_ns);
        let live = history.last_stall.iter().filter(|seen| self.is_live(seen)).map(|it| &it.stall);
        let stalls = self.recent(history).map(|(_, stall)| stall).chain(live);
        let lags = intervals.filter_map(|it| it.longest_lag_ns);
        lags.chain(stalls.map(|it| it.duration_ns)).chain(latest).max()
    }

    /// For each recent second in which stalls ended: how many, and the longest.
    fn recent<'a>(
        &self,
        history: &'a LoopHistory,
    ) -> impl Iterator<Item = &'a (u64, Arc<Stall>)> + use<'a> {
        let since = (self.now_ns / SECOND).saturating_sub(RECENT_SECONDS);
        history.recent.range(since..).map(|(_, stalls)| stalls)
    }

    /// How the target ended, once it has. The daemon gives an identity, and has no one target.
    pub fn ending(&self) -> Option<String> {
        let target = self.process(None).filter(|it| it.identity.is_none())?;
        let exit = self.exits.get(&target.pid).filter(|_| self.ended)?;
        Some(format!("Process {} {}", exit.pid, words::exit(exit)))
    }

    #[cfg(test)]
    pub fn of(records: &[Record]) -> Self {
        let mut state = Self::default();
        records.iter().for_each(|record| state.apply(record));
        state
    }
}

impl LoopHistory {
    pub fn label(&self) -> String {
        words::loop_label(self.of, self.found.as_ref().map(|found| found.name.as_str()))
    }

    /// The heaviest code, for the time that `figures` are of or a little more.
    pub fn hot(&self) -> &[HotSpot] {
        if self.summarised { &self.whole_hot } else { self.profiles.hot() }
    }

    pub fn heap(&self) -> Option<&Heap> {
        self.figures.as_ref()?.heap.as_ref()
    }

    pub fn kind(&self) -> String {
        self.found.as_ref().map(words::loop_kind).unwrap_or_default()
    }

    fn note_stall(&mut self, seen: SeenStall) {
        let stall = &seen.stall;
        self.stalled_routes.note(stall);
        if self.last_stall.as_ref().is_none_or(|last| last.stall.id != stall.id) {
            self.stalls = self.stalls.saturating_add(1);
        }
        let beats = |it: &Stall| it.id == stall.id || it.duration_ns < stall.duration_ns;
        if self.longest.as_deref().is_none_or(beats) {
            self.longest = Some(stall.clone());
        }
        if !stall.ongoing {
            let second = seen.until_ns / SECOND;
            let (count, longest) = self.recent.entry(second).or_insert_with(|| (0, stall.clone()));
            *count += 1;
            if beats(longest) {
                *longest = stall.clone();
            }
            self.recent.retain(|&it, _| it + RECENT_SECONDS >= second);
        }
        self.last_stall = Some(seen);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::*;

    fn at(second: u64, record: Record) -> Record {
        Record { offset_ns: second * SECOND, ..record }
    }

    #[test]
    fn the_diagnosis_follows_a_loop_into_a_stall_and_out_again() {
        let healthy = "Healthy: 12% busy, p99 lag 1.3 ms";
        let twice = "Stalled 2 times in the last 10 s: longest 3.3 s in timers";
        let mut state = State::default();
        for (record, words) in [
            (process("node"), "Looking for an event loop…"),
            (found(1, "main"), "Measuring…"),
            (interval(1, 0.12, 0), healthy),
            (at(1, stall(1, 3_200, true)), "Blocked 3.2 s and counting in timers"),
            (at(1, stall(1, 3_300, false)), "Stalled once in the last 10 s: 3.3 s in timers"),
            (at(5, stall(2, 60, false)), twice),
            (at(9, interval(1, 0.12, 0)), twice),
            (
                at(15, interval(1, 0.12, 0)),
                "Healthy now: 12% busy, p99 lag 1.3 ms. Stalled 2 times, last 11 s ago: 60 ms in timers",
            ),
            // The Record of this one's end is lost.
            (at(16, stall(3, 100, true)), "Blocked 100 ms and counting in timers"),
            (at(1000, interval(1, 0.12, 0)), healthy),
            (at(1001, stall(4, 100, true)), "Blocked 100 ms and counting in timers"),
            (
                exit(),
                "Every loop has ended. Stalled 4 times, last <1 s ago: 100 ms in timers, end not seen",
            ),
        ] {
            state.apply(&record);
            assert_eq!(state.diagnosis().words, words);
        }
        assert_eq!((state.stalls.len(), state.loops()[0].stalls), (4, 4));
    }

    #[test]
    fn a_loop_that_counts_as_stalled_has_a_lag_as_long_as_that_stall() {
        let mut state = State::of(&[interval(1, 0.12, 0), at(1, stall(1, 200, false))]);
        for (second, word, lag_ms) in [(8, "Stalled", 200), (13, "Healthy", 4)] {
            state.apply(&at(second, interval(1, 0.12, 0)));
            assert!(state.diagnosis().words.starts_with(word));
            assert_eq!(state.longest_lag_ns(state.loops()[0]), Some(lag_ms * 1_000_000));
        }
    }

    #[test]
    fn waste_and_a_full_pool_are_the_diagnosis_while_they_last() {
        let mut state = State::of(&spin());
        assert!(state.diagnosis().words.starts_with("Wasting 96% of a core: leaving a ready fd"));
        state.apply(&interval(1, 0.12, 0));
        assert!(state.diagnosis().words.starts_with("Healthy"));
        assert!(state.loops()[0].findings.worst().is_none());
        state.apply(&full_pool());
        assert_eq!(state.diagnosis().words, "Thread pool full of crypto work");
    }

    #[test]
    fn the_end_of_one_of_the_daemons_processes_is_not_the_end_of_the_trace() {
        let ending = |first| State { ended: true, ..State::of(&[first, exit()]) }.ending();
        let mut found = process("node");
        assert!(ending(found.clone()).is_some_and(|words| words.starts_with("Process ")));
        if let Body::Process(process) = &mut found.body {
            process.identity = Some(crate::record::Identity::default());
        }
        assert_eq!(ending(found), None);
    }

    #[test]
    fn history_is_bounded() {
        let mut state = State::of(&[process("node")]);
        for n in 0..1_000 {
            state.apply(&at(n, interval(1, 0.5, 0)));
            state.apply(&at(n, stall(n, 60, false)));
            let (id, pid) = (LoopId(n as u32 + 2), Pid(n as u32 + 100));
            let of = LoopRef { id, pid, ..LoopRef::default() };
            for body in [
                Body::Process(Process { pid, ..Process::default() }),
                Body::Loop(Loop { of, ..Loop::default() }),
                Body::Exit(Exit { pid, ..Exit::default() }),
            ] {
                state.apply(&Record { body, ..exit() });
            }
        }
        let main = state.loops()[0];
        assert_eq!((main.stalls, main.recent.len()), (1_000, 11));
        assert_eq!((main.trend.intervals.len(), state.stalls.len()), (256, STALLS_KEPT));
        let kept = ENDED_LOOPS_KEPT;
        assert_eq!([state.loops.len(), state.processes.len()], [kept + 1, kept + 1]);
        assert_eq!(state.exits.len(), kept);
    }
}
