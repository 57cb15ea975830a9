//! Each wait and receive system call, against a C program's own counts.

use loopscope_tests::*;
use serde_json::json;

fn attach_to_loop_on(wait: &str) -> (Workload, Trace) {
    let mut command = compile("calls.c", "gcc", &[]);
    command.arg(wait);
    let mut program = Workload::start(command);
    let trace = Trace::attach(&program);
    // A wait that was found at attach is provisional until it recurs.
    program.ask("timeouts 3");
    (program, trace)
}

/// Checks the calls that one command made, and gives the program's own counts.
fn assert_counted(program: &mut Workload, trace: &mut Trace, command: &str) -> Value {
    program.wait_until_asleep();
    let from = trace.next_boundary(program.pid);
    let own = program.ask(command);
    program.wait_until_asleep();
    let to = trace.next_boundary(program.pid);
    let sum = |name| json!(trace.records.sum(program.pid, from, to, &format!("calls.{name}")));
    let reported: Value = own.as_object().unwrap().keys().map(|name| (name, sum(name))).collect();
    assert_eq!(reported, own, "the calls made for `{command}`");
    own
}

#[test]
fn each_wait_call_is_counted_and_is_poll_wait() {
    for (wait, model) in [
        ("epoll_wait", "epoll"),
        ("epoll_pwait", "epoll"),
        ("epoll_pwait2", "epoll"),
        ("select", "select"),
        ("pselect6", "select"),
        ("poll", "poll"),
        ("ppoll", "poll"),
    ] {
        eprintln!("=== {wait}");
        let (mut program, mut trace) = attach_to_loop_on(wait);
        let own = assert_counted(&mut program, &mut trace, "timeouts 25");
        assert_eq!(own["empty_waits"], 25);
        let records = trace.finish();
        let summary = records.summary(program.pid);
        assert_eq!(summary["model"], model, "the model of {wait}");
        assert!(summary["utilization"].as_f64().unwrap() < 0.1, "{wait} is not seen as a wait");
    }
}

#[test]
fn each_receive_call_is_counted_with_its_futile_ones() {
    let (mut program, mut trace) = attach_to_loop_on("epoll_pwait");
    for call in ["recvfrom", "recvmsg", "recvmmsg", "read", "readv", "accept", "accept4"] {
        let own = assert_counted(&mut program, &mut trace, &format!("{call} 137"));
        assert_eq!(own["futile_receives"], 137);
    }
}
