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
const PARTS: u32 = 6;
const MOST_GROWTH_MB: f64 = 1.0;
/// After each part the servers rest for this long, so that fds are always counted in the same state.
const REST: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Soak {
    /// How long it lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
    /// Soak this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

/// What a tool held in one part of the run.
struct Part {
    /// The median. It leaves out the kernel's maps, whose size is fixed but whose pages count only
    /// once they are touched.
    memory_mb: f64,
    fds: usize,
}

impl Soak {
    pub fn run(&self) -> Result<()> {
        let setup = bench::prepare(self.binary.as_deref(), 0, &[])?;
        if command::sudo()?.is_some() {
            return bench::rerun_as_root(self.binary.is_some(), &setup.binary);
        }
        println!("{}; {} minutes.\n", bench::machine(&setup)?, self.minutes);
        let tools = soak(&setup, Duration::from_secs(60 * self.minutes))?;

        println!("\n| Tool | Heap and stacks in each sixth, MB | fds after each | Result |");
        println!("|---|---|---|---|");
        let mut is_all_flat = true;
        for (name, parts) in ["attach", "daemon"].into_iter().zip(tools) {
            let list =
                |show: fn(&Part) -> String| parts.iter().map(show).collect::<Vec<_>>().join(", ");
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

fn soak(setup: &Setup, length: Duration) -> Result<[Vec<Part>; 2]> {
    let (cgroup, recordings) = (Cgroup::new()?, tempfile::tempdir()?);
    let start_server = || {
        let server = Process::start(cgroup.command(&setup.node).arg(file("soak.js")))?;
        server.expect(|_| Some(())).context("a server failed").map(|()| server)
    };
    let mut lasting = start_server()?;
    let folder = recordings.path().to_string_lossy();
    let flags = ["--record-dir", &folder, "--record-size", "4MB"];
    let mut daemon = Daemon::start(&setup.binary, &cgroup, &flags)?;
    let mut attach = process::command(&setup.binary, None);
    attach
        .args(["attach", "--json", "--children", "--level", "full"])
        .arg(lasting.pid().to_string());
    let mut attach = Process::start(&mut attach)?;

    let (pids, mut parts) = ([attach.pid(), daemon.process.pid()], [Vec::new(), Vec::new()]);
    let (mut servers, mut named) = (1, 0);
    for _ in 0..PARTS {
        let (began, mut passing, mut memory) = (Instant::now(), None, [Vec::new(), Vec::new()]);
        for step in (0..).take_while(|_| began.elapsed() < length / PARTS) {
            if step % 2 == 0 {
                (passing, servers) = (Some(start_server()?), servers + 1);
            }
            sleep(STEP);
            let all = [&mut attach, &mut daemon.process, &mut lasting].into_iter();
            all.chain(&mut passing).try_for_each(Process::check_running)?;
            daemon.scrape()?;
            named += attach.printed().filter(|line| is_named_stall(line)).count() as u64;
            for (pid, memory) in pids.into_iter().zip(&mut memory) {
                memory.push(process::counter(pid, "status", "RssAnon")? as f64 * 1024.0 / 1e6);
            }
        }
        drop(passing);
        lasting.tell("rest")?;
        sleep(REST);
        for ((pid, memory), parts) in pids.into_iter().zip(memory).zip(&mut parts) {
            let memory_mb = stats::median(&memory).context("a part had no readings")?;
            parts.push(Part { memory_mb, fds: fewest_fds(pid)? });
        }
        lasting.tell("go on")?;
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
    attach.interrupt().and(daemon.process.interrupt()).map(|()| parts)
}

fn is_named_stall(line: &str) -> bool {
    serde_json::from_str(line).is_ok_and(|record: Value| {
        record["type"] == "stall" && record["ongoing"] != true && record["culprit"].is_object()
    })
}

/// Over a second, as a burst takes some for a moment.
fn fewest_fds(pid: u32) -> Result<usize> {
    (0..10).try_fold(usize::MAX, |fewest, _| {
        sleep(Duration::from_millis(100));
        Ok(fewest.min(fs::read_dir(format!("/proc/{pid}/fd"))?.count()))
    })
}

fn is_flat(parts: &[Part]) -> bool {
    matches!(parts, [_, warm, .., last]
        if last.memory_mb <= warm.memory_mb + MOST_GROWTH_MB && last.fds <= warm.fds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_is_growth_and_warming_up_is_not() {
        let judge = |parts: [_; 4]| is_flat(&parts.map(|(memory_mb, fds)| Part { memory_mb, fds }));
        assert!(judge([(5.0, 30), (20.0, 40), (20.4, 40), (20.3, 40)]));
        assert!(!judge([(20.0, 40), (20.0, 40), (20.6, 40), (21.2, 40)]));
        assert!(!judge([(20.0, 40), (20.0, 40), (20.0, 40), (20.0, 41)]));
    }
}
