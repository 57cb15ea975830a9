//! The other tools that one might leave on a Node server, and how each is switched on and off.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use super::Setup;
use super::process::{self, Process};
use super::slices::SLICE;
use super::stats::Comparison;
use super::workload::{self, Running};

pub struct Alternative {
    pub name: &'static str,
    pub title: &'static str,
    pub tells: &'static str,
    pub npm_packages: &'static [&'static str],
    /// Its time, as a multiple of a cell's. A large cost needs less, and a slow start needs more.
    length: f64,
    switch: Switch,
}

enum Switch {
    /// By the server, on the grid of fine slices.
    Fine,
    /// By the server, between slices of this length.
    Coarse(Duration),
    /// By starting and ending a program that attaches to the server's pid.
    Program(fn(&Setup, u32) -> Result<Process>),
}

const PROGRAM_SLICE: Duration = Duration::from_millis(200);

/// Those that leave a trace in the server, such as deoptimised code, come last.
pub const ALL: &[Alternative] = &[
    Alternative {
        name: "bpftrace",
        title: "bpftrace, with the probes of `full`",
        tells: "Poll wait, stretches and phase times; stacks without JavaScript names",
        npm_packages: &[],
        length: 2.0,
        switch: Switch::Program(bpftrace),
    },
    Alternative {
        name: "strace",
        title: "`strace -c`",
        tells: "Counts and times of system calls; nothing of phases or JavaScript",
        npm_packages: &[],
        length: 0.35,
        switch: Switch::Program(strace),
    },
    Alternative {
        name: "event-loop-delay",
        title: "`monitorEventLoopDelay`",
        tells: "That the loop was late, and by how much; not why. Needs a code change",
        npm_packages: &[],
        length: 1.0,
        switch: Switch::Fine,
    },
    Alternative {
        name: "cpu-prof",
        title: "The profiler of `node --cpu-prof`",
        tells: "Which JavaScript takes the time, once the profile ends; it marks no stall",
        npm_packages: &[],
        length: 0.6,
        switch: Switch::Coarse(Duration::from_millis(200)),
    },
    Alternative {
        name: "sentry",
        title: "Sentry's event-loop-block integration, alone",
        tells: "The JavaScript stack of a block, by default of 1 s or more. Needs a code change",
        npm_packages: &["@sentry/node@11.8.0", "@sentry/node-native@11.8.0"],
        length: 1.0,
        // It polls twice a second.
        switch: Switch::Coarse(Duration::from_millis(500)),
    },
    Alternative {
        name: "blocked-at",
        title: "`blocked-at`",
        tells: "Where a slow callback was scheduled, once it has returned. Needs a code change",
        npm_packages: &["blocked-at@1.2.0"],
        length: 0.35,
        switch: Switch::Coarse(Duration::from_millis(200)),
    },
];

impl Alternative {
    /// How it is switched, in words.
    pub fn method(&self) -> String {
        match self.switch {
            Switch::Fine => format!("{SLICE:?}, in process"),
            Switch::Coarse(slice) => format!("{slice:?}, in process"),
            Switch::Program(_) => format!("{PROGRAM_SLICE:?}, restarted"),
        }
    }

    pub fn measure(&self, setup: &Setup, running: &mut Running) -> Result<Comparison> {
        let (meter, length) = (running.meter(), setup.cell.mul_f64(self.length));
        let server = &mut running.server;
        let tell = |on| server.tell(&format!("{} {}", self.name, if on { "on" } else { "off" }));
        match self.switch {
            Switch::Fine => meter.fine(length, tell),
            Switch::Coarse(slice) => meter.coarse(length, slice, tell),
            Switch::Program(start) => {
                let mut program = None;
                meter.coarse(length, PROGRAM_SLICE, |on| {
                    program.take().map_or(Ok(()), Process::interrupt)?;
                    program = on.then(|| start(setup, meter.pid)).transpose()?;
                    Ok(())
                })
            }
        }
    }
}

fn bpftrace(setup: &Setup, pid: u32) -> Result<Process> {
    const WITH_TRACEFS: &str = "mountpoint -q /sys/kernel/tracing \
        || mount -t tracefs tracefs /sys/kernel/tracing && exec bpftrace \"$@\"";
    let node = fs::read_link(format!("/proc/{pid}/exe"))?;
    let script = fs::read_to_string(workload::file("full.bt"))?;
    let script = script.replace("NODE", &node.to_string_lossy());
    let pid = pid.to_string();
    let bpftrace = Process::start(
        process::command("unshare", Some(setup.load_core))
            .args(["--mount", "--propagation", "private", "sh", "-c", WITH_TRACEFS, "sh"])
            .args(["-B", "line", "-p", &pid, "-e", &script, &pid]),
    )?;
    bpftrace.expect(|line| (line == "ready").then_some(()))?;
    Ok(bpftrace)
}

fn strace(setup: &Setup, pid: u32) -> Result<Process> {
    let mut command = process::command("strace", Some(setup.load_core));
    let mut strace = Process::start(command.args(["-c", "-p", &pid.to_string()]))?;
    strace.wait_until(|| process::counter(pid, "status", "TracerPid").is_ok_and(|by| by != 0))?;
    Ok(strace)
}
