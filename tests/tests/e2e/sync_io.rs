//! What a gate judges by: synchronous I/O on the loop, and lag without the time kept waiting.

use std::time::Duration;

use loopscope_tests::*;

#[test]
fn each_synchronous_call_is_counted_at_its_line_and_no_other_io_is() {
    const TIMES: i64 = 300;
    for_each_node(|node| {
        let mut workload = node.start("sync_io.js");
        let mut trace = Trace::attach_with(&workload, &["--level", "full", "--sync-io"]);
        workload.ask("flow");
        workload.answer();
        let quiet_until = trace.next_boundary(workload.pid);
        let lines = workload.ask(&format!("block {TIMES}"));
        let records = trace.finish();

        let all: Vec<_> = records.of_thread("sync_io", workload.pid).collect();
        assert_eq!(all.iter().find(|io| io.start() < quiet_until - MS), None);
        let from = |name: &str, calls: &[&str]| -> Vec<_> {
            let is_there = |io: &&Value| {
                io["culprit"]["line"] == lines[name]
                    && io.text("culprit.file").ends_with("sync_io.js")
                    && calls.contains(&io.text("detail.syscall"))
            };
            all.iter().copied().filter(is_there).collect()
        };
        let count = |name, calls| from(name, calls).iter().map(|io| io.int("calls")).sum::<i64>();
        assert_eq!(count("read", &["open", "openat"]), TIMES);
        assert!(count("read", &["read"]) >= TIMES);
        assert!(count("list", &["getdents64"]) >= TIMES);
        assert!(count("child", &["epoll_wait", "epoll_pwait"]) >= 1);
        for name in ["first", "second"] {
            assert_eq!(count(name, &["access", "faccessat"]), TIMES, "{name}");
            let io = from(name, &["access", "faccessat"])[0];
            assert_eq!(io.text("detail.path"), format!("/nowhere/{name}"));
            assert_eq!(io["startup"], false);
            assert!(io["source"]["lines"][3].as_str().unwrap().contains(name), "{io}");
        }
        assert_eq!(records.summary(workload.pid)["lost"], 0);
    });
}

#[test]
fn sync_io_is_refused_at_a_level_that_would_miss_calls() {
    let ended = run(loopscope(&["run", "--sync-io", "--level", "light", "--", "true"]));
    ended.assert_status(2);
    assert!(ended.stderr.contains("--sync-io needs every probe"), "{ended:?}");
}

#[test]
fn own_stretches_on_a_shared_core_add_up_to_the_cpu_time() {
    again_if_paused(|| {
        let mut workload = default_node().start("sync_io.js");
        let trace = Trace::attach_with(&workload, &["--level", "full"]);
        let core = SharedCore::with(workload.pid);
        workload.send("crunch 400");
        core.compete(Duration::from_millis(400));
        let span = workload.answer();
        let records = trace.finish();

        let summary = records.summary(workload.pid);
        let sum = |field: &str| -> i64 {
            summary[field].as_array().unwrap().iter().map(|it| it[2].as_i64().unwrap()).sum()
        };
        let cpu_ns = span.int("cpu_ns");
        assert!(cpu_ns < 320 * MS, "the core was not shared: {span}");
        assert!(sum("stretches") >= 400 * MS && summary.int("lag_ns.max") >= 400 * MS);
        assert_near("the own stretches", sum("own_stretches"), cpu_ns, 20 * MS);
        assert_near("the longest own lag", summary.int("own_lag_ns.max"), cpu_ns, 20 * MS);
    });
}
