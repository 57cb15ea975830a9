//! The name, the help and the series of each metric of the targets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Registry;
use super::model::Kind::{self, Counter, Gauge, Histogram};
use super::model::{Family, Series, Value};
use super::sums::{DEATHS, Loops, Sums, seconds};
use crate::record::{Heap, Pid};

/// A stall that goes on is reported every second. Later than that, nothing says that it still does.
const MOST_EXTRAPOLATED: Duration = Duration::from_millis(1500);

/// What the processes of a source are doing now.
#[derive(Default)]
struct Current {
    pids: Vec<Pid>,
    utilization: Option<f64>,
    /// By whether they are in start-up.
    stalled: [f64; 2],
    /// By whether they are stuck.
    waiting: [f64; 2],
    heaps: Vec<Heap>,
}

type Labels = Vec<(&'static str, String)>;
type Points = Vec<(Labels, Value)>;
type Read = fn(&Sums, &Current) -> Points;

fn plain(value: Option<Value>) -> Points {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

fn by<K: ToString>(label: &'static str, values: impl IntoIterator<Item = (K, f64)>) -> Points {
    let point = |(key, value): (K, _)| (vec![(label, key.to_string())], Value::Number(value));
    values.into_iter().map(point).collect()
}

fn by_function(times_ns: impl IntoIterator<Item = ((String, String), u64)>) -> Points {
    let point = |((function, file), ns)| {
        (vec![("function", function), ("file", file)], Value::Number(seconds(ns)))
    };
    times_ns.into_iter().map(point).collect()
}

fn by_route(values: impl IntoIterator<Item = ((String, String), f64)>) -> Points {
    let point = |((method, route), value)| {
        (vec![("method", method), ("route", route)], Value::Number(value))
    };
    values.into_iter().map(point).collect()
}

fn by_loop(sums: &Sums, read: fn(&Loops) -> Option<Value>) -> Points {
    let name = |is_main| if is_main { "main" } else { "other" };
    let point = |(&is_main, loops)| Some((vec![("loop", name(is_main).into())], read(loops)?));
    sums.loops.iter().filter_map(point).collect()
}

fn time(ns: u64) -> Option<Value> {
    Some(Value::Number(seconds(ns)))
}

/// OpenTelemetry's conventions give a heap by its spaces.
fn of_heaps(current: &Current, bytes: fn(&Heap) -> u64) -> Points {
    let sum = current.heaps.iter().map(|it| bytes(it) as f64).reduce(|a, b| a + b);
    by("v8js_heap_space_name", sum.map(|sum| ("old_generation", sum)))
}

const FAMILIES: [(&str, Kind, &str, Read); 27] = [
    (
        "loopscope_poll_wait_seconds_total",
        Counter,
        "Time that loops spent in their own wait.",
        |sums, _| by_loop(sums, |it| time(it.wait_ns)),
    ),
    (
        "loopscope_busy_seconds_total",
        Counter,
        "Time that loops spent outside their own wait.",
        |sums, _| by_loop(sums, |it| time(it.busy_ns)),
    ),
    (
        "loopscope_iterations_total",
        Counter,
        "Passes of the loops; too low where nothing sees those that do not sleep.",
        |sums, _| by_loop(sums, |it| Some(Value::Number(it.iterations? as f64))),
    ),
    (
        "loopscope_phase_seconds_total",
        Counter,
        "Busy time by libuv's phase, estimated from bursts and from the stacks of stalls.",
        |sums, _| by("phase", sums.phases_ns.iter().map(|(phase, &ns)| (phase, seconds(ns)))),
    ),
    (
        "loopscope_lag_seconds",
        Histogram,
        "How long an event would wait for the next poll, if one arrived every millisecond.",
        |sums, _| by_loop(sums, |it| Some(it.lag.as_ref()?.value())),
    ),
    (
        "loopscope_stalls_total",
        Counter,
        "Stalls that have ended, by their largest cause; without those of start-up.",
        |sums, _| by("cause", sums.stalls.iter().map(|(cause, it)| (cause, it.0 as f64))),
    ),
    (
        "loopscope_stall_seconds_total",
        Counter,
        "The time of those stalls, split among their causes.",
        |sums, _| by("cause", sums.stalls.iter().map(|(cause, it)| (cause, seconds(it.1)))),
    ),
    ("loopscope_stall_duration_seconds", Histogram, "The lengths of those stalls.", |sums, _| {
        plain(Some(sums.stall_lengths.value()))
    }),
    ("loopscope_startup_stalls_total", Counter, "Stalls before a loop's first poll.", |sums, _| {
        plain(Some(Value::Number(sums.startup_stalls as f64)))
    }),
    (
        "loopscope_culprit_seconds_total",
        Counter,
        "The time of stalls by their culprit, for the first culprits that were seen.",
        |sums, _| by_function(sums.culprits_ns.clone()),
    ),
    (
        "loopscope_top_culprit_seconds_total",
        Counter,
        "The time of stalls by the culprits that have taken most of it lately, named as in the summary.",
        |sums, _| by_function(sums.top_culprits.totals_ns()),
    ),
    (
        "loopscope_hot_seconds_total",
        Counter,
        "Busy time by the functions that take most of it, estimated from samples.",
        |sums, _| by_function(sums.hot.totals_ns()),
    ),
    (
        "loopscope_route_stalls_total",
        Counter,
        "Stalls by the route of the request behind them.",
        |sums, _| by_route(sums.stalled_routes.iter().map(|(key, it)| (key.clone(), it.0 as f64))),
    ),
    ("loopscope_route_stall_seconds_total", Counter, "The time of those stalls.", |sums, _| {
        by_route(sums.stalled_routes.iter().map(|(key, it)| (key.clone(), seconds(it.1))))
    }),
    (
        "loopscope_route_busy_seconds_total",
        Counter,
        "Busy time by the routes that take most of it, estimated from samples.",
        |sums, _| by_route(sums.busy_routes.totals_ns().map(|(key, ns)| (key, seconds(ns)))),
    ),
    (
        "loopscope_stall_in_progress_seconds",
        Gauge,
        "The age of the longest stall that goes on now, or 0.",
        |_, current| by("startup", [false, true].into_iter().zip(current.stalled)),
    ),
    (
        "loopscope_waste_seconds_total",
        Counter,
        "CPU time spent asking for I/O that is not there, estimated from bursts.",
        |sums, _| by("kind", sums.waste_ns.iter().map(|(kind, &ns)| (kind, seconds(ns)))),
    ),
    (
        "loopscope_threadpool_wait_seconds",
        Histogram,
        "How long work waited for a thread of libuv's pool, while that could be watched.",
        |sums, _| plain(sums.pool_waits.as_ref().map(|it| it.value())),
    ),
    (
        "loopscope_waiting_requests",
        Gauge,
        "Requests that have had no reply for 5 s while their loop had time, by whether they are stuck.",
        |_, current| by("stuck", [false, true].into_iter().zip(current.waiting)),
    ),
    ("v8js_memory_heap_used_bytes", Gauge, "The old generations of V8's heaps.", |_, current| {
        of_heaps(current, |it| it.used_bytes)
    }),
    ("v8js_memory_heap_limit_bytes", Gauge, "The limits of those.", |_, current| {
        of_heaps(current, |it| it.limit_bytes)
    }),
    (
        "loopscope_heap_live_max_ratio",
        Gauge,
        "The most of its limit that the last major collection left of any of those.",
        |_, current| {
            plain(
                current
                    .heaps
                    .iter()
                    .filter_map(Heap::live_share)
                    .reduce(f64::max)
                    .map(Value::Number),
            )
        },
    ),
    (
        "loopscope_gc_seconds_total",
        Counter,
        "Time that loops spent in V8's collector, estimated from samples.",
        |sums, _| plain(sums.gc_ns.and_then(time)),
    ),
    (
        "loopscope_out_of_memory_exits_total",
        Counter,
        "Processes that died at their heap limit, or by the OOM killer.",
        |sums, _| by("reason", DEATHS.into_iter().zip(sums.deaths.map(|it| it as f64))),
    ),
    (
        "loopscope_utilization_max_ratio",
        Gauge,
        "The utilization of the busiest loop in its last interval.",
        |_, current| plain(current.utilization.map(Value::Number)),
    ),
    ("loopscope_processes", Gauge, "Processes that are traced.", |_, current| {
        plain(Some(Value::Number(current.pids.len() as f64)))
    }),
    (
        "loopscope_process_info",
        Gauge,
        "1 for each of them, with the pid to attach to.",
        |_, current| by("pid", current.pids.iter().map(|pid| (pid, 1.0))),
    ),
];

pub fn of(registry: &Registry, now: Instant) -> Vec<Family> {
    let mut currents = HashMap::<_, Current>::new();
    for (&pid, traced) in registry.processes.iter().filter(|(_, it)| !it.has_exited) {
        let (current, (requests, are_stuck)) =
            (currents.entry(Arc::as_ptr(&traced.source)).or_default(), traced.waiting);
        current.pids.push(pid);
        current.waiting[usize::from(are_stuck)] += f64::from(requests);
    }
    for live in registry.loops.values() {
        let traced = registry.processes.get(&live.pid);
        let Some(current) = traced.and_then(|it| currents.get_mut(&Arc::as_ptr(&it.source))) else {
            continue;
        };
        current.utilization =
            current.utilization.into_iter().chain(live.utilization).reduce(f64::max);
        current.heaps.extend(live.heap);
        if let Some((stall, reported_at)) = &live.stall {
            let since = now.saturating_duration_since(*reported_at).min(MOST_EXTRAPOLATED);
            let longest = &mut current.stalled[usize::from(stall.startup)];
            *longest = longest.max(seconds(stall.duration_ns) + since.as_secs_f64());
        }
    }
    let no_process = Current::default();
    let family = |(name, kind, help, read): (_, _, _, Read)| {
        let series = registry.sources.iter().flat_map(|(source, sums)| {
            let points = read(sums, currents.get(&Arc::as_ptr(source)).unwrap_or(&no_process));
            points.into_iter().map(|(labels, value)| Series {
                source: Some(source.clone()),
                labels,
                since: sums.since,
                value,
            })
        });
        Family { name, help, kind, series: series.collect() }
    };
    FAMILIES.map(family).into()
}
