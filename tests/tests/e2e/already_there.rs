//! A process that is hung or asleep when the tool attaches, and so sends it no edge.

use loopscope_tests::*;

/// Attaches to a hung process, and checks that it is shown as deaf for as long as it is watched.
fn attach_to_hung(node: &Node, place: &str) -> (Workload, Trace, Value) {
    let mut command = node.command("hung.js");
    command.arg(place);
    let hung = Workload::start(command);
    if place == "execSync" {
        hung.wait_until_asleep();
    }
    let mut trace = Trace::attach(&hung);
    let stall = trace.wait_for("a stall", |record| record.is("stall") && record["tid"] == hung.pid);
    assert_eq!(stall["ongoing"], true);
    assert_eq!(stall["began_before_trace"], true);
    let boundary = trace.next_boundary(hung.pid);
    assert_eq!(trace.records.sum(hung.pid, 0, boundary, "poll_wait_ns"), 0);
    (hung, trace, stall)
}

/// The stall that stands for a process that stayed hung throughout the trace.
fn lasting_stall(node: &Node, place: &str) -> Value {
    let (hung, trace, first) = attach_to_hung(node, place);
    let interrupted = now();
    let records = trace.finish();
    let stalls = records.stalls(hung.pid);
    assert_eq!(stalls.len(), 1);
    assert_eq!(stalls[0]["id"], first["id"]);
    assert_eq!(stalls[0]["ongoing"], true);
    assert!(stalls[0].end() >= interrupted - 2 * MS, "the stall lasts to the end of the trace");
    assert_eq!(records.summary(hung.pid)["utilization"], 1.0);
    assert_eq!(records.summary(hung.pid)["stalls"], 1);
    stalls[0].clone()
}

#[test]
fn a_process_hung_in_a_callback_is_one_ongoing_stall() {
    for_each_node(|node| {
        let stall = lasting_stall(node, "callback");
        assert_eq!(stall["startup"], false, "{stall}");
        assert_eq!(stall["phase"], "timers", "{stall}");
    });
}

#[test]
fn a_process_hung_in_top_level_code_is_a_startup_stall() {
    for_each_node(|node| {
        let stall = lasting_stall(node, "top-level");
        assert_eq!(stall["startup"], true, "{stall}");
    });
}

#[test]
fn a_process_hung_in_exec_sync_is_stalled_until_the_child_ends() {
    for_each_node(|node| {
        let (mut hung, mut trace, first) = attach_to_hung(node, "execSync");
        let returned = hung.ask("go on").int("returned_ns");
        hung.wait_until_asleep();
        let asleep = now();
        let from = trace.next_boundary(hung.pid);
        let to = trace.next_boundary(hung.pid);
        let records = trace.finish();

        let stalls = records.stalls(hung.pid);
        assert_eq!(stalls.len(), 1);
        assert_eq!(stalls[0]["id"], first["id"]);
        assert_eq!(stalls[0]["ongoing"], false);
        assert_eq!(stalls[0]["startup"], false);
        assert!((returned - MS..asleep + MS).contains(&stalls[0].end()), "it ends with the call");
        let waited = records.sum(hung.pid, from, to, "poll_wait_ns");
        assert_near("poll wait afterwards", waited, to - from, (to - from) / 100);
    });
}

#[test]
fn a_process_asleep_in_its_wait_is_idle_not_stalled() {
    for_each_node(|node| {
        again_if_paused(|| {
            let service = node.start("service.js");
            service.wait_until_asleep();
            let mut trace = Trace::attach(&service);
            trace.next_boundary(service.pid);
            trace.next_boundary(service.pid);
            let records = trace.finish();

            let summary = records.summary(service.pid);
            let wall = summary.int("duration_ns");
            assert_near("poll wait", summary.int("poll_wait_ns"), wall, wall / 100);
            assert_eq!(summary["model"], "epoll");
            assert_eq!(records.of_type("stall").count(), 0);
            assert_eq!(records.of_type("summary").count(), 1, "Node's helper threads stay hidden");

            let process = records.last("process", service.pid);
            assert_eq!(process["runtime"], "node");
            let version = process.text("runtime_version").trim_start_matches('v');
            assert_eq!(version, service.greeting.text("node"));
            let main = records.of_thread("loop", service.pid).last().unwrap();
            assert_eq!([&main["name"], &main["library"]], ["main", "libuv"]);
        });
    });
}
