//! The summary that ends a trace: a diagnosis, a table of loops, waste, stalls, and limits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use jiff::Timestamp;

use super::diagnosis::Diagnosis;
use super::pool::PoolDigest;
use super::waste::{self, WasteByKind};
use super::{clean, explain, heap, profile, request, snapshot, waiting};
use crate::analysis::culprits::Culprits;
use crate::analysis::profile::Hot;
use crate::output::live::stream::Format;
use crate::output::report::Report;
use crate::output::words;
use crate::record::{
    Body, CulpritGroup, Exit, ExitReason, Level, LoopId, LoopRef, Pid, Process, Record, Snapshot,
    Stall, Summary, Waiting, Waste,
};

const LONGEST_STALLS: usize = 5;
const CULPRITS: usize = 10;
const HOT_SPOTS: usize = 10;
/// Functions with a smaller share of the busy time are not listed.
const LEAST_SHARE: f64 = 0.01;
/// Nor is any function of a loop that was busy for less.
const LEAST_PROFILED_NS: u64 = 100_000_000;
const ROUTES: usize = 10;
/// The fullest are listed.
const HEAPS: usize = 10;
const FINDINGS: usize = 10;
const STACK_LINES: usize = 8;
const HEAD: [&str; 10] =
    ["LOOP", "MODEL", "TRACED", "UTIL", "WASTE", "LAG P50", "P99", "MAX", "ITERATIONS", "STALLS"];

/// What the summary needs to remember of a trace. As a `Format` it prints only at the end.
#[derive(Default)]
pub struct Digest {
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

    pub fn culprits(&self) -> &Culprits {
        &self.culprits
    }

    pub fn findings(&self) -> Vec<&Waste> {
        waste::ranked(self.findings.values())
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let of_loop = |summary: &Summary| {
            let longest = self.longest.get(&summary.of.id).and_then(|stalls| stalls.first());
            let longest = longest.map(|(_, stall)| stall);
            let worst = self.findings.get(&summary.of.id).and_then(WasteByKind::worst);
            let diagnosis =
                Diagnosis::of_trace(&summary.figures, &summary.hot, summary.stalls, longest)
                    .with_routes(&summary.figures, &summary.routes)
                    .with_waste(&summary.figures, worst)
                    .with_failing_call(&summary.figures, false)
                    .or_worse(self.pools.get(&summary.of.pid).and_then(PoolDigest::diagnosis))
                    .with_waiting(self.waiting.get(&summary.of.pid), Some(&summary.figures))
                    .with_heap(summary.figures.heap.as_ref());
            (diagnosis, self.label(summary.of))
        };
        let of_exit = |exit: &Exit| {
            let mut own = self.summaries.values().filter(|it| it.of.pid == exit.pid);
            Diagnosis::of_exit(exit, own.find_map(|it| it.figures.heap.as_ref()))
        };
        (self.exits.values().find_map(of_exit))
            .or_else(|| Diagnosis::worst(self.summaries.values().map(of_loop).collect()))
            .or_else(|| snapshot::diagnosis(self.snapshots.values()))
            .unwrap_or_else(|| Diagnosis::unknown("No event loop was seen."))
            .or_worse(Diagnosis::blind(self.processes.values()))
    }

    /// Processes that have a loop or may hide one; or all of them, where that may explain why none
    /// has one.
    fn processes_of_note(&self) -> impl Iterator<Item = &Process> {
        let pids: BTreeSet<_> = self.summaries.values().map(|summary| summary.of.pid).collect();
        self.processes.values().filter(move |it| {
            pids.is_empty() || pids.contains(&it.pid) || Diagnosis::blind([*it]).is_some()
        })
    }

    /// The head, and a row for each loop.
    pub fn table(&self) -> Vec<[String; 10]> {
        let row = |Summary { of, figures, stalls, model, .. }: &Summary| {
            let lag = |ns: Option<u64>| ns.map_or(words::ABSENT.into(), words::duration);
            [
                self.label(*of),
                words::model(*model, self.threads.get(&of.id).copied()),
                words::duration(figures.duration_ns),
                words::percent(figures.utilization),
                waste::total_cost(figures).map_or(words::ABSENT.into(), words::percent),
                lag(figures.lag_ns.map(|it| it.p50)),
                lag(figures.lag_ns.map(|it| it.p99)),
                lag(figures.lag_ns.map(|it| it.max)),
                figures.iterations.map_or(words::ABSENT.into(), |count| count.to_string()),
                stalls.to_string(),
            ]
        };
        [HEAD.map(String::from)].into_iter().chain(self.summaries.values().map(row)).collect()
    }

    /// The titles and lines of the sections that have any.
    pub fn sections(&self) -> impl Iterator<Item = (&'static str, Vec<String>)> {
        let all = [
            ("Snapshot", snapshot::lines(self.snapshots.values())),
            ("Waiting", self.waiting_lines()),
            ("Busy time", self.hot_lines()),
            ("Routes", self.route_lines()),
            ("Wall time", self.phase_lines()),
            ("Poll efficiency", self.efficiency_lines()),
            ("Waste", self.waste_lines()),
            ("Culprits", self.culprit_lines()),
            ("Longest stalls", self.stall_lines()),
            ("Thread pool", self.pool_lines()),
            ("Memory", self.memory_lines()),
            ("Processes", self.process_lines()),
            ("Limits", self.limit_lines()),
            ("Recording", self.gaps.clone()),
        ];
        all.into_iter().filter(|(_, lines)| !lines.is_empty())
    }

    /// That on saturated stalls names the heaviest code of the busiest loop that had some.
    pub fn advice(&self, group: &CulpritGroup) -> String {
        let is_saturated = |id| self.longest.get(id).into_iter().flatten().any(|it| it.1.saturated);
        let loops = self.summaries.iter().filter(|(id, _)| is_saturated(id));
        let busiest = loops.map(|(_, it)| it).max_by_key(|it| it.figures.busy_ns);
        explain::advice(group, busiest.map_or(&[], |it| &it.hot))
    }

    fn hot_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Summary { of, figures, hot, .. } in self.summaries.values() {
            let Some(basis) = self.hot.get(&of.id).filter(|_| figures.busy_ns >= LEAST_PROFILED_NS)
            else {
                continue;
            };
            lines.push(format!("{}  {}", self.label(*of), profile::basis(basis)));
            let listed = hot.iter().take(HOT_SPOTS).filter(|spot| spot.share >= LEAST_SHARE);
            lines.extend(listed.map(|spot| format!("  {}", profile::line(spot))));
        }
        lines
    }

    fn route_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Summary { of, figures, routes, .. } in self.summaries.values() {
            let own = request::lines(routes, ROUTES);
            if !own.is_empty()
                && (figures.busy_ns >= LEAST_PROFILED_NS || routes.iter().any(|it| it.stalls > 0))
            {
                let has_patterns = routes.iter().any(|it| it.route.pattern.is_some());
                let note =
                    if has_patterns { "~ estimated from samples" } else { request::NO_PATTERN };
                lines.push(format!("{}  {note}", self.label(*of)));
                lines.extend(own.iter().map(|line| format!("  {line}")));
            }
        }
        lines
    }

    fn phase_lines(&self) -> Vec<String> {
        let line = |Summary { of, figures, .. }: &Summary| {
            let phases = words::phase_shares(figures, usize::MAX)?;
            let wait = words::percent(words::share(figures.poll_wait_ns, figures.duration_ns));
            Some(format!("{}  poll wait {wait}, {phases}", self.label(*of)))
        };
        self.summaries.values().filter_map(line).collect()
    }

    fn efficiency_lines(&self) -> Vec<String> {
        let line = |Summary { of, figures, model, .. }: &Summary| {
            Some(format!("{}  {}", self.label(*of), waste::efficiency(figures, *model)?))
        };
        self.summaries.values().filter_map(line).collect()
    }

    fn waste_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for finding in self.findings().into_iter().take(FINDINGS) {
            let (label, span) = (self.label(finding.of), words::duration(finding.duration_ns));
            lines.push(format!("{label}  for {span}, {}", waste::headline(finding)));
            let explanation = waste::explanation(finding, STACK_LINES);
            lines.extend(explanation.iter().map(|line| format!("  {line}")));
        }
        lines
    }

    fn stall_lines(&self) -> Vec<String> {
        let mut stalls: Vec<_> = self.longest.values().flatten().collect();
        stalls.sort_by_key(|(_, stall)| Reverse(stall.duration_ns));
        let line = |(time, stall): &(Timestamp, Stall)| {
            let (time, label) = (words::clock(*time), self.label(stall.of));
            format!("{time}  {label}  {}", words::past_stall(stall))
        };
        let mut lines: Vec<_> = stalls.iter().copied().take(LONGEST_STALLS).map(line).collect();
        if let Some((_, longest)) = stalls.first() {
            let explanation = explain::explanation(longest, STACK_LINES);
            lines.splice(1..1, explanation.iter().map(|line| format!("  {line}")));
        }
        lines
    }

    fn culprit_lines(&self) -> Vec<String> {
        let groups = explain::informative(self.culprits.top(CULPRITS));
        let lines = |it: &CulpritGroup| [explain::group(it), format!("  {}", self.advice(it))];
        groups.iter().flat_map(lines).collect()
    }

    fn waiting_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (pid, found) in self.waiting.iter().filter(|(_, it)| it.ongoing || it.is_stuck()) {
            lines.push(format!("{pid}  {}", waiting::headline(found)));
            lines.extend(waiting::explanation(found).iter().map(|line| format!("  {line}")));
        }
        lines
    }

    fn memory_lines(&self) -> Vec<String> {
        let mut heaps: Vec<_> =
            self.summaries.values().filter_map(|it| Some((it.of, it.figures.heap?))).collect();
        heaps.sort_by_key(|(_, it)| {
            Reverse(it.used_bytes.saturating_mul(1000) / it.limit_bytes.max(1))
        });
        let near = heaps.iter().any(|(_, it)| it.is_near_limit()).then_some(ExitReason::HeapLimit);
        let reason = self.exits.values().find_map(|it| it.reason).or(near);
        let lines = heaps
            .iter()
            .take(HEAPS)
            .map(|(of, it)| format!("{}  {}", self.label(*of), heap::line(it)));
        lines.chain(reason.map(|it| heap::advice(it).into())).collect()
    }

    fn pool_lines(&self) -> Vec<String> {
        self.pools.iter().map(|(pid, pool)| format!("{pid}  {}", pool.words())).collect()
    }

    fn process_lines(&self) -> Vec<String> {
        let line = |process: &Process| {
            let exit = self.exits.get(&process.pid).map(|it| format!(" {}", words::exit(it)));
            format!("{}  {}{}", process.pid, words::process(process), exit.unwrap_or_default())
        };
        self.processes_of_note().map(line).collect()
    }

    fn limit_lines(&self) -> Vec<String> {
        let limits: BTreeSet<_> =
            self.processes_of_note().flat_map(|it| it.limits.sentences()).collect();
        // Each summary counts the losses of the whole trace.
        let lost = self.summaries.values().map(|it| it.figures.lost).max().filter(|&lost| lost > 0);
        let lost = lost.map(|lost| format!("{}: some detail is missing.", words::lost(lost)));
        let light =
            self.summaries.values().map(|it| &it.figures).find(|it| it.level == Level::Light);
        let sampled = light.map(|it| {
            let fields = it.sampled.iter().map(|(field, &share)| {
                let name = field.trim_end_matches("_ns").replace('_', " ");
                format!("{} {}", clean(&name), words::percent(share))
            });
            let coverage = match it.sampled.is_empty() {
                true => "no calls or phases were seen".into(),
                false => format!("sampled, with coverage: {}", Vec::from_iter(fields).join(", ")),
            };
            format!("Traced at {}; {coverage}.", words::level(it.level, it.overhead))
        });
        lost.into_iter().chain(sampled).chain(limits.into_iter().map(clean)).collect()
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
            Body::Summary(it) => drop(self.summaries.insert(it.of.id, (**it).clone())),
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
        if !self.summaries.is_empty() {
            writeln!(out, "\n{}", words::columns(&self.table(), 1..usize::MAX).join("\n"))?;
        }
        for (title, lines) in self.sections() {
            writeln!(out, "\n{title}\n  {}", lines.join("\n  "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::*;

    fn summarise(records: &[Record]) -> String {
        let (mut digest, mut out) = (Digest::default(), Vec::new());
        records.iter().for_each(|record| digest.note(record));
        digest.end(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_the_last_record_of_a_stall_counts() {
        let records = [
            process("node app.js"),
            found(1, "main"),
            stall(1, 100, true),
            stall(1, 200, false),
            stall(2, 150, true),
            exit(),
            summary(2),
        ];
        let expected = "\
loopscope summary: Stalled 2 times in 1.0 s: longest 200 ms in timers

LOOP     MODEL  TRACED  UTIL  WASTE  LAG P50     P99     MAX  ITERATIONS  STALLS
main 42  epoll   1.0 s   40%      -    20 µs  1.3 ms  4.0 ms         840       2

Wall time
  main 42  poll wait 60%, timers 30%, poll 10%

Longest stalls
  00:00:00.000Z  main 42  200 ms in timers
  00:00:00.000Z  main 42  150 ms in timers, end not seen

Processes
  42  node app.js (node 20.1.0) was killed by SIGKILL

Limits
  3 events lost: some detail is missing.
  No stacks are taken.
";
        assert_eq!(summarise(&records), expected);
    }

    #[test]
    fn culprits_are_listed_with_their_advice_and_the_longest_stall_with_its_stack() {
        let again = Stall { id: 2, duration_ns: 800_000_000, ..explained() };
        let summary = summarise(&[of_stall(explained()), of_stall(again), summary(2)]);
        let group = "Culprits\n  renderReport (/app/report.js:41:7), on CPU: \
                     2 stalls, total 4.0 s, worst 3.2 s\n    A large JSON value";
        assert!(summary.contains(group), "{summary}");
        assert_eq!(summary.matches("at <anonymous> (/app/server.js:9:3)").count(), 1, "{summary}");
    }

    #[test]
    fn a_full_thread_pool_is_not_healthy() {
        let summary = summarise(&[full_pool(), full_pool(), summary(0)]);
        let diagnosis = "loopscope summary: Thread pool full of crypto work for 2.0 s\n";
        assert!(summary.starts_with(diagnosis), "{summary}");
    }

    #[test]
    fn a_trace_without_a_loop_says_so_with_the_limits() {
        let summary = summarise(&[process("sleep")]);
        assert!(summary.contains("No event loop was seen."), "{summary}");
        assert!(summary.contains("No stacks are taken."), "{summary}");
    }
}
