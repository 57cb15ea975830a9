//! However a trace ends, the summary is written where it can be and the target is left as it was.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use loopscope_tests::*;

#[test]
fn the_target_exiting_ends_the_trace_with_its_status() {
    let mut service = default_node().start("service.js");
    let trace = Trace::attach(&service);
    service.send("exit 5");
    let records = trace.wait();
    assert_eq!(records.last("exit", service.pid)["status"], 5);
    records.summary(service.pid);
}

#[test]
fn a_target_killed_in_a_stall_leaves_the_stall_and_the_signal() {
    let mut service = default_node().start("service.js");
    let mut trace = Trace::attach(&service);
    service.send("block timer 10000");
    trace.wait_for("a stall", |record| record.is("stall"));
    service.process.signal(Signal::KILL);
    let records = trace.wait();

    let exit = records.last("exit", service.pid);
    assert_eq!(exit["signal"], libc::SIGKILL);
    assert!(exit["status"].is_null());
    assert!(records.summary(service.pid).int("stalls") >= 1);
}

#[test]
fn sigint_and_sigterm_end_the_trace_with_a_summary() {
    let mut service = default_node().start("service.js");
    for signal in [Signal::INT, Signal::TERM] {
        let trace = Trace::attach(&service);
        service.ask("churn 100");
        trace.process.signal(signal);
        let records = trace.wait();
        assert!(records.summary(service.pid).int("iterations") >= 100, "after {signal:?}");
        assert_eq!(records.of_type("exit").count(), 0);
    }
    service.ask("churn 100");
}

#[test]
fn the_trace_ends_after_its_duration() {
    despite_hiccups(|| {
        let service = default_node().start("service.js");
        let records = Trace::attach_with(&service, &["--duration", "1s"]).wait();
        let traced = records.summary(service.pid).int("duration_ns");
        assert_near("the trace", traced, 1000 * MS, 200 * MS);
    });
}

#[test]
fn a_closed_pipe_ends_the_trace_and_the_recording_gets_the_summary() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let service = default_node().start("service.js");
    let mut pipeline = Command::new("bash");
    pipeline.args(["-o", "pipefail", "-c", r#""$@" | grep -m 1 '"type":"interval"'"#, "bash"]);
    let tool = Trace::command(&[&service.pid.to_string(), "--record", path.to_str().unwrap()]);
    let ended = run(under(pipeline, &tool));

    ended.assert_status(0);
    assert!(!ended.stderr.contains("panicked"), "{ended:?}");
    Records::read(path).summary(service.pid);
}

/// The machine code that a process has mapped from files, in which a uprobe is a changed byte.
fn code_of(pid: u32) -> Vec<Vec<u8>> {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let read = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let mut code = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut code, start).unwrap();
        code
    };
    maps.lines().filter(|line| line.contains(" r-xp ") && line.contains(" /")).map(read).collect()
}

/// The ids of the BPF programs that a process holds, itself or through links.
fn programs_of(pid: u32) -> BTreeSet<u32> {
    let fds = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let infos: String = fds.filter_map(|fd| fs::read_to_string(fd.path()).ok()).collect();
    infos.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok()).collect()
}

fn is_loaded(program: u32) -> bool {
    const BPF_PROG_GET_NEXT_ID: libc::c_int = 11;
    let mut ids = [program - 1, 0];
    // SAFETY: the call reads the first id and writes the next, both within the size that it is given.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_PROG_GET_NEXT_ID, ids.as_mut_ptr(), size_of_val(&ids))
    };
    result == 0 && ids[1] == program
}

#[test]
fn after_sigkill_nothing_stays_attached() {
    let node = default_node();
    let (mut service, bystander) = (node.start("service.js"), node.start("service.js"));
    let (code, bystanders_code) = (code_of(service.pid), code_of(bystander.pid));
    let mut trace = Trace::attach(&service);
    service.ask("churn 100");
    let programs = programs_of(trace.process.pid());
    assert!(!programs.is_empty() && programs.iter().all(|id| is_loaded(*id)), "{programs:?}");
    assert!(code_of(service.pid) != code, "the uprobes should show in the target's code");
    assert!(code_of(bystander.pid) == bystanders_code, "a bystander has uprobes");

    trace.process.signal(Signal::KILL);
    trace.process.wait();
    wait_until("the programs are unloaded", || !programs.iter().any(|id| is_loaded(*id)));
    wait_until("the target's code is as it was", || code_of(service.pid) == code);
    service.ask("churn 100");
}
