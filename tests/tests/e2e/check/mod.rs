//! `loopscope check`, the CI gate.

mod baselines;
mod budgets;
mod evidence;
mod outputs;
mod subjects;
mod suites;

use std::path::Path;
use std::process::Command;

use loopscope_tests::{Ended, Value, default_node, loopscope, run, under};

/// The workload `gated.js`, with these arguments.
fn gated(args: &[&str]) -> Command {
    let mut command = default_node().command("gated.js");
    command.args(args);
    command
}

/// `check --json` in `folder`, on a command unless the flags name something else.
fn check_in(folder: &Path, flags: &[&str], command: Option<&Command>) -> (Ended, Value) {
    let mut tool = loopscope(&["check", "--json"]);
    tool.args(flags).current_dir(folder).env_remove("GITHUB_ACTIONS");
    if let Some(command) = command {
        tool.arg("--");
        tool = under(tool, command);
    }
    let ended = run(tool);
    let verdict = serde_json::from_str(&ended.stdout).unwrap_or_default();
    (ended, verdict)
}

fn check(flags: &[&str], command: &Command) -> (Ended, Value) {
    check_in(tempfile::tempdir().unwrap().path(), flags, Some(command))
}

#[track_caller]
fn assert_status((ended, verdict): &(Ended, Value), status: i32) {
    assert_eq!(ended.status, Some(status), "{verdict:#}\n{}", ended.stderr);
}

/// What the workload said of itself.
fn told(ended: &Ended) -> Value {
    let line = ended.stderr.lines().find(|line| line.starts_with('{'));
    serde_json::from_str(line.unwrap_or_else(|| panic!("it told nothing: {}", ended.stderr)))
        .unwrap()
}
