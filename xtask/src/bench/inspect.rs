//! `cargo xtask bench-inspect`: times `inspect` and the agent on a Node with 10,000 connections and
//! 100,000 timers, and fails if either is over budget.

use std::fs::File;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::process::{self, Process};
use super::{Setup, agent};
use crate::{command, workspace};

const LOOKS: usize = 5;
/// Seconds and MB of `inspect`; the share of a core and MB of the agent.
const BUDGETS: [f64; 4] = [1.0, 100.0, 0.02, 48.0];
/// What the clients do, and how many different delays the timers have.
const CASES: [(&str, &str, u32); 3] = [
    ("idle", "get PORT 10000 /", 1),
    ("unanswered", "send PORT 10000 /hang", 1),
    ("idle", "get PORT 10000 /", 100_000),
];

#[derive(clap::Args)]
pub struct BenchInspect {
    /// Measure this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl BenchInspect {
    pub fn run(&self) -> Result<()> {
        let setup = super::prepare(self.binary.as_deref(), 30, &[])?;
        if command::sudo()?.is_some() {
            return super::rerun_as_root(self.binary.is_some(), &setup.binary);
        }
        println!("{}.\n", super::machine(&setup)?);
        println!(
            "| Connections | Delays | `inspect`, slowest of {LOOKS} | Lists cut | `attach` |\n|---|---|---|---|---|"
        );
        let mut is_within = true;
        for (name, clients, delays) in CASES {
            let (figures @ [seconds, look_mb, share, agent_mb], cuts) =
                measure(&setup, clients, delays)?;
            println!(
                "| {name} | {delays} | {seconds:.2} s, {look_mb:.0} MB | in {cuts} | {:.1}% of a core, {agent_mb:.0} MB |",
                100.0 * share
            );
            is_within &= figures.iter().zip(BUDGETS).all(|(&figure, budget)| figure < budget);
        }
        ensure!(is_within, "`inspect` took 1 s or 100 MB, or the agent 2% of a core or 48 MB");
        Ok(())
    }
}

/// The figures as in `BUDGETS`, and how many looks had to cut a list.
fn measure(setup: &Setup, clients: &str, delays: u32) -> Result<([f64; 4], usize)> {
    let start = |script| {
        let script = workspace::root().join("tests/workloads/idle").join(script);
        let started = Process::start(process::command(&setup.node, None).arg(script))?;
        started.expect(|_| Some(())).map(|()| started)
    };
    let (mut server, mut peers) = (start("holder.js")?, start("peers.js")?);
    let about: Value = serde_json::from_str(&server.ask(&format!("crowd 100000 {delays}"))?)?;
    peers.ask(&clients.replace("PORT", &about["port"].to_string()))?;
    // Requests are overdue by then.
    sleep(Duration::from_secs(6));

    let (pid, output) = (server.pid().to_string(), tempfile::NamedTempFile::new()?);
    let (mut seconds, mut look_mb, mut cuts) = (0.0, 0.0, 0);
    for _ in 0..LOOKS {
        let mut look = process::command(&setup.binary, None);
        look.args(["inspect", "--json", &pid]).stdout(File::create(&output)?);
        let (took, mb) = process::time_and_memory(&mut look).context("`inspect` failed")?;
        (seconds, look_mb) = (took.max(seconds), mb.max(look_mb));
        cuts += usize::from(std::fs::read_to_string(&output)?.contains("list_cut"));
    }

    let tool =
        Process::start(process::command(&setup.binary, None).args(["attach", "--json", &pid]))?;
    tool.expect(|line| agent::record(line, "interval")).context("`attach` failed")?;
    let before = process::cpu_seconds(tool.pid())?;
    sleep(setup.cell);
    let share = (process::cpu_seconds(tool.pid())? - before) / setup.cell.as_secs_f64();
    let agent_mb = process::counter(tool.pid(), "status", "VmHWM")? as f64 * 1024.0 / 1e6;
    tool.interrupt().map(|()| ([seconds, look_mb, share, agent_mb], cuts))
}
