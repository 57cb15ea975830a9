//! Asks the kernel whether a loopscope with `--pulse` has its probes on.
//!
//! Attaching to a tracepoint waits for an RCU grace period after the last detach, which takes
//! 100 ms on some hosts. A slice that began by the clock alone would be measured in the wrong state.

use std::fs;

use anyhow::{Context, Result};

/// Attached in this order, and detached in this order, with the other probes right after.
const TRACEPOINTS: [&str; 2] = ["sched_wakeup", "sched_switch"];

/// Whether `agent` has all the scheduler's probes if `on`, or else none of them.
pub fn has_switched(agent: u32, on: bool) -> Result<bool> {
    let fds = fs::read_dir(format!("/proc/{agent}/fd")).context("loopscope has ended")?;
    // An fd that has closed since the listing is no link.
    let links = fds.flatten().filter(|fd| {
        fs::read_link(fd.path()).is_ok_and(|file| file.to_string_lossy().ends_with("link"))
    });
    let infos = links.filter_map(|fd| {
        fs::read_to_string(format!("/proc/{agent}/fdinfo/{}", fd.file_name().display())).ok()
    });
    let attached = infos.filter(|info| is_scheduler_probe(info)).count();
    Ok(attached == if on { TRACEPOINTS.len() } else { 0 })
}

fn is_scheduler_probe(fdinfo: &str) -> bool {
    let name = fdinfo.lines().find_map(|line| line.strip_prefix("tp_name:"));
    name.is_some_and(|name| TRACEPOINTS.contains(&name.trim()))
}
