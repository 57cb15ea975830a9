//! The light level and the governor. The cases of the other modules run at these levels too.

use std::process::Stdio;

use loopscope_tests::*;

/// Whether the kernel lists a link of the tool's on a system call tracepoint.
fn probes_calls(trace: &Trace) -> bool {
    let infos = fd_infos(trace.process.pid());
    assert!(infos.contains("sched_switch"), "fdinfo names no tracepoints");
    infos.contains("sys_enter") || infos.contains("sys_exit")
}

/// Waits for an interval of a level that begins from now on.
fn wait_for_level(trace: &mut Trace, level: &str) -> Value {
    let from = now();
    trace.wait_for(level, |it| it.is("interval") && it["level"] == level && it.start() > from)
}

fn utilization(records: &Records, tid: u32, from: i64, to: i64) -> f64 {
    records.sum(tid, from, to, "busy_ns") as f64 / records.sum(tid, from, to, "duration_ns") as f64
}

#[test]
fn light_probes_no_system_call_of_a_server_under_load() {
    let mut server = default_node().start("service.js");
    let url = format!("http://127.0.0.1:{}/", server.ask("listen").id("port"));
    let mut trace = Trace::attach_with(&server, &["--level", "light"]);
    let mut wrk =
        program("wrk").args(["-t1", "-c50", "-d2s", &url]).stdout(Stdio::null()).spawn().unwrap();
    while wrk.try_wait().unwrap().is_none() {
        trace.next_boundary(server.pid);
        assert!(!probes_calls(&trace));
    }
    let records = trace.finish();
    let summary = records.summary(server.pid);
    assert_eq!(summary["level"], "light");
    assert!(summary["calls"].is_null() && summary["waste_ns"].is_null(), "neither was measured");
    assert!(summary.int("iterations") > 100 && summary["utilization"].as_f64().unwrap() > 0.3);
    // The estimate grows with the rate of requests, and so with the machine's speed.
    assert!(summary["overhead"].as_f64().unwrap() > 0.0);
}

#[test]
fn auto_gives_up_what_a_bystander_would_pay_for_and_takes_it_back() {
    again_if_paused(|| {
        let mut service = default_node().start("service.js");
        let mut trace = Trace::attach_with(&service, &["--level", "auto"]);
        let from = wait_for_level(&mut trace, "full").end();
        assert!(probes_calls(&trace));

        // The level changes in the middle of this stall.
        service.send("block timer 900");
        trace.wait_for("the stall", |record| record.is("stall"));
        let chatter = Chatter::start();
        let changed = wait_for_level(&mut trace, "light").end();
        let block = service.answer();
        assert!(changed < block.end());
        wait_until("the system call probes are detached", || !probes_calls(&trace));
        drop(chatter);
        let to = wait_for_level(&mut trace, "full").end();
        let records = trace.finish();

        assert_eq!(records.stall_matching(service.pid, &block)["phase"], "timers");
        assert_eq!(records.stalls(service.pid).len(), 1);
        let accounted =
            ["poll_wait_ns", "busy_ns"].map(|it| records.sum(service.pid, from, to, it));
        assert_near(
            "the accounted time",
            accounted[0] + accounted[1],
            to - from,
            (to - from) / 1000,
        );
        assert_near("the busy time", accounted[1], block.int("duration_ns"), 50 * MS);
        let coverage = records.summary(service.pid)["sampled"]["calls"].as_f64().unwrap();
        assert!(0.0 < coverage && coverage < 1.0);
    });
}

#[test]
fn a_stall_in_a_loop_too_fast_for_a_uprobe_is_within_its_stated_bound() {
    for_each_node(|node| {
        let mut service = node.start("service.js");
        // Where the uprobe has to come back, the budget decides how soon it does.
        let budget = if node.name == "debian-18" { "50%" } else { "1%" };
        let mut trace = Trace::attach_with(&service, &["--level", "light", "--overhead", budget]);
        again_if_paused(|| {
            let block = service.ask("blockAmidSpin 600 200");
            let stall = trace.wait_for("the end of the stall", |it| {
                it.is("stall")
                    && it["ongoing"] == false
                    && it.start() < block.end()
                    && block.start() < it.end()
            });
            let bound = stall["uncertain_ns"].as_i64().unwrap_or(0);
            // A libuv that does not count its passes gets its uprobe back instead.
            assert!(bound > 0 || node.name == "debian-18", "the uprobe should have been dropped");
            assert!(bound <= 30 * MS, "{stall}");
            assert_near(
                "the stall",
                stall.int("duration_ns"),
                block.int("duration_ns"),
                (bound + block.int("rest_ns")).max(2 * MS),
            );
            assert_eq!(stall["phase"], "check");
            assert!(stall["stack"].as_array().unwrap().iter().any(|it| it["function"] == "spin"));
        });
    });
}

#[test]
fn utilization_at_light_is_within_two_hundredths_of_full() {
    let mut service = default_node().start("service.js");
    let pid = service.pid;
    // One tool at each level, watching the same seconds.
    let mut traces =
        ["full", "light"].map(|level| Trace::attach_with(&service, &["--level", level]));
    for load in ["idle", "half", "saturated", "empty"] {
        again_if_paused(|| {
            let from = now() + 100 * MS;
            service.ask(&format!("load {load} 1100"));
            let to = now() - 10 * MS;
            let [full, light] = traces.each_mut().map(|trace| {
                trace.next_boundary(pid);
                utilization(&trace.records, pid, from, to)
            });
            assert!((full - light).abs() <= 0.02, "{load}: {full:.4} at full, {light:.4} at light");
        });
    }
}

#[test]
fn a_program_with_nothing_to_put_a_uprobe_on_gets_its_stalls_at_light() {
    for shares_a_core in [false, true] {
        again_if_paused(|| {
            let command = compile("plain_epoll.c", "musl-gcc", &["-static", "-s"]);
            let mut program = Workload::start(command);
            let trace = Trace::attach_with(&program, &["--level", "light"]);
            let _core =
                shares_a_core.then(|| [program.pid, trace.process.pid()].map(SharedCore::with));
            program.ask("10 5");
            let block = program.ask("1 200");
            let records = trace.finish();
            assert!(records.stall_matching(program.pid, &block).int("uncertain_ns") <= 30 * MS);
            assert_eq!(records.stalls(program.pid).len(), 1);
        });
    }
}

#[test]
fn a_budget_without_a_percent_sign_is_refused() {
    for (flags, fix) in
        [(&["--overhead", "1"][..], "1%"), (&["--iterations", "--level", "light"], "--level full")]
    {
        let service = default_node().start("service.js");
        let ended = run(loopscope(&[&["attach", &service.pid.to_string()], flags].concat()));
        ended.assert_status(2);
        assert!(ended.stderr.contains(fix), "{ended:?}");
    }
}

#[test]
fn work_after_a_loops_fd_is_closed_is_no_stall() {
    for level in ["full", "light"] {
        again_if_paused(|| {
            let mut program = Workload::start(compile("leaver.c", "gcc", &["-pthread"]));
            let mut trace =
                Trace::spawn(Trace::command(&["--level", level, &program.pid.to_string()]));
            trace.wait_for("the process", |record| record.is("process"));
            program.ask("own");
            program.ask("other");
            let records = trace.finish();
            let loops: Vec<_> =
                records.of_type("summary").filter(|it| it["model"] == "epoll").collect();
            assert_eq!(loops.len(), 2, "at {level}");
            assert!(loops.iter().all(|it| it.int("busy_ns") < 50 * MS), "at {level}");
            assert_eq!(records.of_type("stall").next(), None, "at {level}");
        });
    }
}
