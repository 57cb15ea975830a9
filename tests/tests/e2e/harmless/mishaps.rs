//! Two tools at once, a tool that is stopped, and a pid that goes to another process.

use std::fs;

use loopscope_tests::*;
use rustix::process::{Pid, kill_process};

use super::later_node;

#[test]
fn two_tools_on_one_target_are_both_right_and_either_may_leave() {
    again_if_paused(|| {
        let mut service = default_node().start("service.js");
        let [first, second] = [(); 2].map(|()| Trace::attach_with(&service, &["--level", "full"]));
        let shared = service.ask("block immediate 100");
        let first = first.finish();
        let later = service.ask("block timer 100");
        let second = second.finish();
        for (records, block, phase) in
            [(&first, &shared, "check"), (&second, &shared, "check"), (&second, &later, "timers")]
        {
            let stall = records.stall_matching(service.pid, block);
            assert_eq!(stall["phase"], phase);
            assert_near("the stall", stall.int("duration_ns"), block.int("duration_ns"), 5 * MS);
        }
    });
}

#[test]
fn a_stopped_agent_loses_only_what_it_counts() {
    // Node 18 does not tell its count of passes.
    let mut service = later_node().start("service.js");
    let trace = Trace::attach_with(&service, &["--level", "full", "--iterations"]);
    let passes = |service: &mut Workload| service.ask("loopCount").int("count");
    let before = passes(&mut service);
    trace.process.signal(Signal::STOP);
    while passes(&mut service) < before + 30_000 {
        service.ask("load empty 200");
    }
    let made = passes(&mut service) - before;
    trace.process.signal(Signal::CONT);
    let records = trace.finish();

    let summary = records.summary(service.pid);
    let (counted, lost) = (summary.int("iterations"), summary.int("lost"));
    let shown = records.of_thread("iteration", service.pid).count() as i64;
    assert!((counted - made).abs() <= 3, "{counted} iterations for {made}");
    assert!(
        lost > 0 && (shown + lost - counted).abs() <= 3,
        "{shown} shown and {lost} lost of {counted}"
    );
}

#[test]
fn a_process_that_is_given_the_target_s_pid_is_not_traced() {
    let (namespace, node) = (Namespace::create(), default_node());
    let mut target = Workload::start(namespace.enter(&node.command("watched.js")));
    let pid = target.greeting.id("pid");
    let mut trace = Trace::spawn(namespace.enter(&Trace::command(&[&pid.to_string()])));
    trace.wait_for_loop(pid);
    let launcher = trace.process.pid();
    let tool = fs::read_to_string(format!("/proc/{launcher}/task/{launcher}/children")).unwrap();
    let tool = Pid::from_raw(tool.trim().parse().unwrap()).unwrap();

    kill_process(tool, Signal::STOP).unwrap();
    target.process.close_stdin();
    target.process.wait().assert_status(0);
    let mut shell = program("sh");
    let script = format!("echo {} > /proc/sys/kernel/ns_last_pid; \"$@\"; true", pid - 1);
    shell.args(["-c", &script, "sh"]);
    let mut heir = Workload::start(namespace.enter(&under(shell, &node.command("watched.js"))));
    assert_eq!(heir.greeting["pid"], pid, "the pid was not reused");
    heir.send("block 600");
    kill_process(tool, Signal::CONT).unwrap();
    // The launcher stops with its child.
    trace.process.signal(Signal::CONT);
    let records = trace.wait();

    assert_eq!(records.last("exit", pid)["status"], 0);
    assert!(records.stalls(pid).iter().all(|stall| stall["culprit"]["function"] != "hog"));
    heir.answer();
}
