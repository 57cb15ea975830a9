//! `inspect` tells a frozen loop from a busy one, and names the code.

use std::thread::sleep;
use std::time::Duration;

use super::*;

#[test]
fn the_function_is_named_and_so_is_the_line_of_a_thread_that_sleeps() {
    let cases = [
        ("rankForever", "cpu"),
        ("weighForever", "cpu"),
        ("matchForever", "cpu"),
        ("waitForever", "lock"),
        ("spawnForever", "child_process"),
    ];
    for_each_node(|node| {
        for (function, cause) in cases {
            let mut holder = node.start(HOLDER);
            let began = now();
            holder.ask(&format!("freeze {function}"));
            let found = snapshot_when(holder.pid, "frozen");
            assert!(found.int("frozen_ns") <= now() - began, "{found}");
            let culprit = &found["culprit"];
            assert_eq!(found["cause"], cause, "{found}");
            // Until it is inlined, the function that it calls is as often innermost.
            let name = culprit.text("function");
            assert!(name == function || (function, name) == ("weighForever", "weigh"), "{found}");
            if cause == "cpu" {
                assert_eq!(found["limit_kinds"], json!(["inexact"]), "{found}");
            } else {
                assert_eq!(culprit["line"], line_of(HOLDER, function), "{found}");
            }
        }
    });
}

#[test]
fn a_loop_that_always_has_work_is_busy_and_has_no_culprit() {
    for_each_node(|node| {
        let mut holder = node.start(HOLDER);
        holder.ask("churn");
        let found = snapshot(holder.pid);
        assert_eq!((found.text("state"), &found["culprit"]), ("busy", &Value::Null), "{found}");
    });
}

#[test]
fn a_loop_that_has_slept_for_long_and_then_gets_no_cpu_has_not_been_frozen_for_that_long() {
    let mut holder = default_node().start(HOLDER);
    holder.ask("hog");
    let _quota = Quota::impose(holder.pid, Duration::from_millis(1));
    for _ in 0..3 {
        sleep(Duration::from_millis(700));
        let asked = now();
        holder.send("heap");
        let found = snapshot(holder.pid);
        assert!(found["frozen_ns"].as_i64() < Some(now() - asked), "{found}");
        holder.answer();
    }
}

#[test]
fn it_never_stops_the_process() {
    let holder = default_node().start(HOLDER);
    let switches = || {
        let status = fs::read_to_string(format!("/proc/{}/status", holder.pid)).unwrap();
        status.lines().filter(|it| it.contains("ctxt_switches")).collect::<String>()
    };
    // A signal or a stop would wake the thread, as its own timers do now and then.
    wait_until("a look leaves the thread asleep", || {
        let before = switches();
        snapshot(holder.pid)["state"] == "waiting" && switches() == before
    });
}
