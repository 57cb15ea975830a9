//! The daemon's own cost, losses and state, as metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use procfs::WithCurrentSystemInfo;
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

use crate::output::export::metrics::model::Kind::{self, Counter, Gauge};
use crate::output::export::metrics::model::{Family, Series, Value};
use crate::trace::Gauges;

/// As the tracing thread last reported it.
#[derive(Clone, Default)]
pub struct Status {
    pub gauges: Gauges,
    pub traced: usize,
    pub untraced: usize,
    pub unmatched: usize,
    pub overhead: Option<f64>,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub is_config_bad: bool,
}

/// What other threads count.
pub struct Counters {
    since: Timestamp,
    pub recorder_errors: AtomicU64,
    pub http_dropped: AtomicU64,
}

impl Default for Counters {
    fn default() -> Self {
        Self { since: Timestamp::now(), recorder_errors: 0.into(), http_dropped: 0.into() }
    }
}

pub fn families(status: &Status, counters: &Counters) -> Vec<Family> {
    let series = |labels, value| Series {
        source: None,
        labels,
        since: counters.since,
        value: Value::Number(value),
    };
    let one = |name, kind: Kind, help, value: Option<f64>| Family {
        name,
        help,
        kind,
        series: value.map(|value| series(Vec::new(), value)).into_iter().collect(),
    };
    let by = |name, kind: Kind, help, label: &'static str, values: &[(&str, u64)]| {
        let each =
            values.iter().map(|&(text, value)| series(vec![(label, text.into())], value as f64));
        Family { name, help, kind, series: each.collect() }
    };
    let count = |number: usize| Some(number as f64);
    let counted = |counter: &AtomicU64| Some(counter.load(Relaxed) as f64);
    let Gauges { threads, loops, lost_in_probes, lost_records, lost_notices } = status.gauges;
    let (cpu, own) = (clock_gettime(ClockId::ProcessCPUTime), Process::myself().ok());
    let resident = own.as_ref().and_then(|own| Some(own.stat().ok()?.rss_bytes().get() as f64));
    vec![
        by(
            "loopscope_build_info",
            Gauge,
            "The daemon's version.",
            "version",
            &[(env!("CARGO_PKG_VERSION"), 1)],
        ),
        one(
            "loopscope_traced_processes",
            Gauge,
            "Processes that are traced.",
            count(status.traced),
        ),
        one(
            "loopscope_untraced_processes",
            Gauge,
            "Processes that are selected, but past a limit.",
            count(status.untraced),
        ),
        one(
            "loopscope_unmatched_selectors",
            Gauge,
            "Selectors that match no process with a loop.",
            count(status.unmatched),
        ),
        by(
            "loopscope_lost_total",
            Counter,
            "What was dropped for lack of room.",
            "what",
            &[("probes", lost_in_probes), ("records", lost_records), ("notices", lost_notices)],
        ),
        one(
            "loopscope_overhead_ratio",
            Gauge,
            "An estimate of the share of their time that the probes take from whoever pays most.",
            status.overhead,
        ),
        by(
            "loopscope_kernel_slots",
            Gauge,
            "Slots in use in the probes' maps.",
            "kind",
            &[("threads", threads as u64), ("loops", loops as u64)],
        ),
        by(
            "loopscope_config_reloads_total",
            Counter,
            "Reloads of the settings.",
            "result",
            &[("ok", status.reloads), ("error", status.failed_reloads)],
        ),
        one(
            "loopscope_config_valid",
            Gauge,
            "0 if the last reload failed, and the old settings are in use.",
            count((!status.is_config_bad).into()),
        ),
        one(
            "loopscope_recorder_errors_total",
            Counter,
            "Writes of the flight recorder that failed.",
            counted(&counters.recorder_errors),
        ),
        one(
            "loopscope_http_dropped_total",
            Counter,
            "Connections closed for being too slow or too many.",
            counted(&counters.http_dropped),
        ),
        one(
            "process_cpu_seconds_total",
            Counter,
            "The daemon's own CPU time.",
            Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
        ),
        one("process_resident_memory_bytes", Gauge, "The daemon's resident memory.", resident),
        one(
            "process_open_fds",
            Gauge,
            "The daemon's open file descriptors.",
            own.and_then(|own| count(own.fd_count().ok()?)),
        ),
    ]
}
