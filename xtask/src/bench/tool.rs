//! What is measured: loopscope, the checks of the method, and the other tools that one might leave on a
//! Node server.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::method::Method;
use super::process::{self, Process};
use super::stats::Comparison;
use super::workload::{self, Running, Workload};
use super::{Setup, agent};

pub struct Tool {
    pub name: &'static str,
    /// For an alternative: its title, and what it tells.
    pub about: Option<[&'static str; 2]>,
    pub npm_packages: &'static [&'static str],
    switch: Switch,
}

enum Switch {
    Nothing,
    /// loopscope, at the level that is the tool's name.
    Level,
    /// By the server itself.
    InProcess,
    /// By starting and ending a program that attaches to the server's pid.
    Program(fn(&Setup, u32) -> Result<Process>),
}

/// What a tool costs a workload.
#[derive(Serialize)]
pub struct Overhead {
    #[serde(flatten)]
    pub measured: Comparison,
    /// The mean of loopscope's own estimates, as a share of the server's CPU time.
    pub estimate: Option<f64>,
    /// How many `interval` records named each level.
    pub levels: BTreeMap<String, u32>,
}

pub const FLOOR: Tool = Tool::new("floor", Switch::Nothing);
/// The server spends 1% more CPU time, by its own clock.
pub const PLANTED: Tool = Tool::new("planted", Switch::InProcess);
pub const LEVELS: &[Tool] = &[
    Tool::new("full", Switch::Level),
    Tool::new("light", Switch::Level),
    Tool::new("auto", Switch::Level),
];
pub const ALTERNATIVES: &[Tool] = &[
    Tool::new("bpftrace", Switch::Program(bpftrace)).about(
        "bpftrace, with the probes of `full`",
        "Poll wait, stretches and phase times; stacks without JavaScript names",
    ),
    Tool::new("strace", Switch::Program(strace))
        .about("`strace -c`", "Counts and times of system calls; nothing of phases or JavaScript"),
    Tool::new("event-loop-delay", Switch::InProcess).about(
        "`monitorEventLoopDelay`",
        "That the loop was late, and by how much; not why. Needs a code change",
    ),
    Tool::new("cpu-prof", Switch::InProcess).about(
        "The profiler of `node --cpu-prof`",
        "Which JavaScript takes the time, once the profile ends; it marks no stall",
    ),
    Tool {
        npm_packages: &["@sentry/node@11.8.0", "@sentry/node-native@11.8.0"],
        ..Tool::new("sentry", Switch::InProcess).about(
            "Sentry's event-loop-block integration, alone",
            "The JavaScript stack of a block, by default of 1 s or more. Needs a code change",
        )
    },
    Tool {
        npm_packages: &["blocked-at@1.2.0"],
        ..Tool::new("blocked-at", Switch::InProcess).about(
            "`blocked-at`",
            "Where a slow callback was scheduled, once it has returned. Needs a code change",
        )
    },
];

impl Tool {
    const fn new(name: &'static str, switch: Switch) -> Self {
        Self { name, about: None, npm_packages: &[], switch }
    }

    const fn about(self, title: &'static str, tells: &'static str) -> Self {
        Self { about: Some([title, tells]), ..self }
    }

    /// Each cell has servers of its own, as a tool may leave a trace, such as deoptimised code.
    pub fn measure(&self, setup: &Setup, workload: Workload, method: Method) -> Result<Overhead> {
        let mut servers = Running::start(setup, workload, method.servers())?;
        let meters: Vec<_> = servers.iter().map(Running::meter).collect();
        let (mut program, mut intervals) = (None::<Process>, Vec::new());
        let measured = method.compare(&meters, setup.cell, |at, on| {
            let running = &mut servers[at];
            if let Some(program) = program.take() {
                intervals.extend(
                    program.finish()?.iter().filter_map(|it| agent::record(it, "interval")),
                );
            }
            match self.switch {
                Switch::InProcess => {
                    running.server.tell(&format!(
                        "{} {}",
                        self.name,
                        if on { "on" } else { "off" }
                    ))?;
                }
                // The governor gets one interval to choose a level and a rate.
                Switch::Level if on => {
                    program = Some(agent::attach(setup, running, self.name, &[])?)
                }
                Switch::Program(start) if on => program = Some(start(setup, running.traced())?),
                _ => {}
            }
            running.check()
        })?;

        let mut levels = BTreeMap::new();
        for level in intervals.iter().filter_map(|interval| interval["level"].as_str()) {
            *levels.entry(level.to_owned()).or_default() += 1;
        }
        let sum = |of: fn(&Value) -> Option<f64>| intervals.iter().filter_map(of).sum::<f64>();
        let cpu_ns = sum(|it| it["cpu_ns"].as_f64());
        // Where the traced loop is not the one under load, a share of its CPU time means nothing.
        let estimate = (cpu_ns > sum(|it| it["duration_ns"].as_f64()) / 10.0).then(|| {
            sum(|it| Some(it["overhead"].as_f64()? * it["duration_ns"].as_f64()?)) / cpu_ns
        });
        Ok(Overhead { measured, estimate, levels })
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
