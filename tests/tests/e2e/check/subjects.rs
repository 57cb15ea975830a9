//! Checks of a server under a load, of a running process and of a recording.

use std::fs;
use std::path::Path;

use loopscope_tests::{Workload, default_node, loopscope, run, under};

use super::{assert_status, check, check_in, gated, told};

/// A client that blocks its own loop for 200 ms, and then asks for `path`.
fn client(path: &str) -> String {
    let command = gated(&["fetch", path]);
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| format!("'{}' ", word.display())).collect()
}

#[test]
fn only_the_server_is_judged_and_only_under_its_load() {
    for (load, status) in [(client("/"), 0), (client("/slow"), 1), ("exit 9".into(), 2)] {
        let found = check(&["--max-stall", "100ms", "--load", &load], &gated(&["serve"]));
        assert_status(&found, status);
        assert!(
            !Path::new(&format!("/proc/{}", told(&found.0)["pid"])).exists(),
            "it was left running"
        );
    }
    let early = check(&["--max-stall", "100ms", "--load", "true"], &gated(&["healthy"]));
    assert_status(&early, 2);
    assert!(early.0.stderr.contains("before it listened"), "{}", early.0.stderr);
}

#[test]
fn a_running_process_is_judged_for_a_time_and_left_running() {
    let mut workload = Workload::start(default_node().command("waste.js"));
    let pid = workload.pid.to_string();
    let flags = ["--max-stall", "100ms", "--pid", &pid, "--duration", "300ms"];
    let found = check_in(Path::new("/"), &flags, None);
    assert_status(&found, 0);
    assert_eq!(found.1["loops"], 1);
    workload.process.close_stdin();
    workload.process.wait().assert_status(0);
}

#[test]
fn a_recording_is_judged_unless_it_could_hide_a_breach() {
    let folder = tempfile::tempdir().unwrap();
    let mut tool = loopscope(&["run", "--record", "whole.jsonl", "--"]);
    tool.current_dir(folder.path());
    run(under(tool, &gated(&["block", "200"]))).assert_status(0);
    let whole = fs::read_to_string(folder.path().join("whole.jsonl")).unwrap();
    let judge = |text: &str, limit| {
        fs::write(folder.path().join("edited.jsonl"), text).unwrap();
        check_in(folder.path(), &["--max-stall", limit, "--recording", "edited.jsonl"], None)
    };
    assert_status(&judge(&whole, "100ms"), 1);
    assert_status(&judge(&whole, "1s"), 0);
    let without = |kind: &str| {
        whole.split_inclusive('\n').filter(|line| !line.contains(kind)).collect::<String>()
    };
    for damaged in [
        whole.replace("\"lost\":0", "\"lost\":3"),
        without("\"type\":\"stall\""),
        without("\"type\":\"summary\""),
    ] {
        let found = judge(&damaged, "1s");
        assert_status(&found, 3);
        assert_eq!(found.1["problems"][0]["kind"], "lost_data");
    }
}
