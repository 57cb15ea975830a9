//! Every loop of a target: worker threads, and with `--children` cluster workers.

use std::collections::BTreeSet;

use loopscope_tests::*;

fn traced_threads(records: &Records) -> BTreeSet<u32> {
    records.of_type("summary").map(|summary| summary.id("tid")).collect()
}

#[test]
fn workers_have_loops_of_their_own_whenever_they_start() {
    for_each_node(|node| {
        again_if_paused(|| {
            let mut service = node.start("service.js");
            let early = service.ask("worker").id("tid");
            let mut trace = Trace::attach(&service);
            let late = service.ask("worker").id("tid");
            let blocks = [early, late].map(|tid| {
                let found = trace.wait_for_loop(tid);
                assert_eq!(found["name"], "worker");
                assert_eq!(found["pid"], service.pid);
                (tid, service.ask(&format!("tell {tid} block immediate 100")))
            });
            service.ask(&format!("terminate {late}"));
            trace.wait_for("the end of the worker's loop", |record| {
                record.is("loop") && record["tid"] == late && record["state"] == "ended"
            });
            let records = trace.finish();

            for (tid, block) in &blocks {
                assert_eq!(records.stall_matching(*tid, block)["phase"], "check");
            }
            let main_stalls = records.stalls(service.pid);
            assert!(main_stalls.iter().all(|stall| stall.end() < blocks[0].1.start()));
            assert_eq!(traced_threads(&records), [service.pid, early, late].into());
        });
    });
}

#[test]
fn children_follows_cluster_workers_whenever_they_start() {
    for_each_node(|node| {
        again_if_paused(|| {
            let mut primary = node.start("service.js");
            let early = primary.ask("fork").id("tid");
            let mut trace = Trace::attach_with(&primary, &["--children"]);
            let late = primary.ask("fork").id("tid");
            let blocks = [early, late].map(|pid| {
                assert_eq!(trace.wait_for_loop(pid)["pid"], pid);
                (pid, primary.ask(&format!("tell {pid} block timer 100")))
            });
            let records = trace.finish();

            for (pid, block) in &blocks {
                assert_eq!(records.stall_matching(*pid, block)["phase"], "timers");
                assert_eq!(records.last("process", *pid)["runtime"], "node");
            }
            assert_eq!(traced_threads(&records), [primary.pid, early, late].into());
        });
    });
}

#[test]
fn other_processes_of_the_same_binary_are_left_alone() {
    let node = default_node();
    let (mut service, mut bystander) = (node.start("service.js"), node.start("service.js"));
    let trace = Trace::attach(&service);
    let child = service.ask("fork").id("tid");
    service.ask(&format!("tell {child} block timer 60"));
    bystander.ask("block timer 60");
    let records = trace.finish();

    let pids: BTreeSet<_> =
        records.all.iter().filter_map(|record| record["pid"].as_u64()).collect();
    assert_eq!(pids, [service.pid.into()].into());
}

#[test]
fn several_pids_are_traced_at_once() {
    again_if_paused(|| {
        let node = default_node();
        let (mut first, mut second) = (node.start("service.js"), node.start("service.js"));
        let mut trace = Trace::attach_with(&first, &[&second.pid.to_string()]);
        trace.wait_for_loop(second.pid);
        let in_first = first.ask("block timer 100");
        first.send("exit 0");
        trace.wait_for("the first exit", |record| record.is("exit"));
        let in_second = second.ask("block io 100");
        let records = trace.finish();

        assert_eq!(records.stall_matching(first.pid, &in_first)["phase"], "timers");
        assert_eq!(records.stall_matching(second.pid, &in_second)["phase"], "poll");
        assert_ne!(records.summary(first.pid)["loop"], records.summary(second.pid)["loop"]);
    });
}
