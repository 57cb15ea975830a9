//! Where the tool cannot see, it gives the true cause, and never says that all is well.

use std::process::Command;

use loopscope_tests::*;

use crate::threads::threaded;

/// The top line of the summary, and how `check` ends.
fn judge(pid: u32, launcher: impl Fn(Command) -> Command) -> (String, Ended) {
    let pid = pid.to_string();
    let attach = run(launcher(loopscope(&["attach", &pid, "--duration", "500ms"])));
    let output = attach.stdout + &attach.stderr;
    let top = output.lines().find_map(|line| line.strip_prefix("loopscope summary: "));
    let check = loopscope(&["check", "--max-stall", "100ms", "--pid", &pid, "--duration", "500ms"]);
    (top.unwrap_or_else(|| panic!("no summary: {output}")).into(), run(launcher(check)))
}

fn setpriv(flags: &[&str], inner: &Command) -> Command {
    let mut launcher = program("setpriv");
    launcher.args(flags);
    under(launcher, inner)
}

#[test]
fn without_the_capability_to_read_another_users_process_that_is_named() {
    let few = |tool| setpriv(&["--bounding-set=-all,+bpf,+perfmon,+sys_ptrace"], &tool);
    let start = |then: &str| {
        let mut node = Command::new(&default_node().path);
        let greet = "fs.writeSync(1, `{\"pid\": ${process.pid}}\\n`)";
        let block = "ms => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)";
        let script = format!("const block = {block}; setImmediate(() => {{ {greet}; {then} }})");
        node.args(["-e", &script]);
        let as_nobody = ["--reuid=65534", "--regid=65534", "--clear-groups"];
        // A build that was fetched lies in root's cache.
        let reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
        Workload::start(setpriv(&[&as_nobody[..], &reading].concat(), &node))
    };

    let hung = start("block(60000)");
    let (top, check) = judge(hung.pid, few);
    assert!(top.starts_with("Cannot tell") && top.contains("CAP_DAC_READ_SEARCH"), "{top}");
    check.assert_status(3);
    assert!((check.stdout + &check.stderr).contains("CAP_DAC_READ_SEARCH"));

    let stalling = start("setInterval(block, 170, 150); setTimeout(process.exit, 60000)");
    let (top, check) = judge(stalling.pid, few);
    assert!(top.starts_with("Stalled"), "{top}");
    check.assert_status(1);
}

#[test]
fn a_port_that_no_thread_serves_is_named() {
    let workload = threaded("unserved");
    let (top, check) = judge(workload.pid, |tool| tool);
    assert!(top.starts_with("Cannot tell") && top.contains("watches 127.0.0.1:"), "{top}");
    check.assert_status(3);
}

/// The Records of a cluster that is run under `ulimit`.
fn crowd_under(ulimit: &str, workers: usize) -> Records {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let mut crowd = default_node().command("crowd.js");
    crowd.arg(workers.to_string());
    let tool = under(loopscope(&["run", "--record", path.to_str().unwrap(), "--"]), &crowd);
    let mut shell = program("sh");
    shell.args(["-c", &format!("ulimit {ulimit} && exec \"$@\""), "sh"]);
    let ended = run(setpriv(&["--bounding-set=-sys_resource"], &under(shell, &tool)));
    ended.assert_status(0);
    Records::read(path)
}

#[test]
fn more_processes_than_the_soft_limit_on_files_allows_are_all_traced() {
    let records = crowd_under("-Sn 1024", 120);
    let pids: Vec<_> = records.of_type("exit").map(|exit| exit.id("pid")).collect();
    assert_eq!(pids.len(), 121);
    for process in pids.into_iter().map(|pid| records.last("process", pid)) {
        assert_eq!(process["runtime"], "node", "{process}");
        assert!(process["layers"].as_array().unwrap().contains(&"uprobes".into()), "{process}");
    }
}

#[test]
fn past_the_hard_limit_on_files_that_is_the_reason() {
    let records = crowd_under("-n 150", 20);
    let pids = || records.of_type("exit").map(|exit| exit.id("pid"));
    assert!(pids().any(|pid| records.limit(pid, "unreadable").is_some()));
    for pid in pids() {
        assert_eq!(records.limit(pid, "no_libuv"), None);
        let why = records.limit(pid, "unreadable");
        assert!(why.is_none_or(|why| why.contains("ulimit -n")), "{why:?}");
    }
}

#[test]
fn the_command_keeps_its_limit_on_files() {
    let mut shell = program("sh");
    shell.args(["-c", "ulimit -Sn 1000 && exec \"$@\"", "sh"]);
    let ended = run(under(shell, &loopscope(&["run", "--", "sh", "-c", "ulimit -Sn"])));
    assert_eq!(ended.stdout, "1000\n");
}
