//! Shares of busy time, against what each workload timed by its own clock.

use loopscope_tests::*;

use super::{OFTEN, assert_shares};

/// Also the loop's own code takes some time, which the workloads leave out.
const TOLERANCE: f64 = 0.08;

fn assert_profiled(mut workload: Workload, level: &str, command: &str) {
    let trace = Trace::attach_with(&workload, &[&OFTEN[..], &["--level", level]].concat());
    let truth = workload.ask(command);
    assert_shares(trace.finish().summary(workload.pid), &truth, TOLERANCE);
}

fn node() -> Workload {
    default_node().start("profile/shares.js")
}

#[test]
fn work_and_sleeps_have_their_shares_on_every_node() {
    for_each_node(|node| {
        again_if_paused(|| assert_profiled(node.start("profile/shares.js"), "auto", "busy 1200"));
    });
}

#[test]
fn work_and_sleeps_have_their_shares_on_every_python() {
    let start = |mut python: std::process::Command, library| {
        python.arg("-B").arg(workload_path("python/shares.py")).arg(library);
        Workload::start(python)
    };
    for_each_python(|python| assert_profiled(start(python(), "asyncio"), "auto", "busy 1500"));
    again_if_paused(|| assert_profiled(start(web_python(), "uvloop"), "auto", "busy 1500"));
}

#[test]
fn work_and_sleeps_have_their_shares_in_native_code() {
    let start = || Workload::start(compile("profile/shares.c", "gcc", &[]));
    again_if_paused(|| assert_profiled(start(), "full", "busy 1500"));
}

#[test]
fn poll_wait_has_no_share_at_any_level() {
    for level in ["full", "light"] {
        again_if_paused(|| assert_profiled(node(), level, "paced 3000"));
    }
}

#[test]
fn work_with_the_period_of_the_samples_has_its_shares() {
    again_if_paused(|| assert_profiled(node(), "light", "periodic 2000"));
}

#[test]
fn a_sleep_just_before_the_exit_has_its_share() {
    let node = default_node().command("profile/last_sleep.js");
    again_if_paused(|| {
        let (records, answers) = Trace::run(&[], &node);
        let share = super::share_of(records.summary(answers[0].id("pid")), "waitAndExit");
        assert!(share > 0.7, "{share}");
    });
}

/// Whether its frames fit the probe's copy depends on where the stack lies, which differs by process.
#[test]
fn the_wait_of_exec_sync_is_its_callers_or_has_no_name() {
    for ms in [400, 400, 400, 400, 40, 40, 40, 40] {
        let mut service = default_node().start("service.js");
        let mut trace = Trace::attach_with(&service, &OFTEN);
        (0..3).for_each(|_| _ = trace.next_boundary(service.pid));
        service.ask(&format!("execSync {ms}"));
        let records = trace.finish();
        let hot = &records.summary(service.pid)["hot"];
        assert!(super::share_of(records.summary(service.pid), "uv__io_poll") < 0.5, "{hot}");
        assert!(ms < 400 || hot[0]["culprit"].text("file").ends_with("service.js"), "{hot}");
    }
}

#[test]
fn a_trace_ends_with_a_process_that_is_killed_a_while_after_a_sleep() {
    let mut workload = node();
    let mut trace = Trace::attach_with(&workload, &["--interval", "1s"]);
    trace.next_boundary(workload.pid);
    let truth = workload.ask("busy 50");
    std::thread::sleep(std::time::Duration::from_millis(400));
    workload.process.signal(Signal::KILL);
    assert!(super::share_of(trace.wait().summary(workload.pid), "waitForLock") > 0.0, "{truth}");
}

#[test]
fn an_idle_loop_gives_no_sample_and_off_takes_none() {
    let mut workload = node();
    let mut trace = Trace::attach_with(&workload, &OFTEN);
    (0..5).for_each(|_| _ = trace.next_boundary(workload.pid));
    assert_eq!(trace.finish().of_type("profile").count(), 0);

    let trace = Trace::attach_with(&workload, &["--profile", "off"]);
    workload.ask("busy 300");
    let records = trace.finish();
    assert_eq!(records.of_type("profile").count(), 0);
    assert!(records.summary(workload.pid).get("hot").is_none());
}
