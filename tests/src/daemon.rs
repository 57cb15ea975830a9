//! A running `loopscope daemon`, on a free loopback port.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::clock::PATIENCE;
use crate::{Cgroup, Ended, Running, Signal, loopscope, wait_until};

pub struct Daemon {
    pub process: Running,
    /// Such as `127.0.0.1:40123`.
    pub address: String,
}

impl Daemon {
    /// It selects nothing but by `flags`, and exports nowhere.
    pub fn command(flags: &[&str]) -> Command {
        let mut command = loopscope(&["daemon", "--listen", "127.0.0.1:0"]);
        if !flags.contains(&"--interval") {
            command.args(["--interval", "100ms"]);
        }
        command.args(flags);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OTEL_")) {
            command.env_remove(name);
        }
        command
    }

    #[track_caller]
    pub fn start(cgroup: &Cgroup, flags: &[&str]) -> Self {
        let mut command = Self::command(flags);
        command.arg("--cgroup").arg(&cgroup.path);
        Self::spawn(command)
    }

    /// Waits until it is healthy.
    #[track_caller]
    pub fn spawn(command: Command) -> Self {
        let process = Running::spawn(command);
        let line = process.wait_for_diagnostic("listening on http://");
        let address = line.split('/').nth(2).unwrap().to_owned();
        let daemon = Self { process, address };
        wait_until("the daemon is healthy", || daemon.get("/healthz").0 == 200);
        daemon
    }

    /// The status and the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).expect("the daemon runs");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").expect("the daemon answers");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    #[track_caller]
    pub fn scrape(&self) -> String {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200);
        body
    }

    /// The sum of the series of this name whose line holds each of `labels`.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|it| line.contains(it))
        };
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        self.scrape().lines().filter(is_wanted).map(value).reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn traces(&self, pid: u32) -> bool {
        self.value("loopscope_process_info", &[&format!("pid=\"{pid}\"")]).is_some()
    }

    #[track_caller]
    pub fn wait_until_traced(&self, pid: u32) {
        wait_until(&format!("the daemon traces {pid}"), || self.traces(pid));
    }

    /// Ends it as a service manager does.
    #[track_caller]
    pub fn stop(mut self) -> Ended {
        self.process.signal(Signal::TERM);
        let ended = self.process.wait();
        ended.assert_status(0);
        ended
    }
}
