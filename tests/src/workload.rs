//! A program to be traced. It greets with a JSON line that holds its `pid`, then takes commands as
//! lines on stdin and answers each with a JSON line. It ends with its stdin, or after two minutes.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::clock::PATIENCE;
use crate::host::namespace::descendant;
use crate::{Fields, Running, wait_until};

pub struct Workload {
    /// What was started: the workload itself, or its launcher.
    pub process: Running,
    /// In the test's PID namespace.
    pub pid: u32,
    /// Its first line. Node workloads add their `node` and `uv` versions, and their `binary`.
    pub greeting: Value,
}

impl Workload {
    #[track_caller]
    pub fn start(command: Command) -> Self {
        let mut workload = Self { process: Running::spawn(command), pid: 0, greeting: Value::Null };
        workload.greeting = workload.answer();
        workload.pid = descendant(workload.process.pid(), workload.greeting.id("pid"))
            .expect("the workload descends from the process that was started");
        workload
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> Value {
        self.send(command);
        self.answer()
    }

    #[track_caller]
    pub fn send(&mut self, command: &str) {
        self.process.send(command);
    }

    #[track_caller]
    pub fn answer(&mut self) -> Value {
        match self.process.line_by(Instant::now() + PATIENCE) {
            // V8 logs this to stdout even when its other logs go to a file.
            Ok(line) if line.starts_with("[manually marking") => self.answer(),
            Ok(line) => serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}")),
            Err(reason) => panic!("no answer from the workload: {reason}"),
        }
    }

    /// Waits until the main thread sleeps in the kernel.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        wait_until("the workload sleeps", || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
            status.contains("State:\tS")
        });
    }
}
