//! The servers that are measured, and the load on them.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::Setup;
use super::method::Method;
use super::process::{self, Process};
use super::slices::Meter;
use crate::command::{self, Run};
use crate::{fetch, workspace};

const WARM_UP: Duration = Duration::from_secs(3);
const PASSES_PER_WRITE: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    Node50,
    Node1,
    Express,
    Immediate,
    Forks,
    Redis,
    Nginx,
    Bystander,
}

impl Workload {
    pub const ALL: [Self; 8] = [
        Self::Node50,
        Self::Node1,
        Self::Express,
        Self::Immediate,
        Self::Forks,
        Self::Redis,
        Self::Nginx,
        Self::Bystander,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node50 => "node-50",
            Self::Node1 => "node-1",
            Self::Express => "express",
            Self::Immediate => "immediate",
            Self::Forks => "forks",
            Self::Redis => "redis",
            Self::Nginx => "nginx",
            Self::Bystander => "bystander",
        }
    }

    pub fn has_latency(self) -> bool {
        !matches!(self, Self::Immediate | Self::Forks | Self::Bystander)
    }

    /// Twins cancel what every process pays, and the CPU time of a child is not its parent's.
    pub fn methods(self) -> &'static [Method] {
        match self {
            Self::Bystander | Self::Forks => &[Method::Alternation],
            _ => &[Method::Twins, Method::Alternation],
        }
    }

    pub fn npm_packages(self) -> &'static [&'static str] {
        if self == Self::Express { fetch::MIDDLEWARE } else { &[] }
    }
}

/// A file of `xtask/bench`.
pub fn file(name: &str) -> PathBuf {
    workspace::root().join("xtask/bench").join(name)
}

/// A workload that is warm and under load.
pub struct Running<'a> {
    setup: &'a Setup,
    workload: Workload,
    port: u16,
    load: Option<Process>,
    pub server: Process,
    /// The child of the server that does its work.
    shell: Option<u32>,
    /// The load and the server that is traced in place of the measured one.
    neighbour: Option<(Process, Process)>,
    _directory: TempDir,
}

impl<'a> Running<'a> {
    /// So many like servers on one core, each under its own load.
    pub fn start(setup: &'a Setup, workload: Workload, count: usize) -> Result<Vec<Self>> {
        let mut all: Vec<_> =
            (0..count).map(|_| Self::cold(setup, workload)).collect::<Result<_>>()?;
        thread::sleep(WARM_UP * if workload == Workload::Express { 4 } else { 1 });
        all.iter_mut().try_for_each(Self::check)?;
        Ok(all)
    }

    fn cold(setup: &'a Setup, workload: Workload) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let port = free_port()?;
        let core = Some(setup.server_core);
        let server = match workload {
            Workload::Node50 | Workload::Node1 | Workload::Bystander => {
                node_server(setup, setup.server_core, port, None)?
            }
            Workload::Express => node_server(setup, setup.server_core, port, Some(middleware()))?,
            Workload::Forks => {
                Process::start(process::command(&setup.node, core).arg(file("forks.js")))?
            }
            Workload::Immediate => Process::start(
                process::command(&setup.node, core)
                    .arg(file("immediate.js"))
                    .arg(PASSES_PER_WRITE.to_string()),
            )?,
            Workload::Redis => listening(
                process::command(
                    command::find("redis-server").context("install redis-server")?,
                    core,
                )
                .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
                .current_dir(&directory),
                port,
            )?,
            Workload::Nginx => {
                let settings = fs::read_to_string(file("nginx.conf"))?;
                let path = directory.path().join("nginx.conf");
                fs::write(&path, settings.replace("PORT", &port.to_string()))?;
                let nginx =
                    command::find("nginx").context("install nginx, as Debian's nginx-light")?;
                let mut nginx = process::command(nginx, core);
                nginx.args(["-e", "stderr", "-p"]).arg(directory.path()).arg("-c").arg(path);
                listening(&mut nginx, port)?
            }
        };
        let shell = (workload == Workload::Forks)
            .then(|| server.expect(|it| it.parse().ok()))
            .transpose()?;
        let neighbour = if workload == Workload::Bystander {
            let port = free_port()?;
            let server = node_server(setup, setup.load_core, port, None)?;
            let mut load = wrk(setup, port, 1, load_limit(setup));
            Some((Process::start(load.arg("--script").arg(file("paced.lua")))?, server))
        } else {
            None
        };
        let mut running = Self {
            setup,
            workload,
            port,
            load: None,
            server,
            shell,
            neighbour,
            _directory: directory,
        };
        if !matches!(workload, Workload::Immediate | Workload::Forks) {
            running.load = Some(Process::start(&mut running.client(load_limit(setup)))?);
        }
        Ok(running)
    }

    /// Fails if a server or its load has ended.
    pub fn check(&mut self) -> Result<()> {
        self.server.check_running().context("the server failed")?;
        let neighbour = self.neighbour.iter_mut().flat_map(|(load, server)| [load, server]);
        let mut others = self.load.iter_mut().chain(neighbour);
        others.try_for_each(Process::check_running).context("the load failed")
    }

    pub fn meter(&self) -> Meter {
        let is_chain = self.workload == Workload::Immediate;
        Meter {
            pid: self.shell.unwrap_or(self.server.pid()),
            core: self.setup.server_core,
            requests_per_write: if is_chain { PASSES_PER_WRITE } else { 1 },
        }
    }

    /// The process to attach to.
    pub fn traced(&self) -> u32 {
        self.neighbour.as_ref().map_or(&self.server, |(_, server)| server).pid()
    }

    pub fn stop_load(&mut self) {
        self.load = None;
    }

    /// The p99 latency of about a second of load, in milliseconds. Stop the standing load first.
    pub fn p99(&self) -> Result<f64> {
        let p99 = match self.workload {
            Workload::Redis => redis_p99(&self.client(1).arg("--csv").read()?),
            _ => wrk_p99(&self.client(1).arg("--latency").read()?),
        };
        p99.context("the load generator printed no p99")
    }

    fn client(&self, seconds: u64) -> Command {
        match self.workload {
            Workload::Redis => {
                // It counts requests, not time.
                let requests = if seconds == 1 { 80_000 } else { seconds * 500_000 };
                let mut client = process::command("redis-benchmark", Some(self.setup.load_core));
                client.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-t", "get", "-q"]);
                client.args(["-c", "50", "-n", &requests.min(i32::MAX as u64).to_string()]);
                client
            }
            Workload::Node1 => wrk(self.setup, self.port, 1, seconds),
            _ => wrk(self.setup, self.port, 50, seconds),
        }
    }
}

/// The seconds after which a standing load ends by itself: more than a cell takes.
fn load_limit(setup: &Setup) -> u64 {
    setup.cell.as_secs() * 3 + 120
}

pub fn wrk(setup: &Setup, port: u16, connections: u32, seconds: u64) -> Command {
    let mut wrk = process::command("wrk", Some(setup.load_core));
    wrk.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s")]);
    wrk.arg(format!("http://127.0.0.1:{port}/"));
    wrk
}

/// The Express app of the tests, which has heavy middleware.
pub fn middleware() -> PathBuf {
    workspace::root().join("tests/workloads/profile/middleware.js")
}

fn node_server(setup: &Setup, core: usize, port: u16, app: Option<PathBuf>) -> Result<Process> {
    let mut node = process::command(&setup.node, Some(core));
    node.arg(file("server.js")).arg(port.to_string()).args(app);
    listening(node.env("NODE_PATH", &setup.node_path), port)
}

pub fn listening(command: &mut Command, port: u16) -> Result<Process> {
    let mut server = Process::start(command)?;
    server.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
    Ok(server)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn wrk_p99(output: &str) -> Option<f64> {
    let time = output.lines().find_map(|line| line.trim().strip_prefix("99%"))?.trim();
    [("us", 1e-3), ("ms", 1.0), ("s", 1e3)]
        .into_iter()
        .find_map(|(unit, ms)| Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * ms))
}

fn redis_p99(csv: &str) -> Option<f64> {
    let mut rows = csv.lines().map(|row| row.split(',').map(|cell| cell.trim_matches('"')));
    let (_, p99) = rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "p99_latency_ms")?;
    p99.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p99_is_read_in_milliseconds_whatever_the_unit() {
        assert_eq!(wrk_p99("     90%   20.00us\n     99%  500.00us\n"), Some(0.5));
        assert_eq!(wrk_p99("     99%    2.25ms\n"), Some(2.25));
        assert_eq!(wrk_p99("     99%    1.50s \n"), Some(1500.0));
        assert_eq!(wrk_p99("unable to connect"), None);
        assert_eq!(redis_p99("\"test\",\"p99_latency_ms\"\n\"GET\",\"0.75\""), Some(0.75));
    }
}
