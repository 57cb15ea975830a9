//! However a trace ends, the summary is written where it can be and the target is left as it was.

use std::process::Command;

use loopscope_tests::*;

#[test]
fn the_target_exiting_ends_the_trace_with_its_status() {
    let mut service = default_node().start("service.js");
    let trace = Trace::attach(&service);
    service.send("exit 5");
    let records = trace.wait();
    assert_eq!(records.last("exit", service.pid)["status"], 5);
    records.summary(service.pid);
}

#[test]
fn a_target_killed_in_a_stall_leaves_the_stall_and_the_signal() {
    let mut service = default_node().start("service.js");
    let mut trace = Trace::attach(&service);
    service.send("block timer 60000");
    trace.wait_for("a stall", |record| record.is("stall"));
    service.process.signal(Signal::KILL);
    let records = trace.wait();

    let exit = records.last("exit", service.pid);
    assert_eq!(exit["signal"], libc::SIGKILL);
    assert!(exit["status"].is_null());
    assert!(records.summary(service.pid).int("stalls") >= 1);
}

#[test]
fn sigint_and_sigterm_end_the_trace_with_a_summary() {
    let mut service = default_node().start("service.js");
    for signal in [Signal::INT, Signal::TERM] {
        let trace = Trace::attach(&service);
        service.ask("churn 100");
        trace.process.signal(signal);
        let records = trace.wait();
        assert!(records.summary(service.pid).int("iterations") >= 100, "after {signal:?}");
        assert_eq!(records.of_type("exit").count(), 0);
    }
    service.ask("churn 100");
}

#[test]
fn the_trace_ends_after_its_duration() {
    again_if_paused(|| {
        let service = default_node().start("service.js");
        let records = Trace::attach_with(&service, &["--duration", "1s"]).wait();
        let traced = records.summary(service.pid).int("duration_ns");
        assert_near("the trace", traced, 1000 * MS, 200 * MS);
    });
}

#[test]
fn a_closed_pipe_ends_the_trace_and_the_recording_gets_the_summary() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let service = default_node().start("service.js");
    let mut pipeline = Command::new("bash");
    pipeline.args(["-o", "pipefail", "-c", r#""$@" | grep -m 1 '"type":"interval"'"#, "bash"]);
    let tool = Trace::command(&[&service.pid.to_string(), "--record", path.to_str().unwrap()]);
    let ended = run(under(pipeline, &tool));

    ended.assert_status(0);
    assert!(!ended.stderr.contains("panicked"), "{ended:?}");
    Records::read(path).summary(service.pid);
}

#[test]
fn after_sigkill_nothing_stays_attached() {
    let node = default_node();
    let (mut service, bystander) = (node.start("service.js"), node.start("service.js"));
    let mut trace = Trace::attach(&service);
    service.ask("churn 100");
    let held = BpfObject::held_by(trace.process.pid());
    assert!(!held.is_empty() && held.iter().all(BpfObject::exists), "{held:?}");
    assert!(has_breakpoints(service.pid), "the uprobes should show in the target's code");
    assert!(!has_breakpoints(bystander.pid), "a bystander has uprobes");

    trace.process.signal(Signal::KILL);
    trace.process.wait();
    wait_until("all that it held is gone", || !held.iter().any(BpfObject::exists));
    wait_until("the target's code is as it was", || !has_breakpoints(service.pid));
    service.ask("churn 100");
}
