//! `cargo xtask test`: builds the tests as the user, and runs them as root, one at a time.

use std::env;
use std::path::Path;

use anyhow::Result;

use crate::command::{self, Run};
use crate::{fetch, workspace};

/// What the tests keep of the user's environment under sudo.
const KEPT_VARIABLES: [&str; 5] =
    ["CI", "LOOPSCOPE_LEVEL", "LOOPSCOPE_NODE", "PATH", "RUST_BACKTRACE"];

/// Runs the tests whose names contain `filter`, of the test `target` or of all.
pub fn run(filter: Option<&str>, target: Option<&str>) -> Result<()> {
    let sudo = command::sudo()?;
    let programs = fetch::test_programs()?;

    // Built together with the tests, the tool shares their build of each dependency.
    let tests = target.map_or(vec!["--tests"], |target| vec!["--test", target]);
    workspace::cargo("build").args(["--bin", "loopscope"]).args(tests).run()?;

    let mut cargo = workspace::cargo("test");
    if let Some(sudo) = sudo {
        cargo.arg("--config").arg(runner(&sudo)?);
    }
    if let Some(target) = target {
        cargo.args(["--test", target]);
    }
    // The end-to-end tests measure time, so they must not compete for the CPU.
    let outcome = cargo.args(["--no-fail-fast", "--", "--test-threads=1"]).args(filter).run();
    programs.report_left_out();
    outcome
}

/// The cargo setting that runs each test binary, and nothing else, through sudo.
fn runner(sudo: &Path) -> Result<String> {
    let mut words = vec![sudo.display().to_string(), "env".to_owned()];
    // With these, `loopscope run` would start workloads as the user, locked out of the tests' files.
    words.extend(["SUDO_UID", "SUDO_GID", "SUDO_USER"].map(|name| format!("--unset={name}")));
    let setting = |name| Some(format!("{name}={}", env::var(name).ok()?));
    words.extend(KEPT_VARIABLES.into_iter().filter_map(setting));
    // A JSON array of strings is also a TOML one.
    Ok(format!("target.'cfg(all())'.runner={}", serde_json::to_string(&words)?))
}
