//! Exports metrics, and stalls as log records, to an OpenTelemetry collector. Each signal has its
//! own thread, so a collector that is slow or down never holds up the tracer.

mod client;
mod counters;
mod eventloop;
mod logs;
mod metrics;
mod proto;
mod resource;
pub mod settings;
mod stalls;
mod tls;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::metrics::model::{Family, Source};
use crate::failure::Failure;
use crate::record::{Body, Record};
use client::Client;
pub use counters::Counters;
use eventloop::Periods;
use resource::Resources;
use settings::Settings;
use stalls::Stalls;

/// How long the last exports may take.
const LAST_FLUSH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Signal {
    Metrics,
    Logs,
}

/// Takes a message for the user, from any thread.
type Warn = Arc<dyn Fn(String) + Send + Sync>;

pub struct Otlp {
    periods: Option<Periods>,
    logs: Option<(Stalls, logs::Queue)>,
    counters: Counters,
    threads: Threads,
    warn: Warn,
}

impl Otlp {
    /// Starts to export if the `OTEL_*` variables ask for it. `snapshot` is called for each export
    /// of metrics.
    pub fn from_env(
        snapshot: impl Fn() -> Vec<Family> + Send + 'static,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Option<Self>, Failure> {
        let variable = |name: &str| Some(env::var_os(name)?.to_string_lossy().into_owned());
        let Some(settings) = Settings::read(&variable, &warn)? else { return Ok(None) };
        let resources = Resources::new(settings.attributes);
        let endpoints = settings.metrics.iter().chain(&settings.logs);
        let counters = Counters::new(endpoints.map(|endpoint| endpoint.signal));
        let warn: Warn = Arc::new(warn);
        let connect = |endpoint| Client::new(endpoint, counters.clone(), warn.clone());
        let to_metrics = settings.metrics.map(connect).transpose()?;
        let to_logs = settings.logs.map(connect).transpose()?;

        let (mut periods, mut logs, mut threads) = (None, None, Threads::default());
        if let Some(client) = to_metrics {
            let exporter = metrics::Exporter {
                client,
                resources: resources.clone(),
                interval: settings.interval,
                snapshot: Box::new(snapshot),
                periods: periods.insert(Periods::default()).clone(),
            };
            threads.spawn(Signal::Metrics, |stop| exporter.run(&stop))?;
        }
        if let Some(client) = to_logs {
            let (queue, exporter) = logs::open(client, resources, settings.batching);
            threads.spawn(Signal::Logs, |stop| exporter.run(&stop))?;
            logs = Some((Stalls::default(), queue));
        }
        Ok(Some(Self { periods, logs, counters, threads, warn }))
    }

    /// Takes a Record of one of the processes of `source`, without waiting for the collector.
    pub fn note(&mut self, record: &Record, source: &Arc<Source>) {
        if let (Some(periods), Body::Interval(interval)) = (&self.periods, &record.body) {
            periods.note(interval, source);
        }
        if let Some((stalls, queue)) = &mut self.logs {
            stalls.note(record, source).into_iter().for_each(|entry| queue.push(entry));
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    /// Tries once more to export what is left.
    pub fn finish(self) {
        let backlog = self.logs.map(|(stalls, queue)| {
            stalls.finish().into_iter().for_each(|entry| queue.push(entry));
            queue.backlog
        });
        self.threads.finish();
        if let Some(left @ 1..) = backlog.map(|backlog| backlog.records.load(Relaxed)) {
            (self.warn)(format!(
                "log records of stalls that the collector did not take in time: {left}"
            ));
        }
    }
}

/// For each thread, a channel that is closed to stop it, and one that it closes as it ends.
#[derive(Default)]
struct Threads(Vec<(Sender<()>, Receiver<()>)>);

impl Threads {
    fn spawn(
        &mut self,
        signal: Signal,
        run: impl FnOnce(Stop) + Send + 'static,
    ) -> Result<(), Failure> {
        let ((stop, stopped), (alive, ended)) = (channel(), channel());
        let spawned = thread::Builder::new().name(format!("otlp-{signal}")).spawn(move || {
            run(Stop(stopped));
            drop(alive);
        });
        spawned.map_err(|error| Failure::Trace(format!("cannot export {signal}: {error}")))?;
        self.0.push((stop, ended));
        Ok(())
    }

    /// A thread that is still in a request at the deadline is left behind.
    fn finish(self) {
        let deadline = Instant::now() + LAST_FLUSH;
        let (stops, ends): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        drop(stops);
        for ended in ends {
            let _ = ended.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

struct Stop(Receiver<()>);

impl Stop {
    /// Sleeps until `instant`, unless the export is told to stop.
    fn comes_before(&self, instant: Instant) -> bool {
        let left = instant.saturating_duration_since(Instant::now());
        self.0.recv_timeout(left) != Err(RecvTimeoutError::Timeout)
    }
}
