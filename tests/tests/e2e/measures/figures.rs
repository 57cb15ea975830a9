//! A loop's figures against those that the program keeps itself.

use loopscope_tests::*;

/// Node's running total of `idle` or `active` time at an instant, from the marks on either side.
fn total_at(marks: &[Value], total: &str, at: i64) -> f64 {
    let pair = marks.windows(2).find(|pair| at <= pair[1].int("at_ns")).unwrap();
    let [from, to] = [0, 1].map(|i| pair[i].int("at_ns"));
    let [before, after] = [0, 1].map(|i| pair[i][total].as_f64().unwrap());
    before + (after - before) * (at - from) as f64 / (to - from) as f64
}

#[test]
fn utilization_is_within_a_hundredth_of_nodes_own() {
    let loads =
        [("idle", 0.0..0.05), ("half", 0.3..0.7), ("saturated", 0.95..1.01), ("empty", 0.95..1.01)];
    for_each_node(|node| {
        let mut service = node.start("service.js");
        let mut trace = Trace::attach(&service);
        for (load, plausible) in &loads {
            again_if_paused(|| {
                let answer = service.ask(&format!("load {load} 650"));
                trace.next_boundary(service.pid);
                let marks = answer["marks"].as_array().unwrap();
                let [first, last] = [0, marks.len() - 1].map(|i| marks[i].int("at_ns"));
                let intervals = trace.records.intervals(service.pid, first, last);
                assert!(intervals.len() >= 4, "{load}: only {} intervals", intervals.len());

                let (from, to) = (intervals[0].start(), intervals[intervals.len() - 1].end());
                let [idle, active] = ["idle", "active"]
                    .map(|total| total_at(marks, total, to) - total_at(marks, total, from));
                let own = active / (idle + active);
                assert!(plausible.contains(&own), "{load}: the workload itself read {own:.4}");

                let weighted = |interval: &&Value| {
                    interval["utilization"].as_f64().unwrap() * interval.int("duration_ns") as f64
                };
                let reported = intervals.iter().map(weighted).sum::<f64>() / (to - from) as f64;
                assert!((reported - own).abs() <= 0.01, "{load}: {reported:.4}, Node {own:.4}");
            });
        }
    });
}

#[test]
fn the_iteration_count_equals_libuvs_own() {
    for_each_node(|node| {
        let mut service = node.start("service.js");
        let mut trace = Trace::attach(&service);
        let major: u32 = service.greeting.text("node").split('.').next().unwrap().parse().unwrap();
        // Both readings leave the loop at the same point of an iteration, asleep in its wait.
        let mut reading = |service: &mut Workload| {
            let count = service.ask("loopCount")["count"].as_i64();
            service.wait_until_asleep();
            let boundary = trace.next_boundary(service.pid);
            (count, trace.records.sum(service.pid, 0, boundary, "iterations"))
        };
        again_if_paused(|| {
            let (own_before, before) = reading(&mut service);
            service.ask("churn 1000");
            let (own_after, after) = reading(&mut service);
            let reported = after - before;
            if let (Some(own_before), Some(own_after)) = (own_before, own_after) {
                assert_eq!(reported, own_after - own_before, "iterations, against libuv's count");
            } else {
                assert!(major <= 20, "Node {major} should expose libuv's count");
            }
            assert!((1000..1050).contains(&reported), "{reported} iterations for 1000 immediates");
        });
    });
}

#[test]
fn poll_wait_and_phases_add_up_to_wall_time() {
    const PHASES: [&str; 7] = ["timers", "pending", "idle", "prepare", "poll", "check", "closing"];
    for_each_node(|node| {
        let mut service = node.start("service.js");
        let spawned = now();
        let mut trace = Trace::attach(&service);
        let attached = now();
        service.ask("churn 1");
        let from = trace.next_boundary(service.pid);
        for command in ["churn 500", "load half 100", "load empty 100", "block close 60"] {
            service.ask(command);
        }
        let to = trace.next_boundary(service.pid);
        let interrupted = now();
        let records = trace.finish();

        let accounted = |interval: &Value| {
            let phases = PHASES.iter().filter_map(|phase| interval["phases_ns"][phase].as_i64());
            interval.int("poll_wait_ns") + phases.sum::<i64>()
        };
        let sum = records.intervals(service.pid, from, to).into_iter().map(accounted).sum();
        assert_near("the intervals' poll wait and phases", sum, to - from, (to - from) / 1000);

        let summary = records.summary(service.pid);
        let wall = summary.int("duration_ns");
        assert!((interrupted - attached..now() - spawned).contains(&wall), "{wall} ns in all");
        let phases = summary["phases_ns"].as_object().unwrap().values().filter_map(Value::as_i64);
        let sum = summary.int("poll_wait_ns") + phases.sum::<i64>();
        assert_near("the summary's poll wait and phases", sum, wall, wall / 1000);
        assert_eq!(summary["lost"], 0);
    });
}

#[test]
fn a_static_musl_program_gets_its_poll_wait_and_stalls() {
    again_if_paused(|| {
        let mut program = Workload::start(compile("plain_epoll.c", "musl-gcc", &["-static"]));
        let pid = program.pid;
        let mut trace = Trace::attach(&program);
        program.ask("2 1");
        let from = trace.next_boundary(pid);
        let work = program.ask("30 5");
        let to = trace.next_boundary(pid);
        let block = program.ask("1 200");
        let records = trace.finish();

        let waited = to - from - work.int("busy_ns");
        let reported = records.sum(pid, from, to, "poll_wait_ns");
        assert_near("poll wait", reported, waited, (to - from) / 100);
        assert!(records.stall_matching(pid, &block)["phase"].is_null(), "it has no phases");
        assert_eq!(records.stalls(pid).len(), 1);
        assert_eq!(records.summary(pid)["model"], "epoll");
        assert!(records.summary(pid)["phases_ns"].is_null(), "it has no phases");
        assert_eq!(records.last("process", pid)["runtime"], "native");
    });
}
