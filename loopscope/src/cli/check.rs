//! `loopscope check`: the CI gate.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{flags, print};
use crate::check::baseline::Baseline;
use crate::check::checkout::Checkout;
use crate::check::judge::{Judge, NO_BUDGET};
use crate::check::render;
use crate::check::rules::Rules;
use crate::check::run::Run;
use crate::check::run::drive::{self, Plan, Subject};
use crate::check::verdict::{Problem, ProblemKind, Verdict};
use crate::config::{self, duration, share};
use crate::failure::Failure;
use crate::output::file::destination;
use crate::process::files::as_caller;
use crate::process::identity::describe::file_name;
use crate::reader;
use crate::record::Pid;
use crate::trace::Settings;

const CONFIG: &str = "loopscope.toml";
const RUNS_FOR_A_BASELINE: u64 = 5;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 passed; 1 a budget was broken, a figure regressed or the run timed out; 2 bad usage, or the command failed; 3 nothing, or not all, could be traced."
)]
pub struct Check {
    /// The command and its arguments; it runs as the user who called sudo
    #[arg(trailing_var_arg = true, conflicts_with_all = ["pid", "recording"])]
    command: Vec<OsString>,

    /// Read budgets from this file [default: loopscope.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Compare with this baseline
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Write the figures of the runs as a baseline
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    rules: Rules,

    #[command(flatten)]
    reports: Reports,
}

#[derive(Args)]
#[command(next_help_heading = "What is run")]
struct Source {
    /// Check a running process and its descendants; needs --duration or --load
    #[arg(long, value_parser = flags::pid, allow_negative_numbers = true, conflicts_with = "recording")]
    pid: Vec<Pid>,

    /// Check a recording; each that is given is one run. Needs no root
    #[arg(long, value_name = "FILE", conflicts_with_all = ["load", "port", "duration", "record", "runs", "timeout"])]
    recording: Vec<PathBuf>,

    /// Once the server listens, run this in a shell with $PORT set; only the server is judged
    #[arg(long, value_name = "COMMAND")]
    load: Option<String>,

    /// The TCP port to wait for [default with --load: the first that the server opens]
    #[arg(long, value_parser = flags::port)]
    port: Option<u16>,

    /// Judge for this long; a command that still runs is then ended
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Which probes to attach; below full, waste and synchronous I/O cannot be judged
    #[arg(long, default_value = "full")]
    level: flags::LevelFlag,

    /// The most that tracing may slow any program down by, at levels auto and light
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = share::parse_positive)]
    overhead: f64,

    #[command(flatten)]
    explaining: flags::Explaining,

    /// How often each loop is reported; a warm-up ends to within this
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = duration::parse_interval)]
    interval: Duration,

    /// Also look for source maps in this directory; may be repeated
    #[arg(long, value_name = "DIR", value_parser = flags::directory)]
    source_maps: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
struct Reports {
    /// Print the verdict as one JSON object; the command's own output goes to stderr
    #[arg(long)]
    json: bool,

    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Add Markdown to the end of this file, such as $GITHUB_STEP_SUMMARY
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Print GitHub annotations [default: where GITHUB_ACTIONS is true]
    #[arg(long)]
    github: bool,

    /// Also write the Records of the first run to a file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Put each iteration in that recording too
    #[arg(long, requires = "record")]
    iterations: bool,

    /// Overwrite the recording if it exists
    #[arg(long, requires = "record")]
    force: bool,

    /// Leave the source lines around each culprit out
    #[arg(long)]
    no_source: bool,
}

impl Check {
    pub fn execute(mut self) -> Result<ExitCode, Failure> {
        let verdict = self.judge().inspect_err(|failure| {
            // A report of an earlier check must not be taken for this one's. The failure itself
            // matters more than one to write it down.
            let problem = Problem::new(ProblemKind::NotMeasured, failure.to_string());
            let verdict = Verdict { problems: vec![problem], ..Verdict::default() };
            let _ = self.reports.write_files(&verdict);
        })?;
        self.reports.print(&verdict).and(self.reports.write_files(&verdict))?;
        Ok(verdict.exit_status().into())
    }

    fn judge(&mut self) -> Result<Verdict, Failure> {
        let default = Some(Path::new(CONFIG)).filter(|path| path.is_file());
        if let Some(path) = self.config.as_deref().or(default) {
            self.rules.fill_from(&read_as_caller(path, config::read)?)?;
        }
        let baseline =
            self.baseline.as_deref().map(|path| read_as_caller(path, read_baseline)).transpose()?;
        let checkout = Checkout::here();
        let judge = Judge {
            rules: &self.rules,
            baseline: baseline.as_ref(),
            saves_baseline: self.save_baseline.is_some(),
            checkout: &checkout,
        };
        let subject = self.subject()?;
        // With a timeout alone the run is still worth making, for the stack of a hang.
        if !judge.has_budget() && self.rules.timeout.is_none() {
            return Err(Failure::Usage(NO_BUDGET.into()));
        }
        let outputs = [&self.save_baseline, &self.reports.junit, &self.reports.markdown];
        outputs.into_iter().flatten().try_for_each(|path| check_folder(path))?;

        let runs = match self.source.recording.as_slice() {
            [] => self.make_runs()?,
            files => {
                files.iter().map(|file| drive::read(file, &self.rules)).collect::<Result<_, _>>()?
            }
        };
        let mut verdict = judge.verdict(subject, &runs);
        if let Some(path) = &self.save_baseline {
            save(&Baseline::of(&runs, &self.rules, &checkout), path, &mut verdict)?;
        }
        Ok(verdict)
    }

    /// Later arguments may hold secrets.
    fn subject(&self) -> Result<String, Failure> {
        let Source { pid, recording, load, duration, .. } = &self.source;
        let usage = |message: &str| Err(Failure::Usage(message.into()));
        match (self.command.split_first(), pid.first(), recording.first()) {
            (Some((program, arguments)), ..) => {
                let first = arguments.first().map(|word| word.to_string_lossy());
                let first = first.filter(|word| !word.contains('=')).unwrap_or_default();
                let name = format!("{} {first}", file_name(&program.to_string_lossy()));
                Ok(name.trim_end().into())
            }
            (_, Some(_), _) if load.is_none() && duration.is_none() => {
                usage("--pid needs an end; add --duration 10s, or --load")
            }
            (_, Some(pid), _) => Ok(format!("pid {pid}")),
            (.., Some(file)) => Ok(file.display().to_string()),
            _ => usage(
                "check needs a command after --, --pid or --recording; try `loopscope check --max-stall 100ms -- npm test`",
            ),
        }
    }

    /// Stops after a run that has a problem, as more of them cannot mend that.
    fn make_runs(&self) -> Result<Vec<Run>, Failure> {
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, is_interrupted.clone())
                .map_err(anyhow::Error::from)?;
        }
        let (source, rules) = (&self.source, &self.rules);
        let plan = Plan {
            subject: match source.pid.as_slice() {
                [] => Subject::Command(self.command.clone()),
                pids => Subject::Running(pids.to_vec()),
            },
            load: source.load.clone(),
            port: source.port,
            duration: source.duration,
            settings: Settings {
                interval: source.interval,
                overhead: source.overhead,
                profile_hz: source.explaining.profile.0,
                requests: source.explaining.requests,
                iterations: self.reports.iterations,
                threshold: rules.kept_from(),
                slow_callback: rules.slow_callback(),
                all_stacks: true,
                children: true,
                level: source.level.into(),
                sync_io: rules.no_sync_io,
                source_maps: source.source_maps.clone(),
                source: !self.reports.no_source,
                ..Settings::default()
            },
            rules,
            reserves_stdout: self.reports.json,
            is_interrupted: &is_interrupted,
        };
        let has_baseline = self.baseline.is_some() || self.save_baseline.is_some();
        let wanted = rules.runs.unwrap_or(if has_baseline { RUNS_FOR_A_BASELINE } else { 1 });
        let mut record = self.reports.record.clone();
        let mut runs: Vec<Run> = Vec::new();
        while (runs.len() as u64) < wanted && runs.last().is_none_or(|run| run.problems.is_empty())
        {
            if wanted > 1 {
                print::diagnostic(&format!("run {} of {wanted}", runs.len() + 1));
            }
            runs.push(plan.run(record.take(), self.reports.force)?);
        }
        Ok(runs)
    }
}

/// A checkout may hold a link to any file, and a message may quote what is in it.
fn read_as_caller<T: Send + 'static>(
    path: &Path,
    read: fn(&Path) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let refuse = |why: String| Failure::Usage(format!("{path:?} {why}; check the path"));
    let path = path.to_owned();
    reader::wait_for(move || as_caller(|| read(&path)))
        .map_err(|_| refuse("is on a file system that does not answer".into()))?
        .map_err(|why| refuse(why.to_string()))?
}

fn read_baseline(path: &Path) -> Result<Baseline, Failure> {
    if !path.exists() {
        return Err(Failure::Usage(format!(
            "there is no baseline {path:?}; make one with --save-baseline"
        )));
    }
    Baseline::parse(&config::read_text(path)?)
        .map_err(|why| Failure::Usage(format!("cannot use {path:?}: {why}")))
}

/// Refuses before the runs what would otherwise be refused after them.
fn check_folder(path: &Path) -> Result<(), Failure> {
    match path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => Err(Failure::Usage(format!(
            "cannot write to {path:?}: there is no folder {folder:?}; make it first"
        ))),
        None => Ok(()),
    }
}

fn save(baseline: &Baseline, path: &Path, verdict: &mut Verdict) -> Result<(), Failure> {
    if !verdict.problems.is_empty() {
        verdict.notes.push("No baseline was saved, as the runs are not whole.".into());
        return Ok(());
    }
    let file = destination::create_output(path, true)?;
    // It is meant to be committed, and holds no source lines.
    if file.metadata().is_ok_and(|it| it.is_file()) {
        let _ = file.set_permissions(Permissions::from_mode(0o644));
    }
    write(file, path, &baseline.text())?;
    verdict.notes.push(format!("The baseline was saved as {}.", path.display()));
    Ok(())
}

fn write(mut file: File, path: &Path, text: &str) -> Result<(), Failure> {
    file.write_all(text.as_bytes())
        .map_err(|error| Failure::Usage(destination::incomplete(&format!("{path:?}"), &error)))
}

impl Reports {
    fn print(&self, verdict: &Verdict) -> Result<(), Failure> {
        let on_github = self.github || std::env::var("GITHUB_ACTIONS").is_ok_and(|it| it == "true");
        let annotations = if on_github { render::annotations(verdict) } else { String::new() };
        if self.json {
            let _ = io::stderr().write_all(annotations.as_bytes());
            print::json_lines(&[verdict])?;
        } else {
            let table = render::table(verdict);
            print::lines(annotations.lines().chain(table.lines()).map(Into::into))?;
        }
        for problem in &verdict.problems {
            // GitHub obeys this anywhere in a line, and a process chooses its own name.
            print::diagnostic(&problem.message.replace("##[", "## ["));
        }
        Ok(())
    }

    fn write_files(&self, verdict: &Verdict) -> Result<(), Failure> {
        if let Some(path) = &self.junit {
            write(destination::create_output(path, true)?, path, &render::junit(verdict)?)?;
        }
        if let Some(path) = &self.markdown {
            write(destination::append_output(path)?, path, &render::markdown(verdict))?;
        }
        Ok(())
    }
}
