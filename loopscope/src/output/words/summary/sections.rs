//! The summary's table of loops and its sections, each of bounded length.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Digest;
use crate::output::words::diagnosis::Severity;
use crate::output::words::{
    self, clean, count, explain, heap, profile, request, snapshot, waiting, waste,
};
use crate::record::{CulpritGroup, ExitReason, Level, LimitKind, Process, Stall, Summary};

/// The rows of a list of loops, processes, culprits, functions or routes.
pub const LISTED: usize = 10;
/// So many loops, the worst, have a list of their own in a section.
const LOOPS_IN_FULL: usize = 3;
pub const LONGEST_STALLS: usize = 5;
/// So many culprits have their source lines.
const WITH_SOURCE: usize = 5;
/// Functions with a smaller share of the busy time are not listed.
const LEAST_SHARE: f64 = 0.01;
/// Nor is any function of a loop that was busy for less.
const LEAST_PROFILED_NS: u64 = 100_000_000;
const STACK_LINES: usize = 8;
const LIMITS: usize = 20;
const PROCESS_WIDTH: usize = 40;
const HEAD: [&str; 11] = [
    "LOOP",
    "MODEL",
    "TRACED",
    "UTIL",
    "WASTE",
    "LAG P50",
    "P99",
    "MAX",
    "ITERATIONS",
    "STALLS",
    "PROCESS",
];

/// A title and its lines.
pub type Section = (&'static str, Vec<String>);

/// The lines of the first `most` items, and then how many were left out.
fn bounded(items: impl IntoIterator<Item = Vec<String>>, most: usize, noun: &str) -> Vec<String> {
    let mut items = items.into_iter().filter(|lines| !lines.is_empty());
    let mut lines: Vec<_> = items.by_ref().take(most).flatten().collect();
    lines.extend(Some(items.count() as u64).filter(|&it| it > 0).map(|it| more(it, noun)));
    lines
}

fn more(left: u64, noun: &str) -> String {
    let plural = if left > 1 && noun.ends_with('s') { "e" } else { "" };
    format!("and {}", count(left, &format!("more {noun}{plural}")))
}

fn under(first: String, rest: impl IntoIterator<Item = String>) -> Vec<String> {
    [first].into_iter().chain(rest.into_iter().map(|line| format!("  {line}"))).collect()
}

impl Digest {
    /// The head and a row for each of the worst loops; and a line on the others.
    pub fn table(&self, most: usize) -> (Vec<[String; 11]>, Option<String>) {
        let row = |Summary { of, figures, stalls, model, .. }: &Summary| {
            let lag = |ns: Option<u64>| ns.map_or(words::ABSENT.into(), words::duration);
            let process = self.processes.get(&of.pid).map(|it| words::cut(&it.name, PROCESS_WIDTH));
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
                clean(process.as_deref().unwrap_or(words::ABSENT)),
            ]
        };
        let loops = self.worst_first();
        let (shown, rest) = loops.split_at(most.min(loops.len()));
        let stalls = rest.iter().map(|it| it.stalls).fold(0, u64::saturating_add);
        let busiest = rest.iter().map(|it| it.figures.utilization).reduce(f64::max);
        let rest = busiest.map(|busiest| {
            let (loops, stalls) = (more(rest.len() as u64, "loop"), count(stalls, "stall"));
            format!("{loops}, with {stalls} and at most {} busy", words::percent(busiest))
        });
        ([HEAD.map(String::from)].into_iter().chain(shown.iter().copied().map(row)).collect(), rest)
    }

    /// Those that have any lines: the ones that explain the diagnosis, and the others.
    pub fn sections(&self) -> [Vec<Section>; 2] {
        let loops = &self.worst_first();
        let mut memory = self.memory_lines();
        let is_out_of_memory = self.diagnosis().severity == Severity::OutOfMemory;
        let leading = vec![
            ("Snapshot", snapshot::lines(self.snapshots.values())),
            ("Memory", if is_out_of_memory { std::mem::take(&mut memory) } else { Vec::new() }),
            ("Waiting", self.waiting_lines()),
            ("Culprits", self.culprit_lines()),
            ("Waste", self.waste_lines()),
            ("Busy time", self.hot_lines(loops)),
            ("Source maps", self.limits(|kind| kind == LimitKind::Minified)),
            ("Routes", self.route_lines(loops)),
        ];
        let others = vec![
            ("Longest stalls", self.stall_lines()),
            ("Thread pool", self.pool_lines()),
            ("Memory", memory),
            ("Wall time", self.phase_lines(loops)),
            ("Poll efficiency", self.efficiency_lines(loops)),
            ("Processes", self.process_lines()),
            ("Limits", self.limit_lines()),
            ("Recording", self.gaps.clone()),
        ];
        [leading, others].map(|all| all.into_iter().filter(|it| !it.1.is_empty()).collect())
    }

    /// That on saturated stalls names the heaviest code of the busiest loop that had some.
    pub fn advice(&self, group: &CulpritGroup) -> String {
        let is_saturated = |id| self.longest.get(id).into_iter().flatten().any(|it| it.1.saturated);
        let loops = self.summaries.iter().filter(|(id, _)| is_saturated(id));
        let busiest = loops.map(|(_, it)| it).max_by_key(|it| it.figures.busy_ns);
        explain::advice(group, busiest.map_or(&[], |it| &it.hot))
    }

    fn hot_lines(&self, loops: &[&Summary]) -> Vec<String> {
        let of_loop = |Summary { of, figures, hot, .. }: &Summary| {
            let basis = self.hot.get(&of.id).filter(|_| figures.busy_ns >= LEAST_PROFILED_NS)?;
            let listed = hot.iter().take(LISTED).filter(|spot| spot.share >= LEAST_SHARE);
            let first = format!("{}  {}", self.label(*of), profile::basis(basis));
            Some(under(first, listed.map(profile::line)))
        };
        bounded(loops.iter().copied().filter_map(of_loop), LOOPS_IN_FULL, "loop")
    }

    fn route_lines(&self, loops: &[&Summary]) -> Vec<String> {
        let of_loop = |Summary { of, figures, routes, .. }: &Summary| {
            let own = Some(request::lines(routes, LISTED)).filter(|own| !own.is_empty())?;
            let has_patterns = routes.iter().any(|it| it.route.pattern.is_some());
            let note = if has_patterns { "~ estimated from samples" } else { request::NO_PATTERN };
            (figures.busy_ns >= LEAST_PROFILED_NS || routes.iter().any(|it| it.stalls > 0))
                .then(|| under(format!("{}  {note}", self.label(*of)), own))
        };
        bounded(loops.iter().copied().filter_map(of_loop), LOOPS_IN_FULL, "loop")
    }

    fn phase_lines(&self, loops: &[&Summary]) -> Vec<String> {
        let line = |Summary { of, figures, .. }: &Summary| {
            let phases = words::phase_shares(figures, usize::MAX)?;
            let wait = words::percent(words::share(figures.poll_wait_ns, figures.duration_ns));
            Some(vec![format!("{}  poll wait {wait}, {phases}", self.label(*of))])
        };
        bounded(loops.iter().copied().filter_map(line), LOOPS_IN_FULL, "loop")
    }

    fn efficiency_lines(&self, loops: &[&Summary]) -> Vec<String> {
        let line = |Summary { of, figures, model, .. }: &Summary| {
            Some(vec![format!("{}  {}", self.label(*of), waste::efficiency(figures, *model)?)])
        };
        bounded(loops.iter().copied().filter_map(line), LOOPS_IN_FULL, "loop")
    }

    fn waste_lines(&self) -> Vec<String> {
        let lines = self.findings().into_iter().map(|finding| {
            let (label, span) = (self.label(finding.of), words::duration(finding.duration_ns));
            let source = explain::source(finding.culprit.as_ref(), finding.source.as_ref());
            let first = format!("{label}  for {span}, {}", waste::headline(finding));
            under(first, [source, waste::explanation(finding, STACK_LINES)].concat())
        });
        bounded(lines, LISTED, "finding")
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
        let lines = |(at, group): (usize, &CulpritGroup)| {
            let source = explain::group_source(group).into_iter().filter(|_| at < WITH_SOURCE);
            under(explain::group(group), source.chain([self.advice(group)]))
        };
        bounded(self.groups().iter().enumerate().map(lines), LISTED, "culprit")
    }

    fn waiting_lines(&self) -> Vec<String> {
        let mut all: Vec<_> =
            self.waiting.values().filter(|it| it.ongoing || it.is_stuck()).collect();
        all.sort_by_key(|it| Reverse((it.is_stuck(), it.requests)));
        let lines = all.into_iter().map(|it| {
            let advice = it.is_stuck().then(|| waiting::advice(it).to_owned());
            let rest = waiting::explanation(it).into_iter().chain(advice);
            under(format!("{}  {}", it.pid, waiting::headline(it)), rest)
        });
        bounded(lines, LOOPS_IN_FULL, "process")
    }

    /// The fullest heaps come first.
    fn memory_lines(&self) -> Vec<String> {
        let mut heaps: Vec<_> =
            self.summaries.values().filter_map(|it| Some((it.of, it.figures.heap?))).collect();
        heaps.sort_by_key(|(_, it)| {
            Reverse(it.used_bytes.saturating_mul(1000) / it.limit_bytes.max(1))
        });
        let near = heaps.iter().any(|(_, it)| it.is_near_limit()).then_some(ExitReason::HeapLimit);
        let reason = self.exits.values().find_map(|it| it.reason).or(near);
        let lines =
            heaps.iter().map(|(of, it)| vec![format!("{}  {}", self.label(*of), heap::line(it))]);
        let mut lines = bounded(lines, LOOPS_IN_FULL, "heap");
        lines.extend(reason.map(|it| heap::advice(it).into()));
        lines
    }

    fn pool_lines(&self) -> Vec<String> {
        let mut used: Vec<_> = self.pools.iter().filter(|(_, pool)| pool.was_used()).collect();
        used.sort_by_cached_key(|(_, pool)| pool.diagnosis().is_none());
        let lines = used.into_iter().map(|(pid, pool)| vec![format!("{pid}  {}", pool.words())]);
        bounded(lines, LISTED, "pool")
    }

    /// Those that a signal has killed come first.
    fn process_lines(&self) -> Vec<String> {
        let line = |process: &Process| {
            let exit = self.exits.get(&process.pid).map(|it| format!(" {}", words::exit(it)));
            vec![format!(
                "{}  {}{}",
                process.pid,
                words::process(process),
                exit.unwrap_or_default()
            )]
        };
        let mut all: Vec<_> = self.processes_of_note().collect();
        all.sort_by_key(|it| self.exits.get(&it.pid).is_none_or(|exit| exit.signal.is_none()));
        bounded(all.into_iter().map(line), LISTED, "process")
    }

    pub fn limits(&self, is_wanted: impl Fn(LimitKind) -> bool) -> Vec<String> {
        let all = self.processes_of_note().flat_map(|it| &it.limits.0);
        let sentences: BTreeSet<_> =
            all.filter(|it| is_wanted(it.kind)).map(|it| &it.text).collect();
        bounded(sentences.into_iter().map(|it| vec![clean(it)]), LIMITS, "limit")
    }

    fn limit_lines(&self) -> Vec<String> {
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
        lost.into_iter()
            .chain(sampled)
            .chain(self.limits(|kind| kind != LimitKind::Minified))
            .collect()
    }
}
