//! Loops on other threads than the main one: shared, behind a lock, or hung before the trace.

use loopscope_tests::*;

pub fn threaded(mode: &str) -> Workload {
    let mut command = compile("threaded.c", "gcc", &["-pthread"]);
    command.arg(mode);
    Workload::start(command)
}

fn attach(workload: &Workload) -> Trace {
    let mut trace = Trace::spawn(Trace::command(&[&workload.pid.to_string()]));
    trace.wait_for("the process", |record| record.is("process"));
    trace
}

/// Plants three stalls, and checks that the one loop has those and no more.
fn has_three_stalls(
    mut workload: Workload,
    mut trace: Trace,
    command: &str,
    culprit: &str,
) -> Records {
    let spans = [(); 3].map(|()| workload.ask(command));
    let tid = trace.wait_for("a loop", |record| record.is("loop")).id("tid");
    trace.next_boundary(tid);
    let records = trace.finish();
    assert_eq!(records.of_type("summary").count(), 1, "there is one loop");
    assert_eq!(records.stalls(tid).len(), 3);
    for span in &spans {
        let stall = records.stall_during(tid, span);
        assert_near("the stall", stall.int("duration_ns"), span.int("duration_ns"), 5 * MS);
        assert_eq!(stall["culprit"]["function"], culprit);
        assert!(stall["stack"].as_array().unwrap().iter().all(|frame| frame["cut"].is_null()));
    }
    assert!(records.summary(tid).int("lag_ns.max") <= records.summary(tid).int("duration_ns"));
    assert_eq!(records.summary(tid)["lost"], 0);
    records
}

#[test]
fn threads_that_share_a_busy_epoll_fd_are_one_loop_that_stalls_when_all_are_blocked() {
    again_if_paused(|| {
        let mut workload = threaded("shared");
        let trace = attach(&workload);
        let events = workload.ask("storm 1500").int("events");
        let records = has_three_stalls(workload, trace, "block 300", "planted_block");
        let summary = records.of_type("summary").next().unwrap();
        assert!(summary.int("busy_ns") >= 850 * MS, "{summary}");
        if level() == "full" {
            // Each block is one more event for each of the four threads.
            assert_eq!(summary.int("calls.events"), events + 12);
        }
    });
}

#[test]
fn a_poll_or_select_loop_that_waits_for_a_mutex_is_stalled() {
    for mode in ["poll", "select", "lone"] {
        again_if_paused(|| {
            let workload = threaded(mode);
            let mut trace = attach(&workload);
            trace.wait_for("a loop", |record| record.is("loop"));
            let records = has_three_stalls(workload, trace, "lock 300", "take_mutex");
            assert!(records.of_type("stall").all(|stall| stall["cause"] == "lock"));
        });
    }
}

#[test]
fn a_pools_thread_between_tasks_is_not_stalled_and_a_limit_says_so() {
    let mut workload = threaded("pool");
    let trace = attach(&workload);
    (0..3).for_each(|_| _ = workload.ask("task 300"));
    let records = trace.finish();
    assert_eq!(records.of_type("stall").next(), None);
    assert!(records.limit(workload.pid, "parked_thread").is_some());
}

/// The stall of a loop that is hung throughout the trace, once it has a stack.
#[track_caller]
pub fn hung_stall(workload: &Workload) -> Value {
    let mut trace = attach(workload);
    let stall = trace.wait_for("a stack", |it| it.is("stall") && it["stack"].is_array());
    assert!(stall["ongoing"] == true && stall["began_before_trace"] == true, "{stall}");
    assert_eq!(trace.finish().of_type("summary").filter(|it| it["stalls"] != 0).count(), 1);
    stall
}

#[test]
fn a_thread_that_hung_in_its_loop_before_the_trace_is_stalled() {
    let workload = threaded("hung");
    let stall = hung_stall(&workload);
    assert_ne!(stall["tid"], workload.pid);
    assert_eq!(stall["culprit"]["function"], "planted_block");
}

#[test]
fn a_gevent_hub_that_hung_before_the_trace_is_stalled() {
    let mut command = web_python();
    command.arg(workload_path("python/green.py"));
    let workload = Workload::start(command);
    workload.wait_until_asleep();
    let stall = hung_stall(&workload);
    assert_eq!([&stall["culprit"]["function"], &stall["cause"]], ["order", "io"]);
}
