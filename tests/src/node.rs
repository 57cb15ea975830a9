//! The Node builds, and running a scenario against each of them.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;

use crate::programs::fetched;
use crate::{Workload, workload_path};

pub struct Node {
    /// `system`, `conda-22`, `debian-18`, ...
    pub name: String,
    /// The binary, or a wrapper that execs it.
    pub path: PathBuf,
}

impl Node {
    /// The command that runs a script of `workloads/`.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new(&self.path);
        command.arg(workload_path(script));
        command
    }

    pub fn start(&self, script: &str) -> Workload {
        Workload::start(self.command(script))
    }
}

fn builds() -> Vec<Node> {
    let only = env::var("LOOPSCOPE_NODE").ok().filter(|name| !name.is_empty());
    let all = fetched()["node"].as_object().into_iter().flatten();
    let mut builds: Vec<_> = all
        .filter(|(name, _)| {
            only.as_ref().is_none_or(|only| only == *name || ["default", "all"].contains(&&**only))
        })
        .map(|(name, path)| Node { name: name.clone(), path: path.as_str().unwrap().into() })
        .collect();
    assert!(!builds.is_empty(), "no Node build (LOOPSCOPE_NODE is {only:?}) in {}", fetched());
    builds.sort_by_key(|node| node.name != "system");
    if only.as_deref() == Some("default") {
        builds.truncate(1);
    }
    builds
}

/// One build, the machine's own if it has one, for behaviour that does not depend on the build.
pub fn default_node() -> Node {
    builds().remove(0)
}

/// Runs the scenario against every build, and then fails with the reason for each that failed.
#[track_caller]
pub fn for_each_node(mut scenario: impl FnMut(&Node)) {
    let mut failures = String::new();
    for node in builds() {
        eprintln!("=== Node build {}", node.name);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| scenario(&node))) {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let reason = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            failures += &format!("\n  {}: {reason}", node.name);
        }
    }
    assert!(failures.is_empty(), "failed on these Node builds:{failures}");
}
