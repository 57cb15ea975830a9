//! The cells that run loopscope: its cost to the target, to latency, and its own footprint.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Setup;
use super::process::{self, Process};
use super::slices::SLICE;
use super::stats::{self, Comparison};
use super::workload::Running;

pub const LEVELS: [&str; 3] = ["full", "light", "auto"];
/// The name of a cell with no tool.
pub const FLOOR: &str = "floor";

/// What a level costs a workload.
#[derive(Serialize)]
pub struct Overhead {
    #[serde(flatten)]
    pub measured: Comparison,
    /// The mean of loopscope's own estimates.
    pub estimate: Option<f64>,
    /// How many `interval` records named each level.
    pub levels: BTreeMap<String, u32>,
}

/// What the agent itself takes.
#[derive(Serialize)]
pub struct Footprint {
    pub share_of_core: f64,
    pub peak_rss_mb: f64,
    pub first_interval_ms: f64,
}

pub fn overhead(setup: &Setup, running: &Running, level: &str) -> Result<Overhead> {
    if level == FLOOR {
        let measured = running.meter().fine(setup.cell, |_| Ok(()))?;
        return Ok(Overhead { measured, estimate: None, levels: BTreeMap::new() });
    }
    let pulse = format!("{}ms", SLICE.as_millis());
    // The governor gets one interval to choose a level.
    let ready = if level == "auto" { "interval" } else { "loop" };
    let agent = attach(setup, running, level, &["--pulse", &pulse], ready)?;
    let measured = running.meter().pulsed(setup.cell, agent.pid())?;
    let intervals: Vec<_> = agent.printed().filter_map(|line| record(&line, "interval")).collect();
    agent.interrupt()?;

    let estimates: Vec<_> = intervals.iter().filter_map(|it| it["overhead"].as_f64()).collect();
    let estimate =
        (!estimates.is_empty()).then(|| estimates.iter().sum::<f64>() / estimates.len() as f64);
    let mut levels = BTreeMap::new();
    for level in intervals.iter().filter_map(|interval| interval["level"].as_str()) {
        *levels.entry(level.to_owned()).or_default() += 1;
    }
    Ok(Overhead { measured, estimate, levels })
}

/// The p99 latencies in milliseconds of short runs, which take turns between [`FLOOR`] and levels.
pub fn latency(setup: &Setup, running: &mut Running) -> Result<BTreeMap<&'static str, Vec<f64>>> {
    running.stop_load();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    let outcome = (0..(setup.cell.as_secs() / 6).max(1)).try_for_each(|_| {
        runs.entry(FLOOR).or_default().push(running.p99()?);
        LEVELS.into_iter().try_for_each(|level| {
            let agent = attach(setup, running, level, &["--interval", "100ms"], "interval")?;
            runs.entry(level).or_default().push(running.p99()?);
            agent.interrupt()
        })
    });
    running.start_load()?;
    outcome.map(|()| runs)
}

pub fn footprint(setup: &Setup, running: &Running, level: &str) -> Result<Footprint> {
    let mut starts = Vec::new();
    for _ in 0..(setup.cell.as_secs() / 4).clamp(1, 5) {
        let started = Instant::now();
        let agent = attach(setup, running, level, &["--interval", "100ms"], "interval")?;
        starts.push(started.elapsed().as_secs_f64() * 1e3);
        agent.interrupt()?;
    }

    let agent = attach(setup, running, level, &[], "interval")?;
    // Whole intervals, from the middle of one, so that each report is counted once.
    thread::sleep(Duration::from_millis(300));
    let length = Duration::from_secs((setup.cell.as_secs() / 4).max(1));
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

/// Starts loopscope, and waits for its first record of type `ready`.
fn attach(
    setup: &Setup,
    running: &Running,
    level: &str,
    flags: &[&str],
    ready: &str,
) -> Result<Process> {
    let mut command = process::command(&setup.binary, None);
    command.args(["attach", &running.traced().to_string(), "--json", "--level", level]).args(flags);
    let agent = Process::start(&mut command)?;
    agent.expect(|line| record(line, ready)).context("loopscope failed")?;
    Ok(agent)
}

fn record(line: &str, kind: &str) -> Option<Value> {
    serde_json::from_str(line).ok().filter(|record: &Value| record["type"] == kind)
}
