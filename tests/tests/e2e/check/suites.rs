//! `check --max-stall 100ms -- npm test` on the suites of an Express app, under each test runner.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use loopscope_tests::{MS, Value, loopscope, now, program, workload_path};
use serde_json::json;
use tempfile::TempDir;

const MARK: &str = "// A call is planted here.";

/// 100 ms; or more on a machine so slow that Node takes a third of that to start.
static LIMIT_MS: LazyLock<i64> = LazyLock::new(|| {
    let start = |_| {
        let began = now();
        assert!(program("suite_node").args(["-e", "0"]).status().unwrap().success());
        now() - began
    };
    ((0..3).map(start).min().unwrap() * 3 / MS).max(100)
});

/// A checkout of the shop with one runner's suite, and with caches of its own.
struct Project(TempDir);

impl Project {
    fn new(runner: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(Result::unwrap);
        for part in ["shop", runner] {
            for file in entries(&workload_path("suites").join(part)) {
                fs::copy(file.path(), project.0.path().join(file.file_name())).unwrap();
            }
        }
        // Runners write into `node_modules`, so it cannot be the fetched one itself.
        let modules = project.0.path().join("node_modules");
        fs::create_dir(&modules).unwrap();
        for package in entries(&fetched("suite_modules")) {
            symlink(package.path(), modules.join(package.file_name())).unwrap();
        }
        project
    }

    /// Puts code into the function that prices an order, and gives its line.
    fn plant(&self, code: &str) -> usize {
        let path = self.0.path().join("prices.js");
        let text = fs::read_to_string(&path).unwrap();
        fs::write(path, text.replace(MARK, code)).unwrap();
        text.lines().position(|line| line.contains(MARK)).unwrap() + 1
    }

    #[track_caller]
    fn check(&self, runner_flags: &[&str], status: i32) -> Value {
        let verdict = self.check_within("60s", runner_flags, status);
        assert_eq!(verdict["problems"], json!([]), "{verdict:#}");
        verdict
    }

    #[track_caller]
    fn check_within(&self, timeout: &str, runner_flags: &[&str], status: i32) -> Value {
        let folder = self.0.path();
        let node = fetched("suite_node").parent().unwrap().to_owned();
        let path = env::var_os("PATH").unwrap_or_default();
        // A suite may take longer than the harness waits, so `--timeout` is what bounds it.
        let output = loopscope(&["check", "--json", "--timeout", timeout, "--max-stall"])
            .arg(format!("{}ms", *LIMIT_MS))
            .args(["--", "npm", "test", "--"])
            .args(runner_flags)
            .current_dir(folder)
            .env(
                "PATH",
                env::join_paths([node].into_iter().chain(env::split_paths(&path))).unwrap(),
            )
            .env("TMPDIR", folder.join("node_modules"))
            .env("npm_config_cache", folder.join("node_modules/.npm"))
            .env("npm_config_update_notifier", "false")
            .env_remove("GITHUB_ACTIONS")
            .env_remove("GITHUB_WORKSPACE")
            .output()
            .unwrap();
        let verdict: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{verdict:#}\n{stderr}");
        verdict
    }

    #[track_caller]
    fn assert_block_is_found(&self, runner_flags: &[&str]) {
        // A sleep is the thread's own time, however busy the machine is.
        let ms = 2 * *LIMIT_MS;
        let line = self
            .plant(&format!("Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, {ms});"));
        let verdict = self.check(runner_flags, 1);
        let finding = &verdict["budgets"][0]["findings"][0];
        let culprit = &finding["culprit"];
        assert_eq!(
            json!([culprit["function"], finding["path"], culprit["line"]]),
            json!(["quote", "prices.js", line]),
            "{verdict:#}"
        );
    }
}

fn fetched(name: &str) -> PathBuf {
    let path = PathBuf::from(program(name).get_program());
    assert!(path.is_absolute(), "{name} is missing; run `cargo xtask fetch`");
    path
}

/// The healthy run has cold caches, and so the most loading to set apart.
fn passes_until_a_block_is_planted(runner: &str) {
    let project = Project::new(runner);
    project.check(&[], 0);
    project.assert_block_is_found(&[]);
}

#[test]
fn a_jest_suite_passes_until_a_block_is_planted() {
    passes_until_a_block_is_planted("jest");
}

#[test]
fn a_jest_run_that_leaves_a_server_and_a_timer_open_has_both_named_at_its_timeout() {
    let project = Project::new("jest");
    let lines = [
        "import { createApp } from './app.js';",
        "import { setInterval } from 'node:timers';",
        "test('the shop starts', (done) => {",
        "  createApp().listen(0, '127.0.0.1', done);",
        "  setInterval(function sweepSessions() {}, 60000);",
        "});",
    ];
    fs::write(project.0.path().join("open.test.js"), lines.join("\n")).unwrap();
    let verdict = project.check_within(&format!("{}ms", (40 * *LIMIT_MS).max(8000)), &["open"], 1);
    let problem = &verdict["problems"][0];
    let handles = problem["kept_alive"][0]["handles"].as_array().expect("a process is kept alive");
    let [listener, timer] = &handles[..] else { panic!("two handles are open: {verdict:#}") };
    assert_eq!(listener["detail"]["state"], "listen");
    assert_eq!(
        json!([timer["callback"]["function"], timer["callback"]["line"]]),
        json!(["sweepSessions", 5])
    );
    let message = problem["message"].as_str().unwrap();
    assert!(
        message.contains("1 listener on 127.0.0.1:") && message.contains("open.test.js:5"),
        "{message}"
    );
}

#[test]
fn a_vitest_suite_passes_until_a_block_is_planted() {
    passes_until_a_block_is_planted("vitest");
}

#[test]
fn a_node_test_suite_passes_until_a_block_is_planted() {
    passes_until_a_block_is_planted("node");
}

/// Their loaders send thousands of stacks, which must not crowd out the samples of stalls.
#[test]
fn healthy_jest_and_vitest_suites_pass_with_no_sync_io_too() {
    for runner in ["jest", "vitest"] {
        let project = Project::new(runner);
        fs::write(project.0.path().join("loopscope.toml"), "no-sync-io = true").unwrap();
        assert_eq!(project.check(&[], 0)["budgets"][1]["budget"], "no-sync-io");
    }
}

#[test]
fn a_read_too_short_for_a_stall_is_synchronous_io_and_loading_is_not() {
    let project = Project::new("node");
    fs::write(project.0.path().join("loopscope.toml"), "no-sync-io = true").unwrap();
    let line = project.plant("process.getBuiltinModule('fs').readFileSync('loopscope.toml');");
    let verdict = project.check(&[], 1);
    let findings = verdict["budgets"][1]["findings"].as_array().unwrap();
    assert!(
        findings.iter().all(|it| it["path"] == "prices.js" && it["culprit"]["line"] == line),
        "{verdict:#}"
    );
    assert!(!findings.is_empty(), "{verdict:#}");
}

#[test]
fn tests_in_the_threads_of_vitest_itself_are_judged() {
    Project::new("vitest").assert_block_is_found(&["--pool=threads", "orders"]);
}
