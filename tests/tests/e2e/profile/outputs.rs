//! The profile in each output, and in the tools that its exports are for.

use std::fs;
use std::path::{Path, PathBuf};

use loopscope_tests::*;

use super::{OFTEN, share_of};

const FUNCTIONS: [&str; 3] = ["encode", "validate", "waitForLock"];

/// Records a busy loop, and gives its summary.
fn record(folder: &Path) -> Value {
    let (mut workload, path) =
        (default_node().start("profile/shares.js"), folder.join("busy.jsonl"));
    let trace = Trace::attach_with(
        &workload,
        &[&OFTEN[..], &["--record", path.to_str().unwrap()]].concat(),
    );
    workload.ask("busy 1500");
    trace.finish().summary(workload.pid).clone()
}

fn report(recording: &Path, format: &str) -> PathBuf {
    let path = recording.with_extension(format);
    let mut command = loopscope(&["report", "--format", format, "--output"]);
    command.arg(&path).arg(recording);
    run(command).assert_status(0);
    path
}

/// The figure before the `nth` percent sign in the first line that has `function`, as a share.
#[track_caller]
fn share_in(text: &str, function: &str, nth: usize) -> f64 {
    let line = text.lines().find(|line| line.contains(function) && line.contains('%'));
    let before =
        line.unwrap_or_else(|| panic!("no {function} in:\n{text}")).split('%').nth(nth).unwrap();
    let figure = before.trim_end().rsplit(|it: char| it != '.' && !it.is_ascii_digit()).next();
    figure.unwrap().parse::<f64>().unwrap() / 100.0
}

#[test]
fn go_tool_pprof_reads_the_shares_of_the_summary() {
    let folder = tempfile::tempdir().unwrap();
    let summary = record(folder.path());
    let mut pprof = program("pprof");
    pprof.args(["-top", "-cum"]).arg(report(&folder.path().join("busy.jsonl"), "pprof"));
    let ended = run(pprof);
    ended.assert_status(0);
    for function in FUNCTIONS {
        let difference = share_in(&ended.stdout, function, 2) - share_of(&summary, function);
        assert!(difference.abs() < 0.02, "{function} in {}: {}", summary["hot"], ended.stdout);
    }
}

#[test]
fn the_page_and_devtools_show_the_shares_of_the_summary() {
    let folder = tempfile::tempdir().unwrap();
    let (summary, recording) = (record(folder.path()), folder.path().join("busy.jsonl"));
    let mut browser = program("playwright_node");
    browser.env("NODE_PATH", program("playwright_modules").get_program());
    browser.arg(workload_path("profile/viewers.js")).arg(program("chromium").get_program());
    // A first start of Chromium can outlast the harness's patience, so the script bounds itself.
    browser.args(["html", "cpuprofile"].map(|it| report(&recording, it)));
    // DevTools lists only functions that were ever innermost.
    let running = &FUNCTIONS[..2];
    let output = browser.args(running).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();

    assert_eq!(seen["errors"], serde_json::json!([]));
    for function in FUNCTIONS {
        let share = share_of(&summary, function);
        assert!((share_in(seen.text("table"), function, 0) - share).abs() < 0.02, "{seen:#}");
        assert!(seen["flame"].to_string().contains(function), "{seen:#}");
    }
    for function in running {
        let share = share_of(&summary, function);
        assert!((share_in(seen.text("devtools"), function, 1) - share).abs() < 0.02, "{seen:#}");
    }
}

#[test]
fn the_tui_names_the_heaviest_code_and_its_graph_can_be_walked() {
    let mut workload = default_node().start("profile/shares.js");
    workload.send("busy 60000");
    let terminal = Terminal::open(100, 40, &loopscope(&["attach", &workload.pid.to_string()]));
    terminal.wait_for("% in encode (shares.js:");
    for (key, shows) in [
        ("6", "By function"),
        ("s", "By package"),
        ("s", "By file"),
        ("Enter", "in itself"),
        ("Escape", "Enter to walk it"),
    ] {
        terminal.press(key);
        terminal.wait_for(shows);
    }
    terminal.press("q");
    terminal.assert_clean_exit();
}

#[test]
fn the_daemon_counts_busy_time_by_function_and_its_recorder_keeps_the_profile() {
    let (cgroup, folder) = (Cgroup::new("profile"), tempfile::tempdir().unwrap());
    let mut workload = Workload::start(cgroup.around(&default_node().command("profile/shares.js")));
    let daemon = Daemon::start(
        &cgroup,
        &[&OFTEN[..], &["--record-dir", folder.path().to_str().unwrap()]].concat(),
    );
    daemon.wait_until_traced(workload.pid);
    let encode = workload.ask("busy 2000").int("encode") as f64 / 1e9;
    let counted = || daemon.value("loopscope_hot_seconds_total", &["encode"]).unwrap_or(0.0);
    wait_until("the time in `encode` is counted", || counted() > 0.8 * encode);
    assert!(counted() < 1.2 * encode, "{} s for {encode} s", counted());
    daemon.stop();

    let file = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(report(&file, "text")).unwrap();
    assert!(text.contains("encode (") && text.contains("waitForLock ("), "{text}");
}

#[test]
fn a_regression_in_busy_time_names_the_function_that_grew() {
    let folder = tempfile::tempdir().unwrap();
    let check = |flag, encode_ms| {
        let mut tool = loopscope(&["check", "--json", "--runs", "4", flag, "baseline.json", "--"]);
        tool.current_dir(&folder);
        let mut cart = default_node().command("profile/cart.js");
        run(under(tool, cart.arg(encode_ms)))
    };
    again_if_paused(|| {
        check("--save-baseline", "0.3").assert_status(0);
        let ended = check("--baseline", "1.5");
        ended.assert_status(1);
        let verdict: Value = serde_json::from_str(&ended.stdout).unwrap();
        let grown = &verdict["comparisons"][0]["grown"];
        assert_eq!(grown[0].text("culprit.function"), "encodeCart", "{verdict:#}");
        assert!(grown[0]["share"].as_f64() > Some(0.7), "{grown}");
    });
}
