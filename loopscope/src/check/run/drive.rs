//! Makes one run: starts the command and its load, traces them, and ends what is left.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::keepers::Keepers;
use super::observe::Observer;
use super::{CUT_SHORT, Run};
use crate::check::rules::Rules;
use crate::check::verdict::{Problem, ProblemKind};
use crate::failure::Failure;
use crate::output::{self, words};
use crate::process::launch::{Extras, ending};
use crate::process::procfs::discovery;
use crate::process::{Handle, Launch};
use crate::record::reader::Reader;
use crate::record::{Exit, Pid, Record};
use crate::trace::{Control, Controller, Settings, Targets, trace};

/// How long a server may take to listen, if no `--timeout` says otherwise.
const PORT_TIMEOUT: Duration = Duration::from_secs(60);
const PORT_POLL_NS: u64 = 20_000_000;
const INTERRUPTED: &str = "the check was interrupted; run it again";

pub enum Subject {
    Command(Vec<OsString>),
    Running(Vec<Pid>),
}

pub struct Plan<'a> {
    pub subject: Subject,
    /// A line for the shell.
    pub load: Option<String>,
    pub port: Option<u16>,
    pub duration: Option<Duration>,
    pub settings: Settings,
    pub rules: &'a Rules,
    /// Only the verdict goes to stdout.
    pub reserves_stdout: bool,
    pub is_interrupted: &'a AtomicBool,
}

enum Stage {
    /// Until the server listens; with the time of the next check for its port.
    Starting(u64),
    /// Since then.
    Judged(u64),
}

/// Why the driver stopped the trace.
enum Stop {
    Done,
    Timeout(Duration),
    NoPort,
    Failed(Failure),
}

struct Driver<'a> {
    plan: &'a Plan<'a>,
    observer: Observer,
    records: Receiver<Arc<Record>>,
    command: Option<Handle>,
    load: Option<Launch>,
    stage: Stage,
    stop: Option<Stop>,
}

impl Plan<'_> {
    fn extras(&self, port: Option<u16>) -> Extras {
        let variables = Vec::from_iter(port.map(|port| ("PORT".into(), port.to_string().into())));
        Extras { stdout_to_stderr: self.reserves_stdout, variables }
    }

    /// Whether the command is a server, which is ended once it has been judged.
    fn is_server(&self) -> bool {
        self.load.is_some() || self.duration.is_some()
    }

    pub fn run(&self, record: Option<PathBuf>, force: bool) -> Result<Run, Failure> {
        let (mut launch, mut command) = (None, None);
        let targets = match &self.subject {
            Subject::Command(words) => {
                super::priority::raise();
                let launch = launch.insert(Launch::prepare(words, self.extras(None))?);
                command = Some(Handle::open(launch.pid())?);
                Targets::Launched(launch)
            }
            Subject::Running(pids) => Targets::Running(
                pids.iter().map(|&pid| Handle::open(pid)).collect::<Result<_, _>>()?,
            ),
        };
        let (tap, records) = mpsc::channel();
        let mut observer = Observer::new(self.rules);
        let must_wait = self.load.is_some() || self.port.is_some();
        observer.from = if must_wait { u64::MAX } else { 0 };
        let stage = if must_wait { Stage::Starting(0) } else { Stage::Judged(0) };
        let mut driver =
            Driver { plan: self, observer, records, command, load: None, stage, stop: None };
        let outputs = output::Options { record, force, tap: Some(tap), ..Default::default() };
        let traced =
            trace(targets, &self.settings, || output::Outputs::open(outputs), Some(&mut driver));
        driver.conclude(traced, launch)
    }
}

impl Controller for Driver<'_> {
    fn goes_on(&mut self, trace: &mut Control<'_>) -> bool {
        self.records.try_iter().for_each(|record| self.observer.note(&record));
        let stop = self.advance(trace);
        self.stop = stop.unwrap_or_else(|failure| Some(Stop::Failed(failure)));
        self.stop.is_none() && !self.plan.is_interrupted.load(Relaxed)
    }
}

impl Driver<'_> {
    fn advance(&mut self, trace: &Control<'_>) -> Result<Option<Stop>, Failure> {
        let (plan, now) = (self.plan, trace.now());
        let has_passed =
            |since: u64, time: Duration| u128::from(now.saturating_sub(since)) >= time.as_nanos();
        match self.stage {
            Stage::Starting(due) if now >= due => {
                self.stage = Stage::Starting(now + PORT_POLL_NS);
                let mut ports = trace.traced().flat_map(discovery::ports_of);
                let port = ports.find(|&port| plan.port.is_none_or(|wanted| wanted == port));
                if port.is_some() || (plan.port.is_none() && self.command.is_none()) {
                    self.begin(now, port)?;
                } else if has_passed(0, plan.rules.timeout.unwrap_or(PORT_TIMEOUT)) {
                    return Ok(Some(Stop::NoPort));
                }
                return Ok(None);
            }
            Stage::Starting(_) => return Ok(None),
            Stage::Judged(since) if plan.duration.is_some_and(|time| has_passed(since, time)) => {
                return Ok(Some(Stop::Done));
            }
            Stage::Judged(_) => {}
        }
        // A server may leave its work to a child, as nginx does, so its own exit ends nothing.
        let is_done = match &self.load {
            Some(load) => load.has_ended(),
            None => !plan.is_server() && self.command.as_ref().is_some_and(|it| !it.is_alive()),
        };
        let timeout = plan.rules.timeout.filter(|&time| has_passed(0, time));
        Ok(if is_done { Some(Stop::Done) } else { timeout.map(Stop::Timeout) })
    }

    fn begin(&mut self, now: u64, port: Option<u16>) -> Result<(), Failure> {
        (self.stage, self.observer.from) = (Stage::Judged(now), now);
        if let Some(line) = &self.plan.load {
            let words = ["/bin/sh", "-c", line].map(OsString::from);
            self.load.insert(Launch::prepare(&words, self.plan.extras(port))?).release()?;
        }
        Ok(())
    }

    /// `traced` has the processes that outlived the trace. Only those that we started are ended.
    fn conclude(
        mut self,
        traced: Result<Vec<Handle>, Failure>,
        launch: Option<Launch>,
    ) -> Result<Run, Failure> {
        self.records.try_iter().for_each(|record| self.observer.note(&record));
        let (left, failure) =
            traced.map_or_else(|failure| (Vec::new(), Some(failure)), |left| (left, None));
        let is_finished = !self.plan.is_server() && launch.as_ref().is_some_and(Launch::has_ended);
        let is_late = matches!(self.stop, Some(Stop::Timeout(_)));
        let kept =
            if is_late { Keepers::of(&left, &self.plan.settings) } else { Keepers::default() };
        let own = left.into_iter().filter(|_| launch.is_some() && !is_finished).collect();
        let load = self.load.take().map(|load| finish(load, Vec::new()));
        let command = launch.map(|launch| finish(launch, own));
        let stop = match (failure, self.stop) {
            (Some(failure), _) | (_, Some(Stop::Failed(failure))) => return Err(failure),
            (None, stop) => stop,
        };
        let exit = self.observer.first_exit().cloned();
        let mut run = self.observer.finish();
        let failed = |what: &str, status: Option<Option<ExitStatus>>| {
            let status = status.flatten().filter(|status| !status.success())?;
            let reason =
                exit.as_ref().filter(|it| it.signal == status.signal()).and_then(|it| it.reason);
            let exit = Exit { pid: Pid(0), status: status.code(), signal: status.signal(), reason };
            Some(failed_because(what, &exit))
        };
        let port = self.plan.port.map_or("any TCP port".into(), |port| format!("port {port}"));
        let problem = match stop {
            _ if self.plan.is_interrupted.load(Relaxed) => {
                Some(Problem::new(ProblemKind::Interrupted, INTERRUPTED))
            }
            Some(Stop::Timeout(time)) => Some(timeout(time, &mut run, kept)),
            Some(Stop::NoPort) => {
                let is_timed = self.plan.rules.timeout.is_some();
                let kind = if is_timed { ProblemKind::Timeout } else { ProblemKind::CommandFailed };
                let message = format!(
                    "the server did not listen on {port} in time; check --port, or raise --timeout"
                );
                Some(Problem {
                    findings: std::mem::take(&mut run.hangs),
                    ..Problem::new(kind, message)
                })
            }
            _ => {
                let early = match self.stage {
                    Stage::Starting(_) => Some(format!("the server ended before it listened on {port}; check --port, and that it stays in the foreground")),
                    Stage::Judged(_) if stop.is_none() && self.plan.load.is_some() => Some("the server ended under its load; fix that first, as part of a run proves nothing".into()),
                    Stage::Judged(_) => exit.as_ref().filter(|_| command.is_none()).and_then(crash),
                };
                let message =
                    failed("the command", command).or(early).or(failed("the load command", load));
                message.map(|message| Problem::new(ProblemKind::CommandFailed, message))
            }
        };
        if let Some(problem) = problem {
            // That no loop was seen is then only a consequence.
            run.problems.retain(|it| it.kind != ProblemKind::NoLoop);
            run.problems.push(problem);
        }
        Ok(run)
    }
}

/// Ends a command and `others`. Gives its status if it had ended by itself.
fn finish(launch: Launch, mut others: Vec<Handle>) -> Option<ExitStatus> {
    let had_ended = launch.has_ended();
    others.extend(Handle::open(launch.pid()).ok());
    ending::end(others);
    Some(launch.wait()).filter(|_| had_ended)
}

fn timeout(time: Duration, run: &mut Run, kept: Keepers) -> Problem {
    let why = match (run.hangs.is_empty(), run.left.is_empty()) {
        (false, _) => "a loop was blocked in the code that is shown".into(),
        (true, _) if !kept.0.is_empty() => {
            format!("no loop was blocked; {}; close what is open, or raise --timeout", kept.words())
        }
        (true, true) => "no loop was blocked; raise --timeout".into(),
        (true, false) => format!(
            "no loop was blocked, so look for an open server, a timer or a promise that never settles in {}, or raise --timeout",
            run.left[..run.left.len().min(5)].join(", ")
        ),
    };
    let time = words::duration(time.as_nanos() as u64);
    let message = format!("the run timed out after {time} and was ended; {why}");
    let (findings, kept_alive) = (std::mem::take(&mut run.hangs), kept.0);
    Problem { kind: ProblemKind::Timeout, message, findings, kept_alive }
}

/// A process that we did not start may well have been stopped on purpose.
fn crash(exit: &Exit) -> Option<String> {
    let on_purpose = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGKILL];
    let has_failed = exit.reason.is_some()
        || exit.status.is_some_and(|status| status != 0)
        || exit.signal.is_some_and(|it| !on_purpose.contains(&it));
    has_failed.then(|| failed_because(&format!("process {}", exit.pid), exit))
}

fn failed_because(what: &str, exit: &Exit) -> String {
    let how = words::exit(exit);
    format!("{what} failed: it {how}; fix that first, as part of a run proves nothing")
}

/// A recording, as one run.
pub fn read(path: &Path, rules: &Rules) -> Result<Run, Failure> {
    let (mut reader, mut observer) = (Reader::open(path)?, Observer::new(rules));
    for record in &mut reader {
        observer.note(&record?);
    }
    let crash = observer.first_exit().and_then(crash);
    let mut run = observer.finish();
    if let Some(message) = crash {
        run.add_problem(ProblemKind::CommandFailed, message);
    }
    if reader.was_cut() {
        run.add_problem(ProblemKind::LostData, CUT_SHORT.into());
    }
    Ok(run)
}
