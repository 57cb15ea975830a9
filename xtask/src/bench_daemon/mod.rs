//! `cargo xtask bench-daemon`: what the daemon costs with many processes, and whether it leaks.
//! The method is in `docs/measurements.md`.

pub mod cgroup;
pub mod daemon;
mod maps;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::cgroup::Cgroup;
use self::daemon::{Daemon, Holdings};
use crate::bench::method::Method;
use crate::bench::process::{self, Process};
use crate::bench::stats::{self, Comparison};
use crate::bench::tables::{percent, with_interval};
use crate::bench::workload::{self, Running, Workload, file};
use crate::bench::{self, Setup};
use crate::command::{self, Run};
use crate::fetch;

const FEW: usize = 20;
const MANY: usize = 200;
/// Of the many, so many are Express servers under load.
const BUSY: usize = 2;
/// The daemon's CPU time is read over this many scrapes, this far apart.
const SCRAPES: u32 = 3;
const SCRAPE_GAP: Duration = Duration::from_secs(5);
const TIMED_SCRAPES: usize = 20;
const NEWCOMERS: usize = 10;
/// Each round of churn has so many processes in all, of which some are Node and get traced.
const ROUNDS: usize = 10;
const ROUND: usize = 500;
const TRACED_IN_ROUND: usize = 25;
/// For the last Records, and for the threads that close uprobes.
const SETTLING: Duration = Duration::from_secs(3);
const NEIGHBOUR_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct BenchDaemon {
    /// Measure this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

struct Footprint {
    share_of_core: f64,
    peak_mb: f64,
    slowest_scrape_ms: f64,
}

struct Bench {
    setup: Setup,
    cgroup: Cgroup,
    services: tempfile::TempDir,
}

impl BenchDaemon {
    pub fn run(&self) -> Result<()> {
        let setup =
            bench::prepare(self.binary.as_deref(), NEIGHBOUR_SECONDS, &[fetch::MIDDLEWARE])?;
        if command::sudo()?.is_some() {
            return bench::rerun_as_root(self.binary.is_some(), &setup.binary);
        }
        println!("{}.\n", bench::machine(&setup)?);
        Bench { setup, cgroup: Cgroup::new()?, services: tempfile::tempdir()? }.run()
    }
}

impl Bench {
    fn run(&self) -> Result<()> {
        let mut servers = self.servers(FEW)?;
        let daemon = Daemon::start(&self.setup.binary, &self.cgroup, &[])?;
        println!("| Servers | Share of a core | Peak memory | Scrape, median and slowest | Size |");
        println!("|---|---|---|---|---|");
        footprint(&daemon, FEW)?;
        let (before, after) = self.churn(&daemon)?;
        servers.extend(self.servers(MANY - FEW - BUSY)?);
        let busy: Vec<_> = (0..BUSY).map(|_| self.busy_server()).collect::<Result<_>>()?;
        sleep(3 * SETTLING);
        let many = footprint(&daemon, MANY)?;
        ensure!(daemon.scrape()?.sum("loopscope_hot_seconds_total") > 10.0, "it took no profile");
        drop(busy);
        servers.extend(self.servers(BUSY)?);
        let delays = self.newcomers(&daemon)?;
        let lost = daemon.scrape()?.sum("loopscope_lost_total");
        daemon.process.interrupt()?;
        let (neighbour, start_seconds) = self.neighbour()?;

        print_holdings(&before, &after);
        println!(
            "\nThe unwatched server lost {} of its throughput ({} in totals), over {} ratios.",
            with_interval(neighbour.throughput_lost),
            percent(neighbour.throughput_lost.totals),
            neighbour.ratios,
        );
        let slowest_ms = delays.iter().copied().fold(0.0, f64::max);
        let median_ms = stats::median(&delays).context("no process was started")?;
        println!(
            "A new process was traced after {median_ms:.0} ms, and at most {slowest_ms:.0} ms."
        );
        println!(
            "A daemon that found {MANY} servers running had traced them after {start_seconds:.1} s."
        );
        println!("The daemon counted {lost} messages or slots as lost.");

        println!("\n| Target | Result |\n|---|---|");
        let slots = |it: &Holdings| (it.threads, it.loops);
        for (target, is_met) in [
            ("200 servers, 2 of them busy: under 3% of a core", many.share_of_core < 0.03),
            ("200 servers: under 150 MB", many.peak_mb < 150.0),
            ("200 servers: a scrape under 50 ms", many.slowest_scrape_ms < 50.0),
            ("A new process is traced within 1 s", slowest_ms < 1000.0),
            ("After the churn: as many fds", after.fds <= before.fds),
            ("After the churn: as many slots", slots(&after) == slots(&before)),
            ("After the churn: as many map entries", after.map_entries == before.map_entries),
            ("After the churn: memory within 5%", after.memory_mb < before.memory_mb * 1.05),
        ] {
            println!("| {target} | {} |", if is_met { "Met" } else { "**Missed**" });
        }
        Ok(())
    }

    /// Starts servers in the cgroup, a few at a time, and waits until they listen.
    fn servers(&self, count: usize) -> Result<Vec<Process>> {
        let mut servers: Vec<Process> = Vec::new();
        while servers.len() < count {
            let start = |number| self.start_server(number);
            let more: Vec<_> = (servers.len()..count).take(4).map(start).collect::<Result<_>>()?;
            more.iter().try_for_each(|it| it.expect(|_| Some(())).context("a server failed"))?;
            servers.extend(more);
        }
        Ok(servers)
    }

    /// Each number is a service of its own, with all of its series.
    fn start_server(&self, number: usize) -> Result<Process> {
        let folder = self.services.path().join(number.to_string());
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("package.json"), format!(r#"{{"name": "service-{number}"}}"#))?;
        let mut command = self.cgroup.command(&self.setup.node);
        Process::start(command.arg(file("ticker.js")).current_dir(folder))
    }

    /// A server and its load.
    fn busy_server(&self) -> Result<[Process; 2]> {
        let (port, mut node) = (workload::free_port()?, self.cgroup.command(&self.setup.node));
        node.arg(file("server.js")).arg(port.to_string()).arg(workload::middleware());
        let server = workload::listening(node.env("NODE_PATH", &self.setup.node_path), port)?;
        Ok([Process::start(&mut workload::wrk(&self.setup, port, 20, 120))?, server])
    }

    /// What a saturated server outside the cgroup loses, in slices with and without a daemon. Also the
    /// median of the seconds that a daemon took to trace the servers that were there.
    fn neighbour(&self) -> Result<(Comparison, f64)> {
        let mut running = Running::start(&self.setup, Workload::Node50, 1)?.remove(0);
        let (mut daemon, mut starts) = (None::<Daemon>, Vec::new());
        let comparison =
            Method::Alternation.compare(&[running.meter()], self.setup.cell, |_, on| {
                daemon.take().map_or(Ok(()), |daemon| daemon.process.interrupt())?;
                if on {
                    let began = Instant::now();
                    daemon
                        .insert(Daemon::start(&self.setup.binary, &self.cgroup, &[])?)
                        .wait_for_processes(MANY)?;
                    starts.push(began.elapsed().as_secs_f64());
                    sleep(Duration::from_secs(1));
                }
                running.check()
            })?;
        Ok((comparison, stats::median(&starts).context("no daemon was started")?))
    }

    /// The milliseconds from starting each of some servers to its showing in a scrape.
    fn newcomers(&self, daemon: &Daemon) -> Result<Vec<f64>> {
        let delay = |_| {
            let (started, server) = (Instant::now(), self.start_server(0)?);
            daemon.wait_for("a new process", |scrape| scrape.has_process(server.pid()))?;
            Ok(started.elapsed().as_secs_f64() * 1e3)
        };
        (0..NEWCOMERS).map(delay).collect()
    }

    /// What the daemon holds before and after many short-lived processes.
    fn churn(&self, daemon: &Daemon) -> Result<(Holdings, Holdings)> {
        let before = daemon.holdings()?;
        let brief = format!("for i in $(seq {}); do /bin/true; done", ROUND - TRACED_IN_ROUND);
        for _ in 0..ROUNDS {
            let servers = self.servers(TRACED_IN_ROUND)?;
            self.cgroup.command("sh").args(["-c", &brief]).run()?;
            let are_traced = |it: &daemon::Scrape| servers.iter().all(|s| it.has_process(s.pid()));
            daemon.wait_for("every short-lived server", are_traced)?;
        }
        daemon.wait_for_processes(FEW)?;
        sleep(SETTLING);
        Ok((before, daemon.holdings()?))
    }
}

/// Prints a row of the first table.
fn footprint(daemon: &Daemon, servers: usize) -> Result<Footprint> {
    daemon.wait_for_processes(servers)?;
    sleep(SETTLING);
    let passes = || Ok::<_, anyhow::Error>(daemon.scrape()?.sum("loopscope_iterations_total"));
    let (first, pid) = (passes()?, daemon.process.pid());
    let (began, before) = (Instant::now(), process::cpu_seconds(pid)?);
    let mut last = first;
    for _ in 0..SCRAPES {
        sleep(SCRAPE_GAP);
        last = passes()?;
    }
    let seconds = began.elapsed().as_secs_f64();
    let share_of_core = (process::cpu_seconds(pid)? - before) / seconds;
    // Each server's timer makes ten passes a second.
    let expected = 10.0 * seconds * servers as f64;
    ensure!(
        last - first > 0.8 * expected,
        "the daemon saw {} of {expected:.0} passes",
        last - first
    );

    let (mut times, mut bytes) = (Vec::new(), 0);
    for _ in 0..TIMED_SCRAPES {
        let began = Instant::now();
        bytes = daemon.scrape()?.0.len();
        times.push(began.elapsed().as_secs_f64() * 1e3);
        sleep(Duration::from_millis(53));
    }
    let slowest_scrape_ms = times.iter().copied().fold(0.0, f64::max);
    let peak_mb = daemon.memory_mb("VmHWM")?;
    println!(
        "| {servers} | {:.2}% | {peak_mb:.0} MB | {:.1} and {slowest_scrape_ms:.1} ms | {} kB |",
        share_of_core * 100.0,
        stats::median(&times).context("no scrape was timed")?,
        bytes / 1000,
    );
    Ok(Footprint { share_of_core, peak_mb, slowest_scrape_ms })
}

fn print_holdings(before: &Holdings, after: &Holdings) {
    println!("\n| Held | Before {} processes | After |\n|---|---|---|", ROUNDS * ROUND);
    println!("| fds | {} | {} |", before.fds, after.fds);
    println!("| Thread slots | {} | {} |", before.threads, after.threads);
    println!("| Loop slots | {} | {} |", before.loops, after.loops);
    for ((name, before), (_, after)) in before.map_entries.iter().zip(&after.map_entries) {
        println!("| Entries in `{name}` | {before} | {after} |");
    }
    println!("| Memory | {:.1} MB | {:.1} MB |", before.memory_mb, after.memory_mb);
}
