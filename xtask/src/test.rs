//! `cargo xtask test`: builds the tests as the user, and runs them as root.

use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::command::{self, Run};
use crate::{fetch, workspace};

/// What the tests keep of the user's environment under sudo.
const KEPT_VARIABLES: [&str; 7] = [
    "CI",
    "UPDATE_SNAPSHOTS",
    "LOOPSCOPE_CYCLES",
    "LOOPSCOPE_LEVEL",
    "LOOPSCOPE_NODE",
    "PATH",
    "RUST_BACKTRACE",
];

/// The stalls, spins and healthy programs, which are run again at each cheaper level.
const CASES: [&str; 9] = [
    "already_there::",
    "stalls::",
    "culprits::",
    "waste::",
    "python::",
    "runtimes::",
    "threads::",
    "--skip=::accuracy::",
    "--skip=::applications::",
];

/// Phases, lines, the pool, a request and the heap, on the builds of Node that the other tests leave out.
const ON_OTHER_NODES: [&str; 5] = [
    "stalls::a_block_in_each",
    "culprits::causes::a_blocking_call",
    "pool::completed_work",
    "requests::explained::the_callers",
    "idle::memory::the_heap_is",
];

/// The end-to-end tests that mostly wait and compare no times closely. They run two at a time, as
/// the unit tests do. The others must not compete for the CPU. Among those are all that hold a
/// planted stall against a budget, which counts only the loop's own time.
const PAIRED: [&str; 23] = [
    "answers::files::",
    "answers::manual::",
    "answers::release::",
    "answers::selectors::",
    "answers::wrappers::",
    "bad_input::",
    "daemon::cgroup_namespace::",
    "daemon::deploy::",
    "daemon::identity::",
    "daemon::listen::",
    "daemon::otlp::",
    "daemon::prometheus::",
    "daemon::recorder::",
    "doctor::",
    "idle::handles::",
    "idle::tasks::a_full_executor",
    "idle::tasks::threads_and_tasks",
    "idle::waiting::",
    "list::",
    "recordings::",
    "source_maps::",
    "tui::",
    "untrusted::hung::",
];
const UNITS: [&str; 2] = ["--lib", "--bins"];
const END_TO_END: [&str; 2] = ["--test", "e2e"];

const LINES_TOLD: usize = 40;

/// Runs the tests whose names contain `filter`, of the test `target` or of all.
pub fn run(filter: Option<&str>, target: Option<&str>) -> Result<()> {
    let sudo = command::sudo()?;
    let programs = fetch::test_programs()?;

    // Built together with the tests, the tool shares their build of each dependency.
    let tests = target.map_or(vec!["--tests"], |target| vec!["--test", target]);
    workspace::cargo("build").args(["--bin", "loopscope"]).args(tests).run()?;

    let test = |targets: &[&str], threads: u8, filters: &[&str], settings: &[(&str, &str)]| {
        let mut cargo = workspace::cargo("test");
        if let Some(sudo) = &sudo {
            cargo.arg("--config").arg(runner(sudo, settings)?);
        }
        cargo.envs(settings.iter().copied()).args(targets).args(["--no-fail-fast", "--"]);
        // One that is asked for by name is run, and fails with the reason.
        if filter.is_none() {
            cargo.args(programs.left_out_tests.keys().map(|tests| format!("--skip={tests}")));
        }
        let failed = failures(cargo.arg(format!("--test-threads={threads}")).args(filters))?;
        ensure!(failed.is_empty(), "{} of the tests failed{}", failed.len(), told(&failed));
        Ok(())
    };
    let mut outcome = match (target, filter) {
        (None, None) => {
            let skips = PAIRED.map(|module| format!("--skip={module}"));
            let skips = skips.each_ref().map(String::as_str);
            let outcome = test(&UNITS, 2, &[], &[]).and(test(&END_TO_END, 2, &PAIRED, &[]));
            workspace::guests_lock()?.lock()?;
            outcome.and(test(&END_TO_END, 1, &skips, &[]))
        }
        (Some(target), _) => test(&["--test", target], 1, filter.as_slice(), &[]),
        (None, Some(filter)) => test(&[], 1, &[filter], &[]),
    };
    if filter.is_none() && target.is_none() && env::var_os("LOOPSCOPE_LEVEL").is_none() {
        for level in ["light", "auto"] {
            let settings = [("LOOPSCOPE_LEVEL", level), ("LOOPSCOPE_NODE", "default")];
            outcome = outcome.and(test(&END_TO_END, 1, &CASES, &settings));
        }
    }
    if filter.is_none() && target.is_none() && env::var_os("LOOPSCOPE_NODE").is_none() {
        outcome =
            outcome.and(test(&END_TO_END, 1, &ON_OTHER_NODES, &[("LOOPSCOPE_NODE", "others")]));
    }
    programs.report_left_out();
    outcome
}

/// The tests that failed, with the lines that each printed.
type Failures = BTreeMap<String, Vec<String>>;

/// Each failure's output from its first panic on, for the end of ours: a long log is often cut in the
/// middle.
fn told(failed: &Failures) -> String {
    let part = |lines: &[String]| {
        let panic = lines.iter().position(|it| it.contains(" panicked at "));
        let first = panic.unwrap_or(lines.len().saturating_sub(LINES_TOLD));
        lines[first..lines.len().min(first + LINES_TOLD)].join("\n")
    };
    failed.iter().map(|(name, lines)| format!("\n\n{name}\n{}", part(lines))).collect()
}

/// Runs `cargo test` with our own output. Any way of failing but a failed test, such as a test
/// binary that crashes, is an error.
fn failures(cargo: &mut Command) -> Result<Failures> {
    let mut cargo = cargo.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let (mut failed, mut printing, mut unfinished) = (Failures::new(), None, 0);
    for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        unfinished +=
            i32::from(line.starts_with("running ")) - i32::from(line.starts_with("test result: "));
        let name = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----"));
        if let Some(name) = name {
            printing = Some(failed.entry(name.to_owned()).or_default());
        } else if line == "failures:" {
            printing = None;
        } else if let Some(lines) = &mut printing {
            lines.push(line);
        }
    }
    let status = cargo.wait()?;
    ensure!(
        status.success() || (unfinished == 0 && !failed.is_empty()),
        "cargo test failed ({status})"
    );
    Ok(failed)
}

/// The cargo setting that runs each test binary, and nothing else, through sudo.
fn runner(sudo: &Path, settings: &[(&str, &str)]) -> Result<String> {
    let mut words = vec![sudo.display().to_string(), "env".to_owned()];
    // With these, `loopscope run` would start workloads as the user, locked out of the tests' files.
    words.extend(["SUDO_UID", "SUDO_GID", "SUDO_USER"].map(|name| format!("--unset={name}")));
    let setting = |name| Some(format!("{name}={}", env::var(name).ok()?));
    words.extend(KEPT_VARIABLES.into_iter().filter_map(setting));
    words.extend(settings.iter().map(|(name, value)| format!("{name}={value}")));
    // A JSON array of strings is also a TOML one.
    Ok(format!("target.'cfg(all())'.runner={}", serde_json::to_string(&words)?))
}
