//! The daemon's own cost, losses and state, as metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use procfs::WithCurrentSystemInfo;
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

use crate::output::export::metrics::model::Kind::{Counter, Gauge};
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
    let since = counters.since;
    let series =
        |labels, value| Series { source: None, labels, since, value: Value::Number(value) };
    let one = |value: Option<f64>| Vec::from_iter(value.map(|value| series(Vec::new(), value)));
    let by = |label: &'static str, values: &[(&str, u64)]| -> Vec<_> {
        values.iter().map(|&(text, n)| series(vec![(label, text.into())], n as f64)).collect()
    };
    let count = |number: usize| one(Some(number as f64));
    let counted = |counter: &AtomicU64| one(Some(counter.load(Relaxed) as f64));
    let Gauges { threads, loops, lost_in_probes, lost_records, lost_notices } = status.gauges;
    let (cpu, own) = (clock_gettime(ClockId::ProcessCPUTime), Process::myself().ok());
    let mut all = Vec::new();
    let mut add = |name, kind, help, series| all.push(Family { name, help, kind, series });

    let version = by("version", &[(env!("CARGO_PKG_VERSION"), 1)]);
    add("loopscope_build_info", Gauge, "The daemon's version.", version);
    add("loopscope_traced_processes", Gauge, "Processes that are traced.", count(status.traced));
    let help = "Processes that are selected, but past a limit.";
    add("loopscope_untraced_processes", Gauge, help, count(status.untraced));
    let help = "Selectors that match no process with a loop.";
    add("loopscope_unmatched_selectors", Gauge, help, count(status.unmatched));
    let lost = [("probes", lost_in_probes), ("records", lost_records), ("notices", lost_notices)];
    add("loopscope_lost_total", Counter, "What was dropped for lack of room.", by("what", &lost));
    let help =
        "An estimate of the share of their time that the probes take from whoever pays most.";
    add("loopscope_overhead_ratio", Gauge, help, one(status.overhead));
    let slots = by("kind", &[("threads", threads as u64), ("loops", loops as u64)]);
    add("loopscope_kernel_slots", Gauge, "Slots in use in the probes' maps.", slots);
    let reloads = by("result", &[("ok", status.reloads), ("error", status.failed_reloads)]);
    add("loopscope_config_reloads_total", Counter, "Reloads of the settings.", reloads);
    let help = "0 if the last reload failed, and the old settings are in use.";
    add("loopscope_config_valid", Gauge, help, count((!status.is_config_bad).into()));
    let help = "Writes of the flight recorder that failed.";
    add("loopscope_recorder_errors_total", Counter, help, counted(&counters.recorder_errors));
    let help = "Connections closed for being too slow or too many.";
    add("loopscope_http_dropped_total", Counter, help, counted(&counters.http_dropped));

    let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    add("process_cpu_seconds_total", Counter, "The daemon's own CPU time.", one(Some(seconds)));
    let resident = own.as_ref().and_then(|own| Some(own.stat().ok()?.rss_bytes().get() as f64));
    add("process_resident_memory_bytes", Gauge, "The daemon's resident memory.", one(resident));
    let fds = own.and_then(|own| Some(own.fd_count().ok()? as f64));
    add("process_open_fds", Gauge, "The daemon's open file descriptors.", one(fds));
    all
}
