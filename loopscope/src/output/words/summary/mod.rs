//! The summary that ends a trace. It leads with the diagnosis, the service and what explains that.

mod sections;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use jiff::Timestamp;

pub use self::sections::LISTED;
use self::sections::LONGEST_STALLS;
use super::diagnosis::{Diagnosis, OVERLOADED, Severity};
use super::pool::PoolDigest;
use super::waste::{self, WasteByKind};
use super::{explain, heap, snapshot, waiting};
use crate::analysis::culprits::Culprits;
use crate::analysis::profile::Hot;
use crate::output::live::stream::Format;
use crate::output::report::Report;
use crate::output::words;
use crate::record::{
    Body, CulpritGroup, Exit, ExitReason, LoopId, LoopRef, Pid, Process, Record, Snapshot, Stall,
    Summary, Waiting, Waste,
};

const OVERLOAD_ADVICE: &str = "Make its heaviest code cheaper, add processes, or shed load.";

/// What the summary needs to remember of a trace. As a `Format` it prints only at the end.
#[derive(Default)]
pub struct Digest {
    /// When the trace began, and on which host.
    began: Option<(Timestamp, Option<String>)>,
    end_ns: u64,
    processes: BTreeMap<Pid, Process>,
    exits: BTreeMap<Pid, Exit>,
    /// The worst of each process.
    waiting: BTreeMap<Pid, Waiting>,
    snapshots: BTreeMap<LoopId, Snapshot>,
    pools: BTreeMap<Pid, PoolDigest>,
    names: HashMap<LoopId, String>,
    /// The most threads that each folded row has had.
    threads: HashMap<LoopId, u32>,
    findings: BTreeMap<LoopId, WasteByKind>,
    summaries: BTreeMap<LoopId, Summary>,
    /// Of each loop, the longest first.
    longest: BTreeMap<LoopId, Vec<(Timestamp, Stall)>>,
    culprits: Culprits,
    hot: HashMap<LoopId, Hot>,
    /// What a recording lacks.
    gaps: Vec<String>,
}

impl Digest {
    pub fn label(&self, of: LoopRef) -> String {
        words::loop_label(of, self.names.get(&of.id).map(String::as_str))
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    /// The stalls by their culprit, the largest group first.
    pub fn groups(&self) -> Vec<CulpritGroup> {
        explain::informative(self.culprits.top(usize::MAX))
    }

    pub fn findings(&self) -> Vec<&Waste> {
        waste::ranked(self.findings.values())
    }

    fn diagnosis_of(
        &self,
        Summary { of, figures, hot, stalls, routes, .. }: &Summary,
    ) -> Diagnosis {
        let longest = self.longest.get(&of.id).and_then(|stalls| stalls.first());
        Diagnosis::of_trace(figures, hot, *stalls, longest.map(|(_, stall)| stall))
            .with_routes(figures, routes)
            .with_waste(figures, self.findings.get(&of.id).and_then(WasteByKind::worst))
            .with_failing_call(figures, false)
            .or_worse(self.pools.get(&of.pid).and_then(PoolDigest::diagnosis))
            .with_waiting(self.waiting.get(&of.pid), Some(figures))
            .with_heap(figures.heap.as_ref())
    }

    fn worst_first(&self) -> Vec<&Summary> {
        let mut loops: Vec<_> = self.summaries.values().collect();
        loops.sort_by_cached_key(|it| Reverse(self.diagnosis_of(it).rank()));
        loops
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let of_loop = |summary: &Summary| (self.diagnosis_of(summary), self.label(summary.of));
        let of_exit = |exit: &Exit| {
            let mut own = self.summaries.values().filter(|it| it.of.pid == exit.pid);
            Diagnosis::of_exit(exit, own.find_map(|it| it.figures.heap.as_ref()))
        };
        (self.exits.values().filter(|it| it.reason.is_some()).find_map(of_exit))
            .or_else(|| Diagnosis::worst(self.summaries.values().map(of_loop).collect()))
            .or_else(|| snapshot::diagnosis(self.snapshots.values()))
            .unwrap_or_else(|| Diagnosis::unknown("No event loop was seen."))
            .or_worse(Diagnosis::blind(self.processes.values()))
            .with_children(self.processes.values())
    }

    /// The process that the diagnosis is about: `shop, node server.js (node 20.1.0), pid 42`.
    pub fn service(&self) -> Option<String> {
        let died = self.exits.values().find(|it| it.reason.is_some()).map(|it| it.pid);
        let pid = died.or_else(|| Some(self.worst_first().first()?.of.pid));
        let process =
            self.processes.get(&pid.or_else(|| self.processes.keys().next().copied())?)?;
        let service =
            process.identity.as_ref().map(|it| format!("{}, ", explain::text(&it.service)));
        let others = match self.processes_of_note().count() {
            ..=1 => String::new(),
            all => format!(", of {all} processes"),
        };
        let (service, program) = (service.unwrap_or_default(), words::process(process));
        Some(format!("{service}{program}, pid {}{others}", process.pid))
    }

    pub fn host(&self) -> Option<String> {
        self.began.as_ref()?.1.as_deref().map(explain::text)
    }

    /// `2026-01-01 03:12:45 UTC, for 20 s`
    pub fn when(&self) -> Option<String> {
        let span = (self.end_ns > 0).then(|| format!(", for {}", words::duration(self.end_ns)));
        let time = self.began.as_ref()?.0.strftime("%Y-%m-%d %H:%M:%S UTC");
        Some(format!("{time}{}", span.unwrap_or_default()))
    }

    /// Where the trouble of the diagnosis is, and what usually fixes it, as far as each is known.
    pub fn place_and_fix(&self) -> (Option<String>, Option<String>) {
        let worst = self.worst_first().first().copied();
        let hottest = worst.and_then(|it| it.hot.first()).map(|it| explain::in_full(&it.culprit));
        match self.diagnosis().severity {
            Severity::OutOfMemory => {
                let reason = self.exits.values().find_map(|it| it.reason);
                (None, Some(heap::advice(reason.unwrap_or(ExitReason::HeapLimit)).into()))
            }
            Severity::Stuck => {
                let found = worst.and_then(|it| self.waiting.get(&it.of.pid));
                (found.and_then(waiting::place), found.map(|it| waiting::advice(it).into()))
            }
            Severity::Stalled | Severity::Blocked => {
                let group = self.groups().into_iter().max_by_key(|it| it.worst_ns);
                let place = group.as_ref().map(|it| match hottest.filter(|_| it.saturated) {
                    Some(hottest) => hottest,
                    None => explain::group(it),
                });
                (place, group.map(|it| self.advice(&it)))
            }
            Severity::Wasting => {
                let found = self.findings().first().copied();
                let place = found.and_then(|it| it.culprit.as_ref()).map(explain::in_full);
                (place, found.map(|it| words::clean(&it.advice)))
            }
            Severity::Strained if worst.is_some_and(|it| it.figures.utilization >= OVERLOADED) => {
                (hottest, Some(OVERLOAD_ADVICE.into()))
            }
            Severity::Strained => match worst.and_then(|it| self.pools.get(&it.of.pid)) {
                Some(pool) if pool.diagnosis().is_some() => (None, Some(pool.words())),
                _ => (hottest, None),
            },
            Severity::Unknown | Severity::Healthy | Severity::Blind => (None, None),
        }
    }

    /// When the longest stall began.
    pub fn longest_at(&self) -> Option<Timestamp> {
        self.longest.values().flatten().max_by_key(|(_, it)| it.duration_ns).map(|(time, _)| *time)
    }

    /// Processes that have a loop or may hide one; or all of them, where that may explain why none
    /// has one.
    fn processes_of_note(&self) -> impl Iterator<Item = &Process> {
        let pids: BTreeSet<_> = self.summaries.values().map(|summary| summary.of.pid).collect();
        self.processes.values().filter(move |it| {
            pids.is_empty() || pids.contains(&it.pid) || Diagnosis::blind([*it]).is_some()
        })
    }
}

impl Format for Digest {
    fn record(&mut self, record: &Record, _lines: &mut Vec<u8>) -> io::Result<()> {
        self.note(record);
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.finish(out)
    }
}

impl Report for Digest {
    fn note(&mut self, record: &Record) {
        match &record.body {
            Body::Header(header) => self.began = Some((record.time, header.host.clone())),
            Body::Process(process) => drop(self.processes.insert(process.pid, process.clone())),
            Body::Exit(exit) => drop(self.exits.insert(exit.pid, exit.clone())),
            Body::Loop(found) => {
                self.names.insert(found.of.id, found.name.clone());
                if let Some(threads) = found.threads {
                    let most = self.threads.entry(found.of.id).or_default();
                    *most = threads.max(*most);
                }
            }
            Body::Waste(it) => self.findings.entry(it.of.id).or_default().note(it),
            Body::Profile(it) => self.hot.entry(it.of.id).or_default().note(it),
            Body::Summary(it) => {
                self.end_ns =
                    self.end_ns.max(record.offset_ns.saturating_add(it.figures.duration_ns));
                self.summaries.insert(it.of.id, (**it).clone());
            }
            Body::Snapshot(it) => drop(self.snapshots.insert(it.of.id, (**it).clone())),
            Body::Waiting(it) => waiting::keep_worst(self.waiting.entry(it.pid).or_default(), it),
            Body::Threadpool(pool) => self.pools.entry(pool.pid).or_default().note(pool),
            Body::Stall(stall) => {
                self.culprits.note(stall);
                let longest = self.longest.entry(stall.of.id).or_default();
                longest.retain(|(_, known)| known.id != stall.id);
                longest.push((record.time, Stall { stacks: None, ..(**stall).clone() }));
                longest.sort_by_key(|(_, it)| Reverse(it.duration_ns));
                longest.truncate(LONGEST_STALLS);
            }
            _ => {}
        }
    }

    fn take_gaps(&mut self, gaps: &mut Vec<String>) {
        self.gaps.append(gaps);
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "loopscope summary: {}", self.diagnosis().words)?;
        let about = [self.service(), self.host().map(|it| format!("on {it}")), self.when()];
        if let Some(about) = about.into_iter().flatten().reduce(|all, it| format!("{all}; {it}")) {
            writeln!(out, "{about}")?;
        }
        let ([leading, others], (table, rest)) = (self.sections(), self.table(LISTED));
        let table = [words::columns(&table, 1..10), Vec::from_iter(rest)].concat().join("\n");
        let section =
            |(title, lines): (_, Vec<String>)| format!("{title}\n  {}", lines.join("\n  "));
        let table = Some(table).filter(|_| !self.summaries.is_empty());
        let mut parts =
            leading.into_iter().map(section).chain(table).chain(others.into_iter().map(section));
        parts.try_for_each(|part| writeln!(out, "\n{part}"))
    }
}
