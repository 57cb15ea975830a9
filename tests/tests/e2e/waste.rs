//! Each kind of waste against a program that commits it, and healthy loops that resemble them.

use std::process::Command;

use loopscope_tests::*;
use serde_json::json;

use crate::measures::models::{assert_flat_memory, assert_healthy, attach_to_process};

fn built() -> Command {
    compile("waste.c", "gcc", &["-pthread"])
}

/// Starts a scenario of `waste.c`, which then waits to be told for how long to run.
fn start(scenario: &str) -> Workload {
    eprintln!("=== {scenario}");
    let mut command = built();
    command.args(scenario.split(' '));
    let program = Workload::start(command);
    program.wait_until_asleep();
    program
}

fn share(waste: &Value) -> f64 {
    waste["futile_share"].as_f64().unwrap()
}

/// Attaches to a scenario under way, which must have no other kind of waste. Gives the finding that
/// names `function`, and the program's greeting.
fn finding(scenario: &str, kind: &str, function: &str) -> (Value, Value) {
    let mut program = start(scenario);
    program.send("60000");
    let mut trace = attach_to_process(&program, &[]);
    let waste = trace.wait_for(&format!("`{kind}` in {function}"), |r| {
        r.is("waste") && r["kind"] == kind && r["culprit"]["function"] == function
    });
    assert_eq!(waste["tid"], program.pid);
    assert!(waste["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == "main"));
    assert!(!waste.text("advice").is_empty());
    let greeting = program.greeting.clone();
    drop(program);
    let records = trace.wait();
    assert!(records.of_type("waste").all(|other| other["kind"] == kind), "another kind");
    only(&records, "summary");
    (waste, greeting)
}

/// A whole run in one interval: its Records, and the program's own counts.
fn whole_run(scenario: &str) -> (Records, Value) {
    let mut program = start(scenario);
    let trace = attach_to_process(&program, &["--level", "full", "--interval", "60s"]);
    let own = program.ask("400");
    (trace.wait(), own)
}

#[track_caller]
fn only<'a>(records: &'a Records, kind: &'a str) -> &'a Value {
    let all: Vec<_> = records.of_type(kind).collect();
    assert_eq!(all.len(), 1, "there should be one `{kind}`");
    all[0]
}

#[track_caller]
fn assert_counts(records: &Records, own: &Value) {
    for name in ["waits", "receives", "futile_receives", "sends"] {
        let sum: i64 = records.of_type("summary").map(|it| it.int(&format!("calls.{name}"))).sum();
        assert_eq!(sum, own.int(name), "{name}");
    }
    assert!(records.of_type("summary").all(|summary| summary["lost"] == 0));
}

#[track_caller]
fn assert_names_the_socket(waste: &Value, greeting: &Value, state: &str) {
    assert_eq!(waste["fd"], greeting["fd"], "{waste}");
    let detail = &waste["detail"];
    assert_eq!([&detail["fd_type"], &detail["state"]], ["tcp", state], "{waste}");
    assert_eq!([&detail["local"], &detail["peer"]], [&greeting["local"], &greeting["peer"]]);
}

#[test]
fn sweeping_sockets_is_sleep_poll_with_a_sleep_and_eagain_without() {
    for (scenario, kind) in [("sweep_and_sleep", "sleep_poll"), ("sweep", "eagain")] {
        let (waste, _) = finding(scenario, kind, "sweep_sockets");
        assert!((share(&waste) - 0.95).abs() < 0.01, "{waste}");
        let detail = &waste["detail"];
        assert_eq!([&detail["syscall"], &detail["fd_type"]], ["recvfrom", "tcp"], "{waste}");
    }
}

#[test]
fn retrying_one_socket_names_it() {
    let (waste, greeting) = finding("retry", "eagain", "retry_one_socket");
    assert_names_the_socket(&waste, &greeting, "established");
}

#[test]
fn a_command_that_never_waits_has_its_waste_named_and_no_stall() {
    let mut command = program("sh");
    command.args(["-c", "exec \"$0\" sweep_and_sleep <<END\n1000\nEND"]).arg(built().get_program());
    let (records, _) = Trace::run(&["--level", "full", "--interval", "60s"], &command);
    assert_eq!(only(&records, "waste")["culprit"]["function"], "sweep_sockets");
    assert_eq!(only(&records, "summary")["model"], "busy_poll");
    assert_eq!(records.of_type("stall").next(), None);
}

#[test]
fn a_timeout_rounded_down_is_zero_timeout() {
    let (waste, greeting) = finding("rounded", "zero_timeout", "await_timers");
    assert_eq!(waste["fd"], greeting["epoll"]);
    assert_eq!(waste["detail"]["fd_type"], "eventpoll");
}

#[test]
fn an_fd_that_stays_ready_is_named_through_each_wait_call() {
    for wait in ["epoll", "poll", "select"] {
        for (scenario, ready, state) in
            [("writable", "out", "established"), ("closed", "in", "close_wait")]
        {
            let (waste, greeting) =
                finding(&format!("{scenario} {wait}"), "ready_unserved", "ignore_events");
            assert_names_the_socket(&waste, &greeting, state);
            assert_eq!(waste["ready"], json!([ready]));
        }
    }
}

#[test]
fn select_over_900_fds_is_a_scan() {
    let (waste, _) = finding("scan", "scan", "select_over_all");
    assert!(share(&waste) > 0.99, "{waste}");

    let (records, own) = whole_run("scan");
    assert_counts(&records, &own);
    let waste = only(&records, "waste");
    assert_eq!(waste["calls"], own["waits"]);
    for name in ["fds_scanned", "fds_ready"] {
        assert_eq!([&waste[name], &only(&records, "summary")["calls"][name]], [&own[name]; 2]);
    }
}

#[test]
fn an_empty_set_immediate_chain_is_zero_timeout_in_its_function() {
    for_each_node(|node| {
        let mut program = node.start("waste.js");
        let mut trace = Trace::attach(&program);
        program.ask("chain");
        let waste = trace.wait_for("waste in `reschedule`", |r| {
            r.is("waste") && r["culprit"]["function"] == "reschedule"
        });
        assert_eq!(waste["kind"], "zero_timeout");
        assert!(waste.text("culprit.file").ends_with("/waste.js"), "{waste}");
    });
}

#[test]
fn a_sweep_has_the_calls_that_it_counted_itself() {
    for scenario in ["sweep_and_sleep", "sweep"] {
        let (records, own) = whole_run(scenario);
        assert_counts(&records, &own);
        let waste = only(&records, "waste");
        assert_eq!(waste["calls"], own["receives"]);
        let futile = own.int("futile_receives") as f64 / own.int("receives") as f64;
        assert!((share(waste) - futile).abs() < 1e-9, "{waste}");
        if scenario == "sweep" {
            assert!(waste.int("waste_ns") > own.int("cpu_ns") * 3 / 4, "{waste} of {own}");
        }
    }
}

#[test]
fn a_pure_spin_wastes_its_threads_cpu_time() {
    for (scenario, calls) in [("rounded", "waits"), ("writable", "waits"), ("retry", "receives")] {
        again_if_paused(|| {
            let (records, own) = whole_run(scenario);
            assert_counts(&records, &own);
            let (waste, cpu_ns) = (only(&records, "waste"), own.int("cpu_ns"));
            assert_eq!(waste["calls"], own[calls]);
            assert_near("the waste", waste.int("waste_ns"), cpu_ns, cpu_ns / 10);
            assert_eq!(only(&records, "summary")["waste_ns"], waste["waste_ns"]);
        });
    }
}

#[test]
fn the_fastest_spin_is_counted_exactly_in_flat_memory() {
    let mut program = start("spin");
    let mut trace = attach_to_process(&program, &["--level", "full"]);
    program.send("3000");
    trace.wait_for("a stack", |r| r.is("waste") && r["stack"].is_array());
    assert_flat_memory(&mut trace, |trace| {
        let calls = |trace: &Trace| -> i64 {
            trace.records.of_type("interval").map(|it| it.int("calls.waits")).sum()
        };
        let (before, until) = (calls(trace), now() + 1500 * MS);
        trace.wait_for("a later interval", |r| r.is("exit") || r.is("interval") && r.end() > until);
        assert!(calls(trace) > before + 100_000, "the spin was too slow to tell");
    });
    let own = program.answer();
    assert_counts(&trace.wait(), &own);
    eprintln!("{} calls a second", own.int("waits") * 1000 * MS / own.int("duration_ns"));
}

#[test]
fn text_tells_of_a_spin_once_and_ends_with_it_as_the_verdict() {
    again_if_paused(|| {
        let mut program = start("closed");
        program.send("60000");
        let (pid, level) = (program.pid.to_string(), level());
        let duration = if level == "full" { "1s" } else { "4s" };
        // A stall would take the verdict, and a pause of the machine is one.
        let flags = [
            "--level",
            &level,
            "--interval",
            "200ms",
            "--duration",
            duration,
            "--threshold",
            "500ms",
        ];
        let ended = run(loopscope(&[&["attach", &pid], &flags[..]].concat()));
        ended.assert_status(0);
        let (lines, summary) = ended.stdout.split_once("loopscope summary: ").unwrap();
        // Once more if its stack was not yet known the first time.
        assert!((1..=2).contains(&lines.matches("WASTE").count()), "{lines}");
        assert!(summary.starts_with("Wasting "), "{summary}");
        for words in ["ready_unserved", "ignore_events", program.greeting.text("peer")] {
            assert!(lines.contains(words) && summary.contains(words), "{words}: {}", ended.stdout);
        }
    });
}

#[test]
fn a_loop_that_writes_in_each_pass_is_no_spin() {
    for scenario in ["download", "stream"] {
        again_if_paused(|| {
            let (records, own) = whole_run(scenario);
            assert_counts(&records, &own);
            assert!(own.int("sends") > 1000, "{own}");
            assert_healthy(&records);
        });
    }
}

#[test]
fn a_loop_asleep_throughout_is_idle_and_parked_threads_are_no_loops() {
    let mut program = start("asleep");
    program.send("60000");
    let wait_channel = format!("/proc/{}/syscall", program.pid);
    wait_until("it is in epoll_wait", || {
        std::fs::read_to_string(&wait_channel).unwrap().starts_with("232 ")
    });
    let records = Trace::attach_with(&program, &["--duration", "500ms"]).wait();
    let summary = only(&records, "summary");
    assert_eq!([&summary["utilization"], &summary["stalls"]], [&json!(0.0), &json!(0)]);
    assert!(summary.int("poll_wait_ns") >= 400 * MS);
    assert_healthy(&records);
}

#[test]
fn node_is_healthy_when_idle_when_slicing_work_and_under_load() {
    again_if_paused(|| {
        let mut server = default_node().start("waste.js");
        let url = format!("http://127.0.0.1:{}/", server.ask("listen").int("port"));
        let mut trace = Trace::attach(&server);
        trace.next_boundary(server.pid);
        server.ask("slices 700");
        let mut load = program("wrk");
        load.args(["-t1", "-c32", "-d1s", &url]);
        run(load).assert_status(0);
        let records = trace.finish();
        assert!(records.summary(server.pid).int("busy_ns") > 800 * MS);
        assert_healthy(&records);
    });
}

#[test]
fn a_spin_is_not_blamed_on_the_work_that_interrupts_it() {
    let mut node = default_node().start("waste.js");
    node.ask("work");
    node.ask("chain");
    let mut trace = Trace::attach_with(&node, &["--level", "full"]);
    let names_a_script =
        |r: &Value| r["culprit"]["file"].as_str().is_some_and(|it| it.contains("workloads"));
    let waste = trace.wait_for("the spin's culprit", |r| r.is("waste") && names_a_script(r));
    assert_eq!(waste["culprit"]["function"], "reschedule", "{waste}");
}
