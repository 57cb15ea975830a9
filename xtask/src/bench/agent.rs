//! The cells that run loopscope: its cost to latency, and its own footprint.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Setup;
use super::process::{self, Process};
use super::stats;
use super::tool::{FLOOR, LEVELS};
use super::workload::Running;

/// What the agent itself takes.
#[derive(Serialize)]
pub struct Footprint {
    pub share_of_core: f64,
    pub peak_rss_mb: f64,
    pub first_interval_ms: f64,
}

/// The p99 latencies in milliseconds of short runs, which take turns between [`FLOOR`] and levels.
pub fn latency(setup: &Setup, running: &mut Running) -> Result<BTreeMap<&'static str, Vec<f64>>> {
    running.stop_load();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    (0..(setup.cell.as_secs() / 6).max(1)).try_for_each(|_| {
        runs.entry(FLOOR.name).or_default().push(running.p99()?);
        LEVELS.iter().map(|it| it.name).try_for_each(|level| {
            let agent = attach(setup, running, level, &["--interval", "100ms"])?;
            runs.entry(level).or_default().push(running.p99()?);
            agent.interrupt()
        })
    })?;
    Ok(runs)
}

pub fn footprint(setup: &Setup, running: &Running, level: &str) -> Result<Footprint> {
    let mut starts = Vec::new();
    for _ in 0..(setup.cell.as_secs() / 4).clamp(1, 5) {
        let started = Instant::now();
        let agent = attach(setup, running, level, &["--interval", "100ms"])?;
        starts.push(started.elapsed().as_secs_f64() * 1e3);
        agent.interrupt()?;
    }

    let agent = attach(setup, running, level, &[])?;
    // Past the first naming of each function, and then whole intervals, from the middle of one.
    thread::sleep(Duration::from_millis(4300));
    let length = Duration::from_secs((setup.cell.as_secs() / 2).max(1));
    let before = process::cpu_seconds(agent.pid())?;
    thread::sleep(length);
    let footprint = Footprint {
        share_of_core: (process::cpu_seconds(agent.pid())? - before) / length.as_secs_f64(),
        peak_rss_mb: process::counter(agent.pid(), "status", "VmHWM")? as f64 * 1024.0 / 1e6,
        first_interval_ms: stats::median(&starts).context("loopscope was never started")?,
    };
    agent.interrupt()?;
    Ok(footprint)
}

/// The MB that an hour adds to a compressed recording, from the growth of one in twice a cell's length.
pub fn recording(setup: &Setup, running: &Running) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("busy.jsonl.zst");
    let agent = attach(setup, running, "auto", &["--record", &path.to_string_lossy()])?;
    // The first profiles are short.
    thread::sleep(Duration::from_secs(20));
    let (before, length) = (path.metadata()?.len(), 2 * setup.cell);
    thread::sleep(length);
    let mb = (path.metadata()?.len() - before) as f64 / 1e6;
    agent.interrupt().map(|()| mb * 3600.0 / length.as_secs_f64())
}

/// Starts loopscope, and waits for its first interval.
pub fn attach(setup: &Setup, running: &Running, level: &str, flags: &[&str]) -> Result<Process> {
    let mut command = process::command(&setup.binary, None);
    command.args(["attach", &running.traced().to_string(), "--json", "--level", level]).args(flags);
    let agent = Process::start(&mut command)?;
    agent.expect(|line| record(line, "interval")).context("loopscope failed")?;
    Ok(agent)
}

pub fn record(line: &str, kind: &str) -> Option<Value> {
    serde_json::from_str(line).ok().filter(|record: &Value| record["type"] == kind)
}
