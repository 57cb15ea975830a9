//! A running daemon, and what it holds as seen from outside.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::maps;
use crate::bench::process::{self, Process};
use crate::bench::workload::free_port;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Daemon {
    pub process: Process,
    port: u16,
}

/// The text of one scrape.
pub struct Scrape(pub String);

/// All that the daemon could leak.
pub struct Holdings {
    pub fds: usize,
    pub threads: f64,
    pub loops: f64,
    pub map_entries: Vec<(String, usize)>,
    pub memory_mb: f64,
}

impl Scrape {
    /// The sum of the series that begin so.
    pub fn sum(&self, start: &str) -> f64 {
        let lines = self.0.lines().filter(|line| line.starts_with(start));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.0.contains(&format!("pid=\"{pid}\""))
    }
}

impl Daemon {
    pub fn start(binary: &Path, cgroup: &Cgroup, flags: &[&str]) -> Result<Self> {
        let port = free_port()?;
        let mut command = process::command(binary, None);
        command.args(["daemon", "--listen", &format!("127.0.0.1:{port}"), "--cgroup"]);
        let mut process = Process::start(command.arg(&cgroup.path).args(flags))?;
        process.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
        Ok(Self { process, port })
    }

    pub fn scrape(&self) -> Result<Scrape> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        ensure!(text.starts_with("HTTP/1.1 200"), "a scrape failed: {:?}", text.lines().next());
        Ok(Scrape(text))
    }

    /// Scrapes until one is `ready`.
    pub fn wait_for(&self, what: &str, ready: impl Fn(&Scrape) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !ready(&self.scrape()?) {
            ensure!(Instant::now() < deadline, "the daemon never showed {what}");
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn wait_for_processes(&self, count: usize) -> Result<()> {
        let is_reached = |it: &Scrape| it.sum("loopscope_traced_processes") == count as f64;
        self.wait_for(&format!("{count} traced processes"), is_reached)
    }

    /// `VmRSS` or `VmHWM`. Of the kernel's maps, they count the pages that the daemon has touched.
    pub fn memory_mb(&self, name: &str) -> Result<f64> {
        Ok(process::counter(self.process.pid(), "status", name)? as f64 * 1024.0 / 1e6)
    }

    pub fn holdings(&self) -> Result<Holdings> {
        let pid = self.process.pid();
        let fds = fs::read_dir(format!("/proc/{pid}/fd")).context("the daemon has ended")?.count();
        let scrape = self.scrape()?;
        let slots = |kind| scrape.sum(&format!("loopscope_kernel_slots{{kind=\"{kind}\"}}"));
        Ok(Holdings {
            fds,
            threads: slots("threads"),
            loops: slots("loops"),
            map_entries: maps::entries(pid)?,
            memory_mb: self.memory_mb("VmRSS")?,
        })
    }
}
