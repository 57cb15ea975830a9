//! PID and mount namespaces of a test's own, and a process's ids across them.

use std::fs;
use std::process::Command;

use crate::{Workload, under};

/// A PID namespace with its own mounts and `/proc`. Dropping it ends all that runs in it.
pub struct Namespace {
    init: Workload,
}

impl Namespace {
    pub fn create() -> Self {
        let mut init = Command::new("sh");
        init.args(["-c", r#"echo '{"pid": 1}'; exec sleep 120"#]);
        Self { init: Workload::start(Self::around(&init)) }
    }

    /// `command` as the first process of namespaces of its own.
    pub fn around(command: &Command) -> Command {
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
        under(unshare, command)
    }

    /// `command` inside this namespace. The launcher passes on the exit status, but no signals.
    pub fn enter(&self, command: &Command) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--pid", "--mount", "--target", &self.init.pid.to_string()]);
        under(nsenter, command)
    }
}

/// A process's id in each PID namespace, from the test's inwards.
pub fn pids_of(pid: u32) -> Vec<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    ids.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// The process at or below `root` that knows itself as `own_pid`.
pub(crate) fn descendant(root: u32, own_pid: u32) -> Option<u32> {
    if pids_of(root).last() == Some(&own_pid) {
        return Some(root);
    }
    let parent = format!("\nPPid:\t{root}\n");
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&parent).then(|| descendant(pid, own_pid))?
    })
}
