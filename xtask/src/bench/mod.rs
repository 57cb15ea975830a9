//! `cargo xtask bench`: measures what loopscope costs, beside the alternatives.
//! The method is in `docs/development.md`.

mod agent;
mod alternative;
mod backlog;
pub mod process;
mod pulse;
mod results;
pub mod slices;
pub mod stats;
pub mod tables;
mod targets;
pub mod workload;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, path};

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;
use rustix::thread::{CpuSet, sched_getaffinity};

use self::agent::{FLOOR, LEVELS};
use self::alternative::Alternative;
use self::backlog::Backlog;
use self::results::{Cell, Results};
use self::workload::{Running, Workload};
use crate::command::{self, Run};
use crate::fetch::{apt, node, npm};
use crate::workspace;

/// Without nginx and Redis: installing them starts services, which is the user's choice.
const PACKAGES: &[&str] = &["bpftrace", "mount", "strace", "util-linux", "wrk"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cells whose name matches, such as 'redis/(floor|auto)'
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
    /// Where Node finds the alternatives' packages.
    node_path: OsString,
    pub cell: Duration,
    server_core: usize,
    load_core: usize,
}

/// What a cell measures.
#[derive(Clone, Copy)]
pub enum Measure {
    Overhead(&'static str),
    Agent,
    Latency,
    Alternative(&'static Alternative),
    Backlog(Backlog),
}

impl Measure {
    fn name(self) -> &'static str {
        match self {
            Self::Overhead(level) => level,
            Self::Agent => "agent",
            Self::Latency => "latency",
            Self::Alternative(tool) => tool.name,
            Self::Backlog(backlog) => backlog.name(),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let plan = Workload::ALL.map(|workload| (workload, cells(workload, options.only.as_ref())));
    let chosen = || plan.iter().flat_map(|(_, cells)| cells.iter().copied());
    ensure!(chosen().next().is_some(), "--only matches no cell: they are named like node-50/auto");
    let setup = prepare(options.binary.as_deref(), options.seconds, chosen())?;
    if command::sudo()?.is_some() {
        return rerun_as_root(options.binary.is_some(), &setup.binary);
    }

    let mut results =
        Results { machine: machine(&setup)?, seconds: options.seconds, ..Results::default() };
    for (workload, cells) in plan.iter().filter(|(_, cells)| !cells.is_empty()) {
        let mut running = Running::start(&setup, *workload);
        for &cell in cells {
            let (workload, name) = (workload.name(), cell.name());
            eprintln!("xtask: {workload}/{name}");
            let failure = match &mut running {
                Ok(running) => measure(&setup, workload, running, cell, &mut results)
                    .map_err(|error| format!("{error:#}"))
                    .err(),
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(result) = failure {
                eprintln!("xtask: {result}");
                results.failed.push(Cell { workload, name, result });
            }
        }
    }

    let targets = targets::judge(&results);
    if options.json {
        println!("{:#}", serde_json::json!({ "results": results, "targets": targets }));
    } else {
        tables::print(&results, &targets);
    }
    let is_alternative = |name| alternative::ALL.iter().any(|tool| tool.name == name);
    ensure!(results.failed.iter().all(|it| is_alternative(it.name)), "some cells did not run");
    Ok(())
}

fn cells(workload: Workload, only: Option<&Regex>) -> Vec<Measure> {
    let mut cells: Vec<_> = [FLOOR].into_iter().chain(LEVELS).map(Measure::Overhead).collect();
    cells.extend(workload.has_latency().then_some(Measure::Latency));
    if workload == Workload::Node50 {
        cells.push(Measure::Agent);
        cells.extend(alternative::ALL.iter().map(Measure::Alternative));
    }
    if workload == Workload::Immediate {
        cells.extend(Backlog::ALL.map(Measure::Backlog));
    }
    let name = |cell: &Measure| format!("{}/{}", workload.name(), cell.name());
    cells.retain(|cell| only.is_none_or(|only| only.is_match(&name(cell))));
    cells
}

/// Adds one cell to `results`, provided that the server and its load lasted through it.
fn measure(
    setup: &Setup,
    workload: &'static str,
    running: &mut Running,
    cell: Measure,
    results: &mut Results,
) -> Result<()> {
    let name = cell.name();
    match cell {
        Measure::Overhead(level) => {
            let result = agent::overhead(setup, running, level)?;
            running.check()?;
            results.overhead.push(Cell { workload, name, result });
        }
        Measure::Agent => {
            for name in LEVELS {
                let result = agent::footprint(setup, running, name)?;
                running.check()?;
                results.agent.push(Cell { workload, name, result });
            }
        }
        Measure::Latency => {
            results.p99_ms.push(Cell { workload, name, result: agent::latency(setup, running)? });
        }
        Measure::Alternative(tool) => {
            let result = tool.measure(setup, running)?;
            running.check()?;
            results.alternatives.push(Cell { workload, name, result });
        }
        Measure::Backlog(backlog) => {
            let result = backlog.measure(setup, running)?;
            running.check()?;
            results.backlog.push(Cell { workload, name, result });
        }
    }
    Ok(())
}

/// Builds and fetches. What cannot be fetched fails only the cells that need it.
pub fn prepare(
    binary: Option<&Path>,
    seconds: u64,
    cells: impl Iterator<Item = Measure>,
) -> Result<Setup> {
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
    let modules = cells.filter_map(|cell| match cell {
        Measure::Alternative(tool) if !tool.npm_packages.is_empty() => {
            npm::install(&node, tool.npm_packages).map_err(warn).ok()
        }
        _ => None,
    });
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
