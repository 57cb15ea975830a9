//! `cargo xtask soak`: leaves `attach` and the daemon on restless servers, and fails if the memory
//! or the fds of either keep growing.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::process::{self, Process};
use crate::bench::workload::file;
use crate::bench::{self, Setup, stats};
use crate::bench_daemon::cgroup::Cgroup;
use crate::bench_daemon::daemon::Daemon;
use crate::command;

/// Each step has a scrape and a reading of each tool. Every other one replaces a server.
const STEP: Duration = Duration::from_secs(5);
/// The run is cut into this many parts. Caches fill in the first, so the last is held to the second.
const PARTS: usize = 6;
const MOST_GROWTH_MB: f64 = 1.0;

#[derive(clap::Args)]
pub struct Soak {
    /// How long it lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
    /// Soak this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy)]
struct Reading {
    /// Without the kernel's maps, whose size is fixed but whose pages count only once touched.
    memory_mb: f64,
    fds: usize,
}

impl Soak {
    pub fn run(&self) -> Result<()> {
        let setup = bench::prepare(self.binary.as_deref(), 0, std::iter::empty())?;
        if command::sudo()?.is_some() {
            return bench::rerun_as_root(self.binary.is_some(), &setup.binary);
        }
        println!("{}; {} minutes.\n", bench::machine(&setup)?, self.minutes);
        let tools = soak(&setup, Duration::from_secs(60 * self.minutes))?;

        println!("\n| Tool | Heap and stacks in each sixth, MB | Fewest fds | Result |");
        println!("|---|---|---|---|");
        let mut is_all_flat = true;
        for (name, readings) in tools {
            let parts = parts(&readings);
            let list = |show: fn(&Reading) -> String| {
                parts.iter().map(show).collect::<Vec<_>>().join(", ")
            };
            println!(
                "| `{name}` | {} | {} | {} |",
                list(|part| format!("{:.1}", part.memory_mb)),
                list(|part| part.fds.to_string()),
                if is_flat(&parts) { "Flat" } else { "**Grows**" },
            );
            is_all_flat &= is_flat(&parts);
        }
        ensure!(is_all_flat, "memory or fds grew");
        Ok(())
    }
}

fn soak(setup: &Setup, length: Duration) -> Result<[(&'static str, Vec<Reading>); 2]> {
    let (cgroup, recordings) = (Cgroup::new()?, tempfile::tempdir()?);
    let start_server = || {
        let server = Process::start(cgroup.command(&setup.node).arg(file("soak.js")))?;
        server.expect(|_| Some(())).context("a server failed").map(|()| server)
    };
    let (mut lasting, mut passing) = (start_server()?, start_server()?);
    let folder = recordings.path().to_string_lossy();
    let flags = ["--record-dir", &folder, "--record-size", "4MB"];
    let mut daemon = Daemon::start(&setup.binary, &cgroup, &flags)?;
    let mut attach = process::command(&setup.binary, None);
    attach.args(["attach", "--json", "--children"]).arg(lasting.pid().to_string());
    let mut attach = Process::start(&mut attach)?;

    let mut readings = [("attach", Vec::new()), ("daemon", Vec::new())];
    let (began, mut servers, mut named) = (Instant::now(), 2, 0);
    for step in (0..).take_while(|_| began.elapsed() < length) {
        sleep(STEP);
        daemon.scrape()?;
        named += attach.printed().filter(|line| is_named_stall(line)).count() as u64;
        for (tool, (_, readings)) in
            [&mut attach, &mut daemon.process].iter_mut().zip(&mut readings)
        {
            tool.check_running()?;
            readings.push(Reading::of(tool.pid())?);
        }
        lasting.check_running().and(passing.check_running()).context("a server failed")?;
        if step % 2 == 1 {
            (passing, servers) = (start_server()?, servers + 1);
        }
    }

    let scrape = daemon.scrape()?;
    let (stalls, lost) = (scrape.sum("loopscope_stalls_total"), scrape.sum("loopscope_lost_total"));
    println!("`attach` named {named} stalls of one server.");
    println!(
        "The daemon counted {stalls} stalls of {servers} servers, and {lost} messages as lost."
    );
    // A tool that has stopped working is flat too. Each server stalls every 1.5 s.
    let fewest = length.as_secs() / 3;
    ensure!(named >= fewest && stalls >= fewest as f64, "a tool missed most of the stalls");
    attach.interrupt().and(daemon.process.interrupt()).map(|()| readings)
}

fn is_named_stall(line: &str) -> bool {
    serde_json::from_str(line).is_ok_and(|record: Value| {
        record["type"] == "stall" && record["ongoing"] != true && record["culprit"].is_object()
    })
}

impl Reading {
    fn of(pid: u32) -> Result<Self> {
        Ok(Self {
            memory_mb: process::counter(pid, "status", "RssAnon")? as f64 * 1024.0 / 1e6,
            fds: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }
}

/// The median memory of each part, and its fewest fds, as bursts and children take some for a while.
fn parts(readings: &[Reading]) -> Vec<Reading> {
    let part = |number: usize| {
        let part =
            &readings[readings.len() * number / PARTS..readings.len() * (number + 1) / PARTS];
        let memory: Vec<_> = part.iter().map(|it| it.memory_mb).collect();
        Some(Reading {
            memory_mb: stats::median(&memory)?,
            fds: part.iter().map(|it| it.fds).min()?,
        })
    };
    (0..PARTS).filter_map(part).collect()
}

fn is_flat(parts: &[Reading]) -> bool {
    matches!(parts, [_, warm, .., last]
        if last.memory_mb <= warm.memory_mb + MOST_GROWTH_MB && last.fds <= warm.fds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_is_growth_and_warming_up_or_a_spike_is_not() {
        let judge = |reading: fn(usize) -> (f64, usize)| {
            let readings = (0..360).map(reading).map(|(memory_mb, fds)| Reading { memory_mb, fds });
            is_flat(&parts(&readings.collect::<Vec<_>>()))
        };
        assert!(judge(|step| (step.min(50) as f64, 40 + step.min(50))));
        assert!(judge(|step| if step % 7 == 0 { (step as f64, step + 40) } else { (20.0, 40) }));
        assert!(!judge(|step| (20.0 + step as f64 * 0.005, 40)));
        assert!(!judge(|step| (20.0, 40 + step / 200)));
    }
}
