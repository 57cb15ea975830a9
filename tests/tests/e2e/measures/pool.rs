//! libuv's thread pool: its counts, its waits, and what fills it.

use std::fs::File;
use std::process::Command;

use loopscope_tests::*;

fn start(node: &Node, threads: Option<i64>) -> Workload {
    let mut command = node.command("pool.js");
    command.env("UV_USE_IO_URING", "0").env_remove("UV_THREADPOOL_SIZE");
    command.envs(threads.map(|threads| ("UV_THREADPOOL_SIZE", threads.to_string())));
    Workload::start(command)
}

fn largest(records: &Records, pointer: &str) -> i64 {
    let values = records.of_type("threadpool").filter_map(|it| it.pointer(pointer)?.as_i64());
    values.max().unwrap_or_else(|| panic!("no `threadpool` has {pointer}"))
}

fn sum(records: &Records, pointer: &str) -> i64 {
    records.of_type("threadpool").filter_map(|it| it.pointer(pointer)?.as_i64()).sum()
}

/// The pool did this work and no other, and all of it was timed.
fn assert_completed(records: &Records, pid: u32, counts: &Value) {
    let (last, counts) = (records.last("threadpool", pid), counts.as_object().unwrap());
    for (kind, count) in counts {
        assert_eq!(sum(records, &format!("/by_kind/{kind}/completed")), *count, "{kind}");
        assert_eq!(last["by_kind"][kind]["totals"]["completed"], *count, "{kind}");
    }
    let all: i64 = counts.values().filter_map(Value::as_i64).sum();
    assert_eq!([last.int("totals.completed"), last.int("totals.timed_waits")], [all; 2]);
    assert_eq!(sum(records, "/untimed_waits") + sum(records, "/untimed_runs"), 0);
}

#[test]
fn slow_hashes_fill_the_pool_and_a_stat_waits_with_no_stall() {
    for_each_node(|node| {
        again_if_paused(|| {
            let mut service = start(node, None);
            let trace = Trace::attach(&service);
            let own = service.ask("fill 4");
            let records = trace.finish();
            assert_eq!(records.stalls(service.pid).len(), 0);
            let wait = largest(&records, "/by_kind/fs/queue_wait_ns/max");
            assert!(wait > 50 * MS, "the stat waited only {wait} ns");
            assert_near("the stat's wait", wait, own.int("stat_ns"), 15 * MS);
            let run = largest(&records, "/by_kind/crypto/run_ns/max");
            assert_near("the longest hash", run, own.int("hash_ns"), 25 * MS);
            let full: Vec<_> =
                records.of_type("threadpool").filter(|it| it["full"] == true).collect();
            assert!(!full.is_empty(), "the pool was never full");
            assert!(full.iter().all(|it| it["filled_by"] == "crypto" && it["size"] == 4));
        });
    });
}

#[test]
fn completed_work_is_counted_exactly_and_by_kind() {
    let addon = compile("pool_addon.c", "gcc", &["-shared", "-fPIC"]);
    for_each_node(|node| {
        let mut service = start(node, Some(7));
        let mut trace = Trace::attach(&service);
        let mut counts = service.ask("mix");
        service.ask(&format!("addon {}", addon.get_program().display()));
        counts["other"] = 1.into();
        trace.next_boundary(service.pid);
        let records = trace.finish();
        assert_completed(&records, service.pid, &counts);
        let last = records.last("threadpool", service.pid);
        assert_eq!([last.int("size"), last.int("busy_now"), last.int("queued")], [7, 0, 0]);
    });
}

#[test]
fn a_pool_that_never_started_has_no_record() {
    let service = start(&default_node(), None);
    let mut trace = Trace::attach(&service);
    trace.next_boundary(service.pid);
    assert_eq!(trace.finish().of_type("threadpool").count(), 0);
}

#[test]
fn a_short_command_has_all_of_its_work_counted_and_summed_up() {
    for_each_node(|node| {
        let mut command = node.command("pool.js");
        command.arg("once").envs([("UV_THREADPOOL_SIZE", "3"), ("UV_USE_IO_URING", "0")]);
        let (records, lines) = Trace::run(&["--interval", "60s"], &command);
        assert_completed(&records, lines[0].id("pid"), &lines[0]["counts"]);
        assert!(records.stderr.contains("3 threads, 352 done"), "no summary of the pool");
    });
}

/// A pool of two threads, one hashing and one opening a FIFO, with `stats` queued behind them.
fn jammed(node: &Node, stats: u32) -> (Workload, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut mkfifo = Command::new("mkfifo");
    mkfifo.arg(folder.path().join("fifo"));
    run(mkfifo).assert_status(0);
    let mut service = start(node, Some(2));
    service.ask(&format!("jam {} {stats}", folder.path().join("fifo").display()));
    (service, folder)
}

#[test]
fn work_from_before_the_trace_is_seen_but_never_timed() {
    for_each_node(|node| {
        let (service, folder) = jammed(node, 3);
        let mut trace = Trace::attach(&service);
        let first = trace.wait_for("the pool", |it| it.is("threadpool"));
        assert_eq!(first["full"], true);
        assert_eq!([first.int("size"), first.int("busy_now"), first.int("queued")], [2, 2, 3]);
        assert_eq!(
            [first.int("by_kind.crypto.busy_now"), first.int("by_kind.fs.busy_now")],
            [1; 2]
        );
        assert_eq!(first.int("by_kind.fs.queued"), 3);

        let _writer = File::create(folder.path().join("fifo")).unwrap();
        trace.wait_for("the stats", |it| it.is("threadpool") && it["totals"]["completed"] == 4);
        let records = trace.finish();
        assert_eq!(sum(&records, "/by_kind/fs/untimed_waits"), 3);
        assert_eq!(sum(&records, "/by_kind/fs/untimed_runs"), 1);
        assert!(records.of_type("threadpool").all(|it| it.get("queue_wait_ns").is_none()));
        let last = records.last("threadpool", service.pid);
        assert_eq!([last.int("busy_now"), last.int("queued")], [1, 0]);
    });
}

#[test]
fn a_queue_too_long_to_read_still_makes_the_pool_full() {
    let (service, _folder) = jammed(&default_node(), 2000);
    let first = Trace::attach(&service).wait_for("the pool", |it| it.is("threadpool"));
    assert_eq!([&first["full"], &first["queued_estimated"]], [true; 2]);
    assert!((512..=2000).contains(&first.int("queued")), "{first}");
}

#[test]
fn the_text_and_the_tui_say_that_the_pool_is_full() {
    let (service, _folder) = jammed(&default_node(), 3);
    let pid = service.pid.to_string();
    let text = run(loopscope(&["attach", "--duration", "300ms", &pid])).stdout;
    assert!(text.contains("thread pool FULL of "), "{text}");
    assert!(text.contains("work at times: 2 threads"), "{text}");
    let terminal = Terminal::open(80, 24, &loopscope(&["attach", "--interval", "100ms", &pid]));
    terminal.wait_for("work: 2.0 of 2 busy, 3 queued");
    terminal.press("q");
    terminal.assert_clean_exit();
}

#[test]
fn file_work_that_bypasses_the_pool_is_a_limit() {
    for_each_node(|node| {
        let mut command = node.command("pool.js");
        command.env("UV_USE_IO_URING", "1");
        let mut service = Workload::start(command);
        let trace = Trace::attach(&service);
        service.ask("stat");
        let records = trace.finish();
        let limits = records.last("process", service.pid)["limits"].to_string();
        let bypassed = sum(&records, "/completed") == 0;
        eprintln!("the stat bypassed the pool: {bypassed}");
        assert_eq!(limits.contains("io_uring"), bypassed, "{limits}");
    });
}
