//! A budget is kept only on evidence, and broken only by the code under test.

use std::fs;
use std::path::Path;
use std::process::Command;

use loopscope_tests::*;

use super::{assert_status, check, check_in, gated, told};

fn check_running(workload: &Workload, budget: [&str; 2], duration: &str) -> (Ended, Value) {
    let flags = [budget[0], budget[1], "--pid", &workload.pid.to_string(), "--duration", duration];
    check_in(Path::new("/"), &flags, None)
}

#[test]
fn work_that_never_gets_a_thread_breaks_the_pools_budget() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("never");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    let mut command = default_node().command("pool.js");
    command.env("UV_THREADPOOL_SIZE", "2");
    let mut workload = Workload::start(command);
    workload.ask(&format!("jam {} 20", fifo.display()));
    assert_status(&check_running(&workload, ["--max-pool-wait", "50ms"], "2s"), 1);
    assert_status(&check_running(&workload, ["--max-pool-wait", "1m"], "500ms"), 3);
}

#[test]
fn a_hang_that_outlasts_a_short_trace_is_not_within_a_long_budget() {
    let mut command = default_node().command("hung.js");
    command.arg("callback");
    assert_status(&check_running(&Workload::start(command), ["--max-stall", "5s"], "500ms"), 3);
}

#[test]
fn a_recording_whose_pool_figures_have_gaps_is_not_judged_on_them() {
    let folder = tempfile::tempdir().unwrap();
    let (mut records, _) = Trace::run(&["--level", "full"], &gated(&["healthy"]));
    let mut judge = |limits: Value| {
        for process in records.all.iter_mut().filter(|record| record.is("process")) {
            process.as_object_mut().unwrap().retain(|name, _| !name.starts_with("limit"));
            process.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
        }
        let lines: String = records.all.iter().map(|record| format!("{record}\n")).collect();
        fs::write(folder.path().join("edited.jsonl"), lines).unwrap();
        check_in(folder.path(), &["--max-pool-wait", "50ms", "--recording", "edited.jsonl"], None)
    };
    let released = "Thread pool figures have gaps: at this rate of work their uprobes cost more \
                    than --overhead allows.";
    assert_status(&judge(serde_json::json!({"limits": []})), 0);
    assert_status(&judge(serde_json::json!({"limits": [released]})), 3);
    assert_status(&judge(serde_json::json!({"limits": ["Any."], "limit_kinds": ["pool_gaps"]})), 3);
}

#[test]
fn a_timer_that_blocks_before_the_first_poll_is_no_start_up() {
    for_each_node(|node| {
        let mut command = node.command("gated.js");
        command.args(["early", "300"]);
        let found = check(&["--max-stall", "100ms"], &command);
        assert_status(&found, 1);
        assert_eq!(found.1["budgets"][0]["findings"][0]["culprit"]["function"], "blocker");
    });
}

#[test]
fn a_finding_has_the_advice_that_its_samples_support() {
    for (behaviour, is_backtracking) in [(&["backtrack"][..], true), (&["block", "400"], false)] {
        let found = check(&["--max-stall", "100ms"], &gated(behaviour));
        assert_status(&found, 1);
        let advice = found.1["budgets"][0]["findings"][0].text("advice");
        assert_eq!(advice.contains("by backtracking"), is_backtracking, "{advice}");
    }
}

#[test]
fn a_hundred_idle_workers_pass() {
    let mut crowd = default_node().command("crowd.js");
    crowd.arg("100");
    assert_status(&check(&["--max-stall", "5s"], &crowd), 0);
}

#[test]
fn waiting_for_collector_threads_that_neighbours_preempt_breaks_no_budget() {
    again_if_paused(|| {
        let mut command = Command::new(default_node().path);
        command.arg("--expose-gc").arg(workload_path("gated.js")).args(["garbage", "400"]);
        let found = beside_hogs(|| check(&["--max-stall", "150ms"], &command));
        assert_status(&found, 0);
        assert!(found.1["budgets"][0].int("wall.ns") >= told(&found.0).int("duration_ns"));
    });
}
