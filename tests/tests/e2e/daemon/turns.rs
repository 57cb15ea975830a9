//! The phase uprobes go to one busy process at a time.

use std::fs;
use std::process::Command;

use loopscope_tests::*;

fn has_own_phases(record: &Value, pid: u32) -> bool {
    let share = record["sampled"]["phases_ns"].as_f64();
    record.is("interval") && record["pid"] == pid && share.is_some_and(|share| share > 0.0)
}

#[test]
fn busy_processes_get_their_phases_in_turn_even_from_a_copy_of_node() {
    let (cgroup, folder) = (Cgroup::new("turns"), tempfile::tempdir().unwrap());
    let node = default_node().command("service.js");
    let [idle, original] = [(); 2].map(|()| Workload::start(cgroup.around(&node)));
    let program = fs::read_link(format!("/proc/{}/exe", idle.pid)).unwrap();
    fs::copy(&program, folder.path().join("node")).unwrap();
    let mut copy = Command::new("env");
    copy.arg(format!("LD_LIBRARY_PATH={}", program.with_file_name("../lib").display()));
    copy.arg(folder.path().join("node")).args(node.get_args());
    let mut busy = [original, Workload::start(cgroup.around(&copy))];
    busy.iter_mut().for_each(|workload| workload.send("blockAmidSpin 20000 1"));

    // A large budget brings the bursts close together, and would keep `attach` at `full`.
    let mut command = Daemon::command(&["--json", "--overhead", "90%", "--cgroup"]);
    command.arg(&cgroup.path);
    let mut trace = Trace::spawn(command);
    let turns = busy.each_ref().map(|workload| {
        trace.wait_for("a turn of a busy process", |it| has_own_phases(it, workload.pid))
    });
    let records = trace.finish();
    assert!(turns[0].end() < turns[1].start() || turns[1].end() < turns[0].start(), "{turns:?}");
    for workload in &busy {
        let summary = records.summary(workload.pid);
        assert_eq!(summary["level"], "light");
        assert!(summary["phases_ns"].int("check") > 0, "{summary}");
        assert!(summary["sampled"]["phases_ns"].as_f64().unwrap() < 0.2, "{summary}");
    }
    assert!(records.summary(idle.pid)["sampled"]["calls"].as_f64().unwrap() > 0.0);
    assert!(!records.of_type("interval").any(|it| has_own_phases(it, idle.pid)));
}
