//! Real ways for a loop to be busy with no long callback, at default settings.

use loopscope_tests::*;

use super::{OFTEN, assert_shares, share_of};

const DEFAULTS: [&str; 4] = ["--level", "auto", "--interval", "1s"];

/// The mean of a thread's own estimates, once the governor has had an interval.
fn mean_overhead(records: &Records, tid: u32) -> f64 {
    let intervals =
        records.of_thread("interval", tid).skip(1).filter(|it| it.int("duration_ns") > 900 * MS);
    let costs: Vec<_> = intervals.map(|it| it["overhead"].as_f64().unwrap()).collect();
    assert!(costs.len() >= 2, "{costs:?}");
    costs.iter().sum::<f64>() / costs.len() as f64
}

#[test]
fn heavy_middleware_has_the_shares_that_v8s_own_profiler_finds() {
    let mut command = default_node().command("profile/served.js");
    command.env("NODE_PATH", program("middleware_modules").get_program());
    let mut server = Workload::start(command);
    let mut wrk = program("wrk");
    wrk.args(["-t1", "-c50", "-d60s", server.ask("url").text("url")]);
    let _load = Running::spawn(wrk);
    server.ask("profile 1500");
    again_if_paused(|| {
        let trace = Trace::attach_with(&server, &[&OFTEN[..], &DEFAULTS].concat());
        let truth = server.ask("profile 5000");
        let records = trace.finish();

        let summary = records.summary(server.pid);
        assert_shares(summary, &truth, 0.06);
        let mostly = |function| {
            let mut hot = summary["hot"].as_array().unwrap().iter();
            hot.find(|it| it["culprit"]["function"] == function).unwrap().text("mostly")
        };
        assert_eq!(["auth", "flags"].map(mostly), ["jsonwebtoken", "lodash"]);
        let mut saturated =
            records.stalls(server.pid).into_iter().filter(|it| it["saturated"] == true);
        assert!(saturated.all(|stall| stall["culprit"].is_null()));
    });
}

#[test]
fn a_crash_handler_that_logs_to_a_dead_pipe_is_named_with_the_error() {
    let service = default_node().start("profile/dead_pipe.js");
    let ended = run(loopscope(&["attach", &service.pid.to_string(), "--duration", "2s"]));
    ended.assert_status(0);
    let is_verdict = |line: &&str| line.contains("reportCrash (") && line.contains("EPIPE");
    assert!(
        ended.stdout.lines().find(is_verdict).is_some_and(|it| it.contains("fd 2")),
        "{}",
        ended.stdout
    );

    let mut trace = Trace::attach_with(&service, &DEFAULTS);
    trace.next_boundary(service.pid);
    trace.next_boundary(service.pid);
    let records = trace.finish();
    let summary = records.summary(service.pid);
    assert!(share_of(summary, "reportCrash") > 0.4, "{}", summary["hot"]);
    assert_eq!(summary.text("failing.error"), "EPIPE");
    assert_eq!(summary.int("failing.detail.fd"), 2);
}

#[test]
fn a_spin_in_a_package_is_named_within_the_budget() {
    let mut python = web_python();
    python.arg("-B").arg(workload_path("python/cancelled.py"));
    let spinning = Workload::start(python);
    let mut trace = Trace::attach_with(&spinning, &DEFAULTS);
    (0..6).for_each(|_| _ = trace.next_boundary(spinning.pid));
    let records = trace.finish();

    let waste = records.of_type("waste").last().unwrap();
    assert_eq!(waste["kind"], "zero_timeout");
    assert!(waste.text("culprit.function").ends_with("_deliver_cancellation"), "{waste}");
    assert_eq!(waste["culprit"]["package"], "anyio");
    let overhead = mean_overhead(&records, spinning.pid);
    assert!(overhead < 0.0125, "{overhead}");
}

#[test]
fn a_fork_storm_is_not_followed_process_by_process() {
    let mut parent = default_node().start("profile/forks.js");
    let trace = Trace::attach_with(&parent, &[&DEFAULTS[..], &["--children"]].concat());
    let execs = parent.ask("storm 4000").int("execs");
    let records = trace.finish();

    let followed = records.of_type("process").count() as i64;
    assert!(execs > 500 && followed < execs / 10, "{followed} of {execs}");
    // On some hosts the probes that see each fork cost more than the budget by themselves.
    let is_said = records.limit(parent.pid, "over_budget").is_some();
    let overhead = mean_overhead(&records, parent.pid);
    assert!(overhead < if is_said { 0.025 } else { 0.0125 }, "{overhead}");
}

#[test]
fn a_budget_that_the_least_probes_exceed_is_said_to_be_exceeded() {
    let mut workload = default_node().start("profile/shares.js");
    let trace = Trace::attach_with(&workload, &["--level", "auto", "--overhead", "0.01%"]);
    workload.ask("busy 4000");
    assert!(trace.finish().limit(workload.pid, "over_budget").is_some());
}
