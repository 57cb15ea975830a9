//! V8's heap against its limit, and deaths for lack of memory.

use super::*;

const MB: i64 = 1 << 20;

/// By `v8.getHeapSpaceStatistics()`.
fn old_generation(holder: &mut Workload) -> i64 {
    let is_old = |it: &&Value| {
        !["new_", "read_only"].iter().any(|young| it.text("space_name").starts_with(young))
    };
    list(&holder.ask("heap")["spaces"])
        .iter()
        .filter(is_old)
        .map(|it| it.int("space_used_size"))
        .sum()
}

fn exit_after(mut holder: Workload, order: &str) -> Records {
    let mut trace = Trace::attach(&holder);
    trace.wait_for("the heap", |it| it["heap"].is_object());
    trace.next_boundary(holder.pid);
    holder.ask(order);
    trace.wait()
}

#[test]
fn the_heap_is_within_2_in_100_of_what_v8_says() {
    for_each_node(|node| {
        let flags = ["--expose-gc", "--max-old-space-size=300"];
        let mut holder = Workload::start(node_with(node, &flags, HOLDER));
        holder.ask("fill 500000");
        let mut trace = Trace::attach(&holder);
        let interval = trace.wait_for("the heap", |it| it["heap"].is_object());
        let (seen, truth) = (snapshot(holder.pid), old_generation(&mut holder));
        assert!(truth > 40 * MB, "{truth}");
        for record in [&seen, &interval] {
            assert_eq!(record.int("heap.limit_bytes"), 300 * MB);
            for figure in ["heap.used_bytes", "heap.live_bytes"] {
                assert!(
                    (record.int(figure) - truth).abs() * 50 <= truth,
                    "{figure} is not {truth}: {record}"
                );
            }
        }
        let top = top_line(&trace.finish());
        assert!(!top.contains("Heap"), "{top}");
    });
}

#[test]
fn a_leak_is_warned_of_and_then_is_what_the_process_died_of() {
    for_each_node(|node| {
        let mut site = Site::express(node, &["--max-old-space-size=256"]);
        let trace = Trace::attach(&site.server);
        let began = now();
        site.clients("repeat 1 /leak 2");
        let mut records = trace.wait();
        let exit = records.last("exit", site.pid()).clone();
        assert_eq!(exit["reason"], "heap_limit");
        let top = top_line(&records);
        assert!(top.starts_with("Out of memory") && top.contains("heap limit of 256 MB"), "{top}");

        let is_near = |it: &Value| it["heap"]["live_bytes"].as_i64() >= Some(192 * MB);
        let warned = records.all.iter().position(is_near).expect("a warning");
        assert!(records.all[warned].is("interval"));
        // The requests come at a steady rate, but for the collector's pauses.
        let rate = records.all[warned].int("heap.growth_bytes_per_second");
        let mean = 256 * MB * SECOND / (exit.start() - began);
        assert!((mean / 2..mean * 3).contains(&rate), "{rate} bytes a second, against {mean}");
        let share = records.summary(site.pid())["heap"]["gc_share"].as_f64();
        assert!(share > Some(0.05) && share < Some(1.0), "{share:?}");
        records.all.truncate(warned + 1);
        let top = top_line(&records);
        assert!(top.starts_with("Heap near its limit") && top.contains("growing ~"), "{top}");
    });
}

#[test]
fn a_death_by_the_oom_killer_is_the_headline() {
    let holder = default_node().start(HOLDER);
    let (pid, _limit) = (holder.pid, Quota::of_memory(holder.pid, 100 << 20));
    let records = exit_after(holder, "swell 400");
    assert_eq!(records.last("exit", pid)["reason"], "oom_killed");
    let top = top_line(&records);
    assert!(top.starts_with("Out of memory: the kernel's OOM killer"), "{top}");
}

#[test]
fn the_same_signals_from_elsewhere_are_no_lack_of_memory() {
    for signal in [libc::SIGABRT, libc::SIGKILL] {
        let holder = default_node().start(HOLDER);
        let pid = holder.pid;
        let records = exit_after(holder, &format!("raise {signal}"));
        let exit = records.last("exit", pid);
        assert_eq!((exit.int("signal"), &exit["reason"]), (signal.into(), &Value::Null));
    }
}

#[test]
fn a_limit_that_does_not_check_out_gives_no_figure_and_says_so() {
    let flags = ["--max-old-space-size=20000000"];
    let holder = Workload::start(node_with(&default_node(), &flags, HOLDER));
    let found = snapshot(holder.pid);
    assert_eq!((&found["heap"], &found["limit_kinds"]), (&Value::Null, &json!(["no_heap"])));
    let mut trace = Trace::attach(&holder);
    trace.wait_for("the limit", |it| it["limit_kinds"].to_string().contains("no_heap"));
    assert_eq!(trace.finish().all.iter().find(|it| it["heap"].is_object()), None);
}

#[test]
fn the_daemon_exports_the_heap_and_counts_a_death() {
    let (cgroup, mut site) =
        (Cgroup::new("heap"), Site::express(&default_node(), &["--max-old-space-size=64"]));
    cgroup.add(site.pid());
    let daemon = Daemon::start(&cgroup, &[]);
    let value = |name, label| daemon.value(name, &[label]);
    wait_until("the heap is exported", || {
        value("v8js_memory_heap_limit_bytes", "") == Some((64 * MB) as f64)
    });
    assert!(value("v8js_memory_heap_used_bytes", "old_generation") > Some(MB as f64));
    site.clients("repeat 1 /leak 20");
    wait_until("the heap fills", || value("loopscope_heap_live_max_ratio", "") > Some(0.3));
    wait_until("the death is counted", || {
        value("loopscope_out_of_memory_exits_total", "heap_limit") == Some(1.0)
    });
    assert!(value("loopscope_gc_seconds_total", "") > Some(0.0));
    assert_eq!(value("v8js_memory_heap_used_bytes", ""), None);
}
