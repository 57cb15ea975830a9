//! The always-on form: finds processes, keeps them traced, and hands their Records to the metrics.

mod candidates;
mod cgroups;
mod discovery;
mod http;
mod listen;
pub mod log;
mod own_metrics;
mod selection;
pub mod settings;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::failure::Failure;
use crate::locked;
use crate::output::export::metrics::Registry;
use crate::output::export::metrics::model::Family;
use crate::output::export::otlp::{self, Otlp};
use crate::output::file::recorder;
use crate::output::{self, Outputs};
use crate::probe::host;
use crate::record::{Body, Record};
use crate::trace::{self, Control, Controller, Targets, trace};
use discovery::Discovery;
use log::Log;
use own_metrics::Status;
use settings::{Fixed, Flags, Settings};

/// The daemon is unhealthy if its tracing thread has not ticked for this long.
const HEALTHY_FOR: Duration = Duration::from_secs(10);
const HOUSEKEEPING_NS: u64 = 250_000_000;
const WARNING_GAP_NS: u64 = 60_000_000_000;

/// What the tracing thread shares with the exporters.
#[derive(Default)]
struct Shared {
    registry: Registry,
    status: Status,
    ticked_at: Option<Instant>,
}

#[derive(Default)]
struct Published {
    shared: Mutex<Shared>,
    counters: own_metrics::Counters,
    exports: OnceLock<otlp::Counters>,
}

impl Published {
    fn snapshot(&self) -> Vec<Family> {
        let (mut families, status) = {
            let shared = locked(&self.shared);
            (shared.registry.snapshot(Instant::now()), shared.status.clone())
        };
        families.extend(own_metrics::families(&status, &self.counters));
        families.extend(self.exports.get().into_iter().flat_map(otlp::Counters::families));
        families
    }

    fn is_healthy(&self) -> bool {
        locked(&self.shared).ticked_at.is_some_and(|at| at.elapsed() < HEALTHY_FOR)
    }
}

struct Daemon<'a> {
    flags: &'a Flags,
    /// As it started.
    fixed: Fixed,
    /// As the file last said.
    settings: Settings,
    wants_reload: Arc<AtomicBool>,
    log: Log,
    published: Arc<Published>,
    otlp: Option<Otlp>,
    records: Receiver<Arc<Record>>,
    discovery: Discovery,
    status: Status,
    housekeeping_due: u64,
    /// The losses that were last warned of, and when the next warning may come.
    warned: (u64, u64),
}

/// Runs until SIGINT or SIGTERM, or for `duration`.
pub fn run(
    flags: &Flags,
    outputs: output::Options,
    duration: Option<Duration>,
) -> Result<(), Failure> {
    let settings = Settings::read(flags)?;
    let listener = listen::bind(&settings.fixed.listen)?;
    host::require().map_err(Failure::or_inspect)?;
    let wants_reload = Arc::<AtomicBool>::default();
    signal_hook::flag::register(libc::SIGHUP, wants_reload.clone()).map_err(anyhow::Error::from)?;

    // Threads that are started after this see the same paths.
    let cgroups = cgroups::View::enter();
    let (log, published) = (Log::start()?, Arc::<Published>::default());
    let (read, otlp_log) = (published.clone(), log.clone());
    let otlp = Otlp::from_env(move || read.snapshot(), move |message| otlp_log.say(message))?;
    let otlp = otlp.inspect(|otlp| _ = published.exports.set(otlp.counters()));
    let address = http::serve(listener, published.clone()).map_err(anyhow::Error::from)?;
    log.say(format!("listening on http://{address}/metrics"));
    if !host::can_read_any_process() {
        log.say("warning: other users' processes cannot be read; add CAP_DAC_READ_SEARCH".into());
    }
    let (tap, records) = mpsc::channel();
    let recorder = settings.fixed.record_dir.clone().map(|folder| {
        let (log, published) = (log.clone(), published.clone());
        let on_error = Arc::new(move |message| {
            published.counters.recorder_errors.fetch_add(1, Relaxed);
            log.say(message);
        });
        recorder::Options { folder, most_bytes: settings.fixed.record_size, on_error }
    });
    let outputs = output::Options { tap: Some(tap), recorder, ..outputs };
    let tracing = trace::Settings { duration, ..settings.fixed.tracing.clone() };
    for folder in &tracing.source_maps {
        if let Err(error) = std::fs::read_dir(folder) {
            log.say(format!(
                "warning: the source-maps directory {folder:?} cannot be read: {error}; create it, \
                 and under the systemd unit keep it out of /home, /root and /tmp"
            ));
        }
    }
    let mut daemon = Daemon {
        flags,
        fixed: settings.fixed.clone(),
        settings,
        wants_reload,
        discovery: Discovery::new(log.clone(), cgroups),
        log,
        published: published.clone(),
        otlp,
        records,
        status: Status::default(),
        housekeeping_due: 0,
        warned: (0, 0),
    };
    let traced =
        trace(Targets::Running(Vec::new()), &tracing, || Outputs::open(outputs), Some(&mut daemon));
    daemon.take_records(&mut locked(&published.shared).registry);
    if let Some(otlp) = daemon.otlp {
        otlp.finish();
    }
    daemon.log.flush();
    traced.map(drop)
}

impl Controller for Daemon<'_> {
    fn handles_hangup(&self) -> bool {
        true
    }

    fn goes_on(&mut self, trace: &mut Control<'_>) -> bool {
        if self.wants_reload.swap(false, Relaxed) {
            self.reload();
        }
        self.discovery.step(trace, &self.settings);
        // A scrape is never waited for: the Records stay queued until the next tick.
        let published = self.published.clone();
        if let Ok(mut shared) = published.shared.try_lock() {
            self.take_records(&mut shared.registry);
            if trace.now() >= self.housekeeping_due {
                self.do_housekeeping(trace, &mut shared);
            }
        }
        true
    }
}

impl Daemon<'_> {
    fn take_records(&mut self, registry: &mut Registry) {
        let now = Instant::now();
        for record in self.records.try_iter() {
            if let Body::Interval(interval) = &record.body {
                self.status.overhead = interval.figures.overhead;
            }
            if let (Some(source), Some(otlp)) = (registry.note(&record, now), &mut self.otlp) {
                otlp.note(&record, &source);
            }
        }
    }

    fn do_housekeeping(&mut self, trace: &mut Control<'_>, shared: &mut Shared) {
        let (now, gauges) = (trace.now(), trace.gauges());
        self.housekeeping_due = now + HOUSEKEEPING_NS;
        self.discovery.reconcile(trace, &self.settings);
        shared.registry.expire(|pid| trace.holds(pid), self.settings.expire, Instant::now());
        let lost = gauges.lost_in_probes + gauges.lost_records;
        if lost > self.warned.0 && now >= self.warned.1 {
            self.log.say(format!(
                "{} events, threads or loops were lost for lack of room; if that goes on, narrow the selection",
                lost - self.warned.0
            ));
            self.warned = (lost, now + WARNING_GAP_NS);
        }
        // Not left to the next routine trim: many processes that end together free megabytes.
        if gauges.threads < self.status.gauges.threads {
            crate::trace::heap::return_free_memory();
        }
        self.status.gauges = gauges;
        (self.status.traced, self.status.untraced) = self.discovery.counts(trace);
        self.status.unmatched = self.discovery.unmatched(&self.settings).len();
        self.status.overhead.take_if(|_| self.status.traced == 0);
        (shared.status, shared.ticked_at) = (self.status.clone(), Some(Instant::now()));
    }

    fn reload(&mut self) {
        let read = Settings::read(self.flags);
        self.status.is_config_bad = read.is_err();
        match read {
            Ok(settings) => {
                self.status.reloads += 1;
                self.log.say("the settings were reloaded".into());
                if settings.fixed != self.fixed {
                    self.log.say("only the selection, services, max-processes and expire are reloaded; restart for the rest".into());
                }
                self.settings = settings;
                self.discovery.start_over();
            }
            Err(failure) => {
                self.status.failed_reloads += 1;
                self.log.say(format!("the old settings are kept: {failure}"));
            }
        }
    }
}
