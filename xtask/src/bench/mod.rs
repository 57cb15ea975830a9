//! `cargo xtask bench`: measures what loopscope costs, beside the alternatives.
//! The method is in `docs/measurements.md`.

mod agent;
mod backlog;
pub mod inspect;
pub mod method;
pub mod process;
mod results;
mod slices;
pub mod stats;
pub mod tables;
mod targets;
mod tool;
pub mod workload;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, path};

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;
use rustix::thread::{CpuSet, sched_getaffinity};

use self::backlog::Backlog;
use self::method::Method;
use self::results::{Cell, Results};
use self::tool::{ALTERNATIVES, FLOOR, LEVELS, PLANTED, Tool};
use self::workload::{Running, Workload};
use crate::command::{self, Run};
use crate::fetch::{apt, node, npm};
use crate::workspace;

/// Without nginx and Redis: installing them starts services, which is the user's choice.
const PACKAGES: &[&str] = &["bpftrace", "mount", "strace", "util-linux", "wrk"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cells whose name matches, such as 'redis/(floor|auto)/twins'
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,
    /// The length of a cell
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Measure this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Print JSON instead of Markdown
    #[arg(long)]
    json: bool,
}

/// What every cell needs.
pub struct Setup {
    pub binary: PathBuf,
    pub node: PathBuf,
    /// Where Node finds the packages of the workloads and the alternatives.
    pub node_path: OsString,
    pub cell: Duration,
    pub server_core: usize,
    pub load_core: usize,
}

/// What a cell measures.
#[derive(Clone, Copy)]
enum Measure {
    Overhead(&'static Tool, Method),
    Agent,
    Recording,
    Latency,
    Backlog(Backlog),
}

impl Measure {
    fn name(self) -> String {
        match self {
            Self::Overhead(tool, method) => format!("{}/{}", tool.name, method.name()),
            Self::Agent => "agent".into(),
            Self::Recording => "recording".into(),
            Self::Latency => "latency".into(),
            Self::Backlog(backlog) => backlog.name().into(),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let cells = |workload| cells(workload, options.only.as_ref()).map(move |it| (workload, it));
    let plan: Vec<_> = Workload::ALL.into_iter().flat_map(cells).collect();
    ensure!(!plan.is_empty(), "--only matches no cell: they are named like node-50/auto/twins");
    let packages = plan.iter().map(|cell| match cell {
        (_, Measure::Overhead(tool, _)) if !tool.npm_packages.is_empty() => tool.npm_packages,
        (workload, _) => workload.npm_packages(),
    });
    let setup = prepare(options.binary.as_deref(), options.seconds, &Vec::from_iter(packages))?;
    if command::sudo()?.is_some() {
        return rerun_as_root(options.binary.is_some(), &setup.binary);
    }

    let mut results =
        Results { machine: machine(&setup)?, seconds: options.seconds, ..Results::default() };
    let mut is_whole = true;
    for (workload, cell) in plan {
        eprintln!("xtask: {}/{}", workload.name(), cell.name());
        if let Err(error) = measure(&setup, workload, cell, &mut results) {
            eprintln!("xtask: {error:#}");
            let (workload, name, result) = (workload.name(), cell.name(), format!("{error:#}"));
            results.failed.push(Cell { workload, name, result });
            is_whole &= matches!(cell, Measure::Overhead(tool, _) if tool.about.is_some());
        }
    }

    let targets = targets::judge(&results);
    if options.json {
        println!("{:#}", serde_json::json!({ "results": results, "targets": targets }));
    } else {
        tables::print(&results, &targets);
    }
    ensure!(is_whole, "some cells did not run");
    Ok(())
}

fn cells(workload: Workload, only: Option<&Regex>) -> impl Iterator<Item = Measure> {
    let mut tools: Vec<_> = [&FLOOR].into_iter().chain(LEVELS).collect();
    match workload {
        Workload::Node50 => tools.extend([&PLANTED].into_iter().chain(ALTERNATIVES)),
        Workload::Express => tools.extend(ALTERNATIVES.iter().filter(|it| it.name == "cpu-prof")),
        _ => {}
    }
    let both = |tool| workload.methods().iter().map(move |&it| Measure::Overhead(tool, it));
    let mut cells: Vec<_> = tools.into_iter().flat_map(both).collect();
    cells.extend(workload.has_latency().then_some(Measure::Latency));
    match workload {
        Workload::Node50 | Workload::Express => cells.extend([Measure::Agent, Measure::Recording]),
        Workload::Immediate => cells.extend(Backlog::ALL.map(Measure::Backlog)),
        _ => {}
    }
    let name = move |cell: &Measure| format!("{}/{}", workload.name(), cell.name());
    cells.into_iter().filter(move |cell| only.is_none_or(|only| only.is_match(&name(cell))))
}

/// Adds one cell to `results`, provided that the server and its load lasted through it.
fn measure(setup: &Setup, kind: Workload, cell: Measure, results: &mut Results) -> Result<()> {
    let (workload, name) = (kind.name(), cell.name());
    let start = || Running::start(setup, kind, 1).map(|mut servers| servers.remove(0));
    match cell {
        Measure::Overhead(tool, method) => {
            results.overhead.push(Cell {
                workload,
                name,
                result: tool.measure(setup, kind, method)?,
            });
        }
        Measure::Agent => {
            let mut running = start()?;
            for Tool { name, .. } in LEVELS {
                let result = agent::footprint(setup, &running, name)?;
                running.check()?;
                results.agent.push(Cell { workload, name: name.to_string(), result });
            }
        }
        Measure::Recording => {
            let mut running = start()?;
            let result = agent::recording(setup, &running)?;
            running.check()?;
            results.mb_an_hour.push(Cell { workload, name, result });
        }
        Measure::Latency => {
            let result = agent::latency(setup, &mut start()?)?;
            results.p99_ms.push(Cell { workload, name, result });
        }
        Measure::Backlog(backlog) => {
            let mut running = start()?;
            let result = backlog.measure(setup, &running)?;
            running.check()?;
            results.backlog.push(Cell { workload, name, result });
        }
    }
    Ok(())
}

/// Builds, and fetches each set of npm packages. What cannot be fetched fails only the cells that need it.
pub fn prepare(binary: Option<&Path>, seconds: u64, packages: &[&[&str]]) -> Result<Setup> {
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let [load_core, .., server_core] = cores[..] else {
        bail!("the benchmark needs two cores, one for the server and one for its load");
    };
    let binary = match binary {
        Some(binary) => path::absolute(binary)?,
        None => workspace::release_build()?,
    };
    ensure!(binary.is_file(), "{} is not a file: give --binary a loopscope", binary.display());

    let warn = |error: anyhow::Error| eprintln!("xtask: {error:#}");
    apt::install(PACKAGES).unwrap_or_else(warn);
    let node = node::at_least(20)?;
    let packages = BTreeSet::from_iter(packages.iter().filter(|it| !it.is_empty()));
    let modules = packages.into_iter().filter_map(|it| npm::install(&node, it).map_err(warn).ok());
    let node_path = env::join_paths(modules)?;
    let cell = Duration::from_secs(seconds);
    Ok(Setup { binary, node, node_path, cell, server_core, load_core })
}

/// Runs this task again under sudo, with the caller's binary, Node and cache.
pub fn rerun_as_root(was_binary_given: bool, binary: &Path) -> Result<()> {
    let mut command = command::as_root("env")?;
    for name in ["PATH", "HOME", "XDG_CACHE_HOME", "CARGO_MANIFEST_DIR"] {
        command.args(env::var(name).map(|value| format!("{name}={value}")));
    }
    command.arg(env::current_exe()?).args(env::args_os().skip(1));
    if !was_binary_given {
        command.arg("--binary").arg(binary);
    }
    command.run()
}

pub fn machine(setup: &Setup) -> Result<String> {
    Ok(format!(
        "Linux {}, {} cores, Node {}",
        rustix::system::uname().release().to_string_lossy(),
        sched_getaffinity(None)?.count(),
        Command::new(&setup.node).arg("--version").read()?,
    ))
}
