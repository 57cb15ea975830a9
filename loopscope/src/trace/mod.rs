//! One trace from start to end: it drives the tracer by the clock, until the targets are gone or
//! the user has seen enough.

mod adopt;
mod arrivals;
mod departures;
mod detail;
mod doubts;
mod gear;
mod group;
pub mod heap;
mod helm;
mod image;
mod journal;
mod levels;
mod members;
mod pace;
mod parking;
mod pool;
mod python;
mod row;
mod sampling;
mod stalls;
mod sync_io;
mod target;
mod tracer;
mod turns;
mod unserved;
mod waste;
mod watch;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, getpgrp, kill_process};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::Failure;
use crate::output::{self, Outputs};
use crate::probe::{self, Probes};
use crate::process::launch::{self, open_files};
use crate::process::{ElfCache, Handle, Launch, Modules, binaries_of, errand};
use crate::record::{Level, Pid};
pub use helm::{Gauges, Helm};
use journal::Journal;
use tracer::Tracer;

/// Stacks are taken once a stretch is this old.
const SAMPLE_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub interval: Duration,
    pub threshold: Duration,
    /// A stall with a callback this long is never saturated.
    pub slow_callback: Duration,
    pub duration: Option<Duration>,
    pub iterations: bool,
    /// Report each file-system call and wait for a child that a loop's thread makes.
    pub sync_io: bool,
    /// Keep every stack of a stall, and not only the heaviest.
    pub all_stacks: bool,
    pub children: bool,
    /// Many processes come and go, as the pilot finds them. The level is never `full` for long.
    pub is_daemon: bool,
    pub level: Level,
    /// The share of a CPU that tracing may take from any one program.
    pub overhead: f64,
    /// Trace only in every other slice of this length, counted on the monotonic clock.
    pub pulse: Option<Duration>,
    /// Directories with source maps that are not beside their scripts.
    pub source_maps: Vec<PathBuf>,
    /// Give each culprit the source lines around it.
    pub source: bool,
}

impl Settings {
    /// The daemon stays at `light` and gives one process its phases at a time, unless told `full`.
    fn takes_turns(&self) -> bool {
        self.is_daemon && self.level != Level::Full
    }
}

pub enum Targets<'a> {
    Running(Vec<Handle>),
    Launched(&'a mut Launch),
}

/// Decides when a trace ends. It is asked at every tick, and must not block.
pub trait Pilot {
    fn goes_on(&mut self, helm: &mut Helm<'_>) -> bool;
}

/// Traces until the end, and writes the summaries. A launched command has ended when this returns.
pub fn trace(
    targets: Targets<'_>,
    settings: &Settings,
    outputs: output::Options,
) -> Result<(), Failure> {
    trace_with(targets, settings, outputs, None).map(drop)
}

/// Traces until the pilot, a signal or the end of all targets stops it, and gives those that are left.
pub fn trace_piloted(
    targets: Targets<'_>,
    settings: &Settings,
    outputs: output::Options,
    pilot: &mut dyn Pilot,
) -> Result<Vec<Handle>, Failure> {
    trace_with(targets, settings, outputs, Some(pilot))
}

fn trace_with(
    targets: Targets<'_>,
    settings: &Settings,
    outputs: output::Options,
    pilot: Option<&mut dyn Pilot>,
) -> Result<Vec<Handle>, Failure> {
    if (settings.iterations || settings.sync_io) && settings.level != Level::Full {
        let flag = if settings.iterations { "--iterations" } else { "--sync-io" };
        return Err(Failure::Usage(format!(
            "{flag} needs every probe; leave --level out, or give --level full"
        )));
    }
    probe::host::require()?;
    open_files::raise_limit();
    if settings.is_daemon {
        errand::be_impatient();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the agent")?.block_on(async {
        let mut signals = Signals::listen()?;
        let binaries = read_ahead(&targets);
        let probes = Probes::start(probe::Options {
            threshold: settings.threshold,
            sample_after: SAMPLE_AFTER.min(settings.threshold / 2),
            iterations: settings.iterations,
            own_stretches: settings.level == Level::Full,
            sync_io: settings.sync_io,
            children: settings.children,
            is_light: settings.level == Level::Light || settings.takes_turns(),
            all_stacks: settings.all_stacks,
            is_daemon: settings.is_daemon,
        })?;
        let binaries = binaries.join().unwrap_or_default();
        let journal = Journal::begin(Outputs::open(outputs)?, settings, probes.now());
        let mut tracer = Tracer::new(probes, journal, settings.clone());
        if !settings.is_daemon {
            tracer.binaries = binaries;
        }
        let command = match targets {
            Targets::Running(handles) => {
                tracer.adopt_all(handles)?;
                None
            }
            Targets::Launched(launch) => {
                let command = Handle::open(launch.pid())?;
                tracer.adopt_launched(launch)?;
                launch.release()?;
                pilot.is_none().then_some(command)
            }
        };
        let ended =
            follow(&mut tracer, &mut signals, command.as_ref().map(Handle::pid), pilot).await?;
        let written = tracer.finish(ended);
        if let Some(command) = command {
            see_out(&command, &mut signals).await;
        }
        written
    })
}

/// Indexes binaries while the probes load. A command's descendant gets its rules only once its
/// binary is indexed, so the `node` that `npm` and scripts will start is read ahead too.
fn read_ahead(targets: &Targets<'_>) -> JoinHandle<ElfCache> {
    let (pids, programs): (Vec<_>, Vec<_>) = match targets {
        Targets::Running(handles) => (handles.iter().map(Handle::pid).collect(), Vec::new()),
        Targets::Launched(launch) => {
            let node = launch::resolve("node".as_ref());
            (Vec::new(), node.into_iter().chain([launch.program().into()]).collect())
        }
    };
    std::thread::spawn(move || {
        let mut cache = ElfCache::default();
        for pid in pids {
            if let Ok(modules) = Modules::read(pid, &mut cache) {
                modules.find_symbol("uv_run").and_then(|_| modules.find_symbol("uv__io_poll"));
            }
        }
        let files = programs.iter().flat_map(|it| binaries_of(it).into_iter().rev());
        files.flat_map(|file| cache.open(&file)).for_each(|elf| elf.index());
        cache
    })
}

/// Returns whether the trace ended because its targets did.
async fn follow(
    tracer: &mut Tracer,
    signals: &mut Signals,
    command: Option<Pid>,
    mut pilot: Option<&mut dyn Pilot>,
) -> Result<bool> {
    let doorbell: OwnedFd = tracer.probes.doorbell().try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    let doorbell = unsafe { AsyncFd::register_with_interest(doorbell, Interest::READABLE) };
    let doorbell = doorbell.map_err(std::io::Error::from)?;
    let mut is_suspended = false;
    loop {
        let (is_off, until_next) = pulse(tracer.settings.pulse, tracer.probes.now());
        match (std::mem::replace(&mut is_suspended, is_off), is_off) {
            (false, true) => tracer.suspend(),
            (true, false) => tracer.resume()?,
            _ => {}
        }
        let Some(pause) = (if is_off { Some(until_next) } else { tracer.tick() }) else {
            return Ok(false);
        };
        let pause = pause.min(until_next);
        let is_daemon = tracer.settings.is_daemon;
        if command.map_or(tracer.targets.is_empty() && !is_daemon, |pid| {
            !tracer.targets.contains_key(&pid)
        }) {
            return Ok(true);
        }
        if pilot.as_mut().is_some_and(|it| !it.goes_on(&mut Helm(tracer))) {
            return Ok(false);
        }
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            rung = doorbell.readable() => rung?.clear_ready(),
            () = tracer.journal.outputs.closed() => return Ok(false),
            signal = signals.next() => match command {
                Some(pid) => pass_on(signal, pid),
                None if is_daemon && signal == Signal::HUP => {}
                None => return Ok(false),
            },
        }
    }
}

/// Whether this is a slice without tracing, and how long it has to go.
fn pulse(slice: Option<Duration>, now: u64) -> (bool, Duration) {
    let Some(slice) = slice.map(|slice| slice.as_nanos() as u64) else {
        return (false, Duration::MAX);
    };
    (now / slice % 2 == 1, Duration::from_nanos(slice - now % slice))
}

async fn see_out(command: &Handle, signals: &mut Signals) {
    while command.is_alive() {
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(20)) => {}
            signal = signals.next() => pass_on(signal, command.pid()),
        }
    }
}

/// A signal to `run` is meant for its command, which is our child and so keeps its pid. Ctrl-C on
/// a terminal has reached it already.
fn pass_on(signal: Signal, command: Pid) {
    let terminal = std::fs::File::open("/dev/tty");
    let in_foreground = terminal.is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(getpgrp()));
    if let Some(pid) = rustix::process::Pid::from_raw(command.0 as i32)
        && !(signal == Signal::INT && in_foreground)
    {
        // It may have just ended.
        let _ = kill_process(pid, signal);
    }
}

struct Signals([unix::Signal; 3]);

impl Signals {
    fn listen() -> Result<Self> {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
                .map(unix::signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        }
    }
}
