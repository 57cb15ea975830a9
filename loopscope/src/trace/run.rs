//! One trace from start to end: it drives the tracer by the clock, until the targets are gone or
//! the user has seen enough.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, getpgrp, kill_process};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::Notify;

use super::tracer::Tracer;
use super::{Control, Controller, Settings, Sink};
use crate::failure::Failure;
use crate::probe::{self, Bpf};
use crate::process::launch::{self, open_files};
use crate::process::procfs::offspring::untraced_loops;
use crate::process::{ElfCache, Handle, Launch, Modules, binaries_of};
use crate::reader::{self, Lane, Libuv};
use crate::record::{Level, Pid};

pub enum Targets<'a> {
    Running(Vec<Handle>),
    Launched(&'a mut Launch),
}

/// What ends a pause between two ticks.
struct Events {
    signals: Signals,
    probes: AsyncFd<std::os::fd::OwnedFd>,
    answers: Arc<Notify>,
    sink_closed: tokio::sync::watch::Receiver<bool>,
}

/// Traces until the controller, a signal or the end of all targets stops it, writes the summaries,
/// and gives the processes that are left. Without a controller, a launched command has ended by then.
/// The sink is opened once the probes have started.
pub fn trace<S: Sink + 'static>(
    targets: Targets<'_>,
    settings: &Settings,
    open_sink: impl FnOnce() -> Result<S, Failure>,
    controller: Option<&mut dyn Controller>,
) -> Result<Vec<Handle>, Failure> {
    if (settings.iterations || settings.sync_io) && settings.level != Level::Full {
        let flag = if settings.iterations { "--iterations" } else { "--sync-io" };
        return Err(Failure::Usage(format!(
            "{flag} needs every probe; leave --level out, or give --level full"
        )));
    }
    probe::host::require().map_err(Failure::or_inspect)?;
    open_files::raise_limit();
    super::heap::use_one_arena();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the agent")?.block_on(async {
        let (signals, answers) = (Signals::listen()?, Arc::new(Notify::new()));
        let binaries = ElfCache::new(settings.policy.shares_binaries);
        let backend = Bpf::start(settings.probes(), || read_ahead(&targets, binaries.clone()))
            .map_err(Failure::or_inspect)?;
        let sink = open_sink()?;
        let probes = backend.alert().and_then(readable).map_err(anyhow::Error::from)?;
        let mut events =
            Events { signals, probes, answers: answers.clone(), sink_closed: sink.closed() };
        let wake = Arc::new(move || answers.notify_one());
        let mut tracer = Tracer::new(Box::new(backend), Box::new(sink), settings, &binaries, wake);
        let mut command = None;
        match targets {
            Targets::Running(handles) => {
                let pids: Vec<_> = handles.iter().map(Handle::pid).collect();
                for handle in handles {
                    let remedy = "add --children, or attach to";
                    let limit =
                        (!settings.children).then(|| untraced_loops(handle.pid(), &pids, remedy));
                    tracer.adopt(handle, limit.flatten());
                }
            }
            Targets::Launched(launch) => {
                let (handle, program) = (Handle::open(launch.pid())?, launch.program().to_owned());
                let libuv = reader::wait_for(move || read_programs(program, &binaries));
                let name = launch.program().display().to_string();
                tracer.adopt_before_exec(handle.clone(), name, libuv.ok().flatten())?;
                launch.release()?;
                command = controller.is_none().then_some(handle);
            }
        }
        let ended =
            follow(&mut tracer, settings, &mut events, command.as_ref(), controller).await?;
        let written = tracer.finish(ended);
        if let Some(command) = command {
            wait_for_exit(&command, &mut events.signals).await;
        }
        written
    })
}

fn readable(fd: std::os::fd::OwnedFd) -> std::io::Result<AsyncFd<std::os::fd::OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Indexes binaries while the probes load.
fn read_ahead(targets: &Targets<'_>, binaries: ElfCache) {
    let (pids, program): (Vec<_>, _) = match targets {
        Targets::Running(handles) => (handles.iter().map(Handle::pid).collect(), None),
        Targets::Launched(launch) => (Vec::new(), Some(launch.program().to_owned())),
    };
    Lane::new((), Arc::new(|| ())).tell(move |()| {
        for modules in pids.into_iter().flat_map(|pid| Modules::read(pid, &binaries)) {
            Libuv::among(modules.iter().map(|module| &module.elf));
        }
        program.and_then(|program| read_programs(program, &binaries));
    });
}

/// Gives the libuv of a program that is about to be launched. A descendant gets its rules only once
/// its binary is indexed, so the `node` that `npm` and scripts will start is read too.
fn read_programs(program: PathBuf, binaries: &ElfCache) -> Option<Arc<Libuv>> {
    let read = |program: PathBuf| {
        let files = binaries_of(&program);
        let elves: Vec<_> = files.iter().rev().flat_map(|file| binaries.open(file)).collect();
        elves.iter().for_each(|elf| elf.index());
        Libuv::among(elves.iter().rev())
    };
    launch::resolve("node".as_ref())
        .into_iter()
        .chain([program])
        .map(read)
        .fold(None, |_, last| last)
}

/// Returns whether the trace ended because its targets did.
async fn follow(
    tracer: &mut Tracer,
    settings: &Settings,
    events: &mut Events,
    command: Option<&Handle>,
    mut controller: Option<&mut dyn Controller>,
) -> Result<bool, Failure> {
    let (command, is_open_ended) = (command.map(Handle::pid), settings.policy.is_open_ended);
    loop {
        let Some(pause) = tracer.tick() else { return Ok(false) };
        let mut control = Control::new(tracer);
        if !is_open_ended && let Some(pid) = control.take_refused().first() {
            return Err(Failure::Usage(format!(
                "process {pid} ended before it could be traced; see `loopscope list` for those that run"
            )));
        }
        if command.map_or(control.holds_none() && !is_open_ended, |pid| !control.holds(pid)) {
            return Ok(true);
        }
        if controller.as_mut().is_some_and(|it| !it.goes_on(&mut control)) {
            return Ok(false);
        }
        let mut pause = std::pin::pin!(tokio::time::sleep(pause));
        loop {
            tokio::select! {
                () = &mut pause => break,
                alert = events.probes.readable() => break alert.map_err(anyhow::Error::from)?.clear_ready(),
                () = events.answers.notified() => if tracer.take_answers() { break },
                _ = events.sink_closed.wait_for(|is_closed| *is_closed) => return Ok(false),
                signal = events.signals.next() => match command {
                    Some(pid) => pass_on(signal, pid),
                    None if signal == Signal::HUP && controller.as_ref().is_some_and(|it| it.handles_hangup()) => {}
                    None => return Ok(false),
                },
            }
        }
    }
}

async fn wait_for_exit(command: &Handle, signals: &mut Signals) {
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
