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

/// Every test runs on these. Each major version is among them, and each maker.
const USUAL: [&str; 6] =
    ["system", "debian-18", "conda-18", "official-22", "conda-24", "official-26"];

/// `LOOPSCOPE_NODE` may name one build, or `default`, `others` or `all`.
fn builds() -> Vec<Node> {
    let only = env::var("LOOPSCOPE_NODE").ok().filter(|name| !name.is_empty());
    let is_wanted = |name: &str| match only.as_deref() {
        None => USUAL.contains(&name),
        Some("others") => !USUAL.contains(&name),
        Some("all" | "default") => true,
        Some(only) => only == name,
    };
    let all = fetched()["node"].as_object().into_iter().flatten();
    let mut builds: Vec<_> = all
        .filter(|(name, _)| is_wanted(name))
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
