//! One echo server written five ways: each one's model, and exact counts at scale.

use std::fs;

use loopscope_tests::*;

fn echo(args: &[&str]) -> Workload {
    let mut command = compile("echo.c", "gcc", &["-pthread", "-luring"]);
    command.args(args);
    Workload::start(command)
}

fn connect(server: &Workload, connections: u32) -> Workload {
    echo(&["client", &server.greeting["port"].to_string(), &connections.to_string()])
}

/// Attaches to a program that may have no loop yet.
pub fn attach_to_process(program: &Workload, args: &[&str]) -> Trace {
    let mut command = Trace::command(args);
    command.arg(program.pid.to_string());
    let mut trace = Trace::spawn(command);
    trace.wait_for("the process", |r| r.is("process"));
    trace
}

/// Something was traced, and it has no waste and no culprit.
#[track_caller]
pub fn assert_healthy(records: &Records) {
    assert_eq!(records.of_type("waste").next(), None);
    assert_eq!(records.of_type("stall").find(|stall| stall["culprit"].is_object()), None);
    assert!(records.of_type("summary").next().is_some(), "nothing was traced");
}

/// The agent's heap grows by less than 1 MiB during `load`.
#[track_caller]
pub fn assert_flat_memory(trace: &mut Trace, load: impl FnOnce(&mut Trace)) {
    let path = format!("/proc/{}/status", trace.process.pid());
    let kib = || -> i64 {
        let status = fs::read_to_string(&path).unwrap();
        let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
        words.nth(1).expect("the agent is running").parse().unwrap()
    };
    let before = kib();
    load(trace);
    let after = kib();
    eprintln!("the agent's memory went from {before} to {after} KiB");
    assert!(after < before + 1024, "the agent grew from {before} to {after} KiB");
}

#[test]
fn each_echo_server_has_its_model_and_only_the_polling_one_wastes() {
    for model in ["blocking", "busy_poll", "select", "epoll", "io_uring"] {
        eprintln!("=== {model}");
        again_if_paused(|| {
            let server = echo(&[model]);
            // A sweep has to be worth a finding on the fastest machine.
            let mut client = connect(&server, if model == "busy_poll" { 500 } else { 80 });
            let mut trace = attach_to_process(&server, &[]);
            client.ask("300 5 500");
            trace.wait_for(&format!("a `{model}` loop"), |r| r.is("loop") && r["model"] == model);
            if model == "busy_poll" {
                trace.wait_for("`sleep_poll`", |r| r.is("waste") && r["kind"] == "sleep_poll");
            }
            let records = trace.finish();
            assert!(records.of_type("loop").all(|it| it["model"] == model), "another model");
            if model != "busy_poll" {
                assert_healthy(&records);
            }
        });
    }
}

#[test]
fn a_stall_in_an_io_uring_loop_is_found_with_its_function() {
    again_if_paused(|| {
        let mut server = echo(&["io_uring"]);
        let mut client = connect(&server, 4);
        let mut trace = Trace::attach(&server);
        client.ask("20 4 100");
        client.ask("stall");
        let span = server.answer();
        trace.wait_for("the stall's end", |r| r.is("stall") && r["ongoing"] == false);
        let records = trace.finish();
        let stall = records.stall_matching(server.pid, &span);
        assert_eq!(stall["culprit"]["function"], "planted_stall");
    });
}

#[test]
fn threads_asleep_in_recv_are_one_blocking_row_from_its_first_record() {
    let server = echo(&["blocking"]);
    let _client = connect(&server, 20);
    let records = attach_to_process(&server, &["--duration", "500ms"]).wait();
    let rows: Vec<_> = records.of_type("loop").filter(|it| it["name"] == "conn-*").collect();
    assert_eq!(rows.len(), 1);
    assert_eq!((rows[0].text("model"), rows[0].int("threads")), ("blocking", 20));
    let summary = records.summary(rows[0].id("tid"));
    assert!(summary["lag_ns"].is_null() && summary["iterations"].is_null(), "{summary}");
    assert_eq!(records.of_type("stall").next(), None);
    assert_healthy(&records);
}

/// Connects under the trace, and echoes on every connection. Gives the number of messages.
fn under_load(model: &str, connections: u32, rounds: u32) -> (Records, i64) {
    let server = echo(&[model]);
    server.wait_until_asleep();
    let mut trace = attach_to_process(&server, &["--level", "full"]);
    let mut client = connect(&server, connections);
    let mut messages = client.greeting.int("messages");
    let mut echo = |trace: &mut Trace, rounds: u32| {
        messages += client.ask(&format!("{rounds} {connections} 0")).int("messages");
        trace.next_boundary(server.pid);
    };
    echo(&mut trace, 2);
    assert_flat_memory(&mut trace, |trace| echo(trace, rounds));
    let records = trace.finish();
    assert!(records.of_type("summary").all(|summary| summary["lost"] == 0));
    assert_eq!(records.of_type("waste").next(), None);
    (records, messages)
}

#[test]
fn ten_thousand_connections_are_counted_exactly_in_flat_memory() {
    let (records, messages) = under_load("epoll", 10_000, 8);
    let calls = &records.of_type("summary").next().unwrap()["calls"];
    assert_eq!(calls.int("sends"), messages);
    // An accept is a receive too.
    assert_eq!(calls.int("receives") - calls.int("futile_receives"), messages + 10_000);
}

#[test]
fn a_thousand_threads_are_one_row_counted_exactly_in_flat_memory() {
    let (records, messages) = under_load("blocking", 1000, 50);
    let row = records.of_type("loop").filter(|it| it["name"] == "conn-*").last().unwrap();
    assert_eq!(row["threads"], 1000);
    assert_eq!(records.of_type("summary").count(), 2, "one row accepts, and one serves");
    let calls = &records.summary(row.id("tid"))["calls"];
    assert_eq!([calls.int("receives"), calls.int("sends")], [messages; 2]);
    assert_eq!(records.of_type("stall").next(), None);
}
