//! What a stalled thread was doing, what led to it, and what it cost.

use loopscope_tests::*;

use super::expect::{Planted, list};
use super::session::{Case, Session, on_each_build};

pub const BLOCKING_CALLS: [Case; 3] =
    [("fifo", reads_the_fifo), ("execSync", waits_for_the_child), ("atomics", waits_for_the_lock)];

fn reads_the_fifo(planted: &Planted) {
    planted.has_cause("io").blames_the_site().shows_the_callers();
    assert_eq!(planted.stall["detail"]["syscall"], "read");
    assert_eq!(planted.stall["detail"]["path"], planted.truth["path"]);
}

fn waits_for_the_child(planted: &Planted) {
    planted.has_cause("child_process").blames_the_site().shows_the_callers();
    assert_eq!(planted.stall["detail"]["child"], "sleep");
}

fn waits_for_the_lock(planted: &Planted) {
    planted.has_cause("lock").blames_the_site().shows_the_callers();
    assert_eq!(planted.stall["detail"]["syscall"], "futex");
    assert_near("the wait", planted.share("lock"), planted.truth.int("duration_ns"), 10 * MS);
}

fn waits_for_the_full_pipe(planted: &Planted) {
    planted.has_cause("io").blames_the_site();
    assert_eq!(planted.stall["detail"]["fd"], planted.truth["fd"]);
    assert_eq!(planted.stall["detail"]["fd_type"], "pipe");
}

fn makes_the_timer_late(planted: &Planted) {
    planted.has_cause("cpu").blames_the_site();
    assert_eq!(planted.stall["phase"], "poll");
    let delay = planted.stall.int("timer_delay_ns");
    assert_near("the timer's delay", delay, planted.truth.int("late_ns"), 10 * MS);
}

fn follows_from_the_request(planted: &Planted) {
    planted.has_cause("cpu").blames_the_site();
    // It takes the system call probes to see a read.
    if level() == "full" || !planted.stall["trigger"].is_null() {
        assert_eq!(planted.stall["trigger"]["local"], planted.truth["local"]);
        assert_eq!(planted.stall["trigger"]["peer"], planted.truth["peer"]);
    }
    assert!(planted.stall["timer_delay_ns"].is_null(), "no timer was due");
}

fn is_saturated(planted: &Planted) {
    assert_eq!(planted.stall["saturated"], true);
    if level() == "full" || !planted.stall["events"].is_null() {
        assert_eq!(planted.stall["events"], planted.truth["events"]);
        assert!(planted.stall.int("events") >= 60);
    }
    planted.blames_nothing();
}

#[test]
fn a_blocking_call_or_a_request_is_named_with_what_it_was_about() {
    on_each_build(|node| {
        let others: [Case; _] = [
            ("pino", waits_for_the_full_pipe),
            ("lateTimer", makes_the_timer_late),
            ("request", follows_from_the_request),
            ("burst 60", is_saturated),
        ];
        Session::start(node, &[], "causes.js").run(&[&BLOCKING_CALLS[..], &others].concat());
    });
}

/// The share is sampled, so it is held to a quarter of the stall. V8's figure is wall time, which
/// includes the time that its helper threads keep the main one from a CPU.
fn has_v8s_collector_time(planted: &Planted) {
    let tolerance = planted.stall.int("duration_ns") / 4;
    let (least, truth) = (planted.share("gc"), planted.truth.int("gc_ns"));
    let nearest = truth.clamp(least, least + planted.share("preempted"));
    assert_near("the collector", nearest, truth, tolerance);
}

fn parses_and_collects(planted: &Planted) {
    planted.blames_the_site();
    assert!(planted.share("cpu") > 0 && planted.share("gc") > 0, "it has both shares");
    has_v8s_collector_time(planted);
}

fn forks(planted: &Planted) {
    planted.has_cause("cpu").blames_the_site();
    let mut names = list(&planted.stall["stack"]).iter().filter_map(|f| f["function"].as_str());
    assert!(names.any(|name| name.contains("fork") || name == "uv_spawn"), "it is in the fork");
}

#[test]
fn a_large_heap_shows_as_parsing_collecting_and_forking() {
    on_each_build(|node| {
        Session::start(node, &["--expose-gc"], "causes.js").run(&[
            ("parse", parses_and_collects),
            ("collect", |planted| has_v8s_collector_time(planted.has_cause("gc"))),
            ("fork", forks),
        ]);
    });
}

#[test]
fn waiting_for_mapped_pages_is_a_page_fault() {
    again_if_paused(|| {
        // The usual temporary folder may be in memory.
        let file = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
        let mut command = compile("faults.c", "gcc", &[]);
        command.arg(file.path());
        let mut workload = Workload::start(command);
        let mut trace = Trace::attach(&workload);
        trace.next_boundary(workload.pid);
        let stolen_before = stolen_ns();
        let truth = workload.ask("go");
        let stolen = stolen_ns() - stolen_before;
        trace.next_boundary(workload.pid);
        let records = trace.finish();

        assert!(truth.int("faults") > 20, "/var/tmp has to be on a disk: {truth}");
        let planted = Planted::find(&records, &workload, &truth);
        // Its CPU clock also stands still for what a hypervisor takes.
        let off_cpu = truth.int("duration_ns") - truth.int("cpu_ns");
        let least = off_cpu - stolen;
        assert!(least > off_cpu / 2, "the hypervisor took {stolen} ns, too much to judge the rest");
        // Once its page has come, the thread may still have to wait for a CPU.
        let waited = planted.share("page_fault") + planted.share("preempted");
        assert!(planted.share("page_fault") > least / 4, "it was off the CPU for {least} ns");
        assert!(waited > least * 3 / 4, "it was off the CPU for {least} ns");
        assert!(planted.share("io") < off_cpu / 10, "only evicting the pages is a system call");
    });
}
