//! `run`: the command behaves as it would alone, and is traced from its start.

use std::process::Command;

use loopscope_tests::*;

fn run_script(script: &str) -> Command {
    loopscope(&["run", "--", "sh", "-c", script])
}

#[test]
fn the_command_keeps_its_stdio_and_its_exit_status() {
    let mut tool =
        Running::spawn(run_script(r#"read word; echo "out $word"; echo err >&2; exit 7"#));
    tool.send("in");
    let ended = tool.wait();
    ended.assert_status(7);
    assert_eq!(ended.stdout, "out in\n");
    assert!(ended.stderr.lines().any(|line| line == "err"), "{ended:?}");
}

#[test]
fn a_command_that_a_signal_killed_gives_the_status_that_a_shell_would() {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@"; exit $?"#, "sh"]);
    run(under(shell, &run_script("kill -TERM $$"))).assert_status(128 + libc::SIGTERM);
}

#[test]
fn the_command_runs_as_the_user_who_called_sudo() {
    let mut command = run_script("grep -E '^(Uid|Gid|Groups|CapPrm|CapEff):' /proc/self/status");
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    command.current_dir("/");
    let ended = run(command);
    ended.assert_status(0);

    let field = |name: &str| -> Vec<_> {
        let line = ended.stdout.lines().find_map(|line| line.strip_prefix(name));
        line.unwrap().split_whitespace().collect()
    };
    assert_eq!([field("Uid:"), field("Gid:")], [["65534"; 4]; 2]);
    assert!(!field("Groups:").contains(&"0"), "root's group was kept");
    assert_eq!([field("CapPrm:"), field("CapEff:")], [["0000000000000000"]; 2]);
}

/// Traces `slow_start.js`, and checks its two stalls. Gives the Records and the later stall.
fn assert_traced_from_the_start(command: &Command) -> (Records, Value) {
    let (records, lines) = Trace::run(&[], command);
    let [greeting, top_level, timer] = &lines[..] else { panic!("stdout was {lines:?}") };
    let pid = greeting.id("pid");
    let first = records.stalls(pid).into_iter().find(|stall| stall.end() >= top_level.end());
    let first = first.expect("top-level code is a stall");
    assert!(first.start() <= top_level.start(), "the stall began with the process: {first}");
    assert_eq!(first["startup"], true);
    let later = records.stall_matching(pid, timer).clone();
    assert_eq!(later["startup"], false);
    assert_eq!(records.last("exit", pid)["status"], 0);
    records.summary(pid);
    (records, later)
}

#[test]
fn the_command_is_traced_from_its_start_and_summed_up_on_stderr() {
    again_if_paused(|| {
        let command = default_node().command("slow_start.js");
        let (records, stall) = assert_traced_from_the_start(&command);
        assert_eq!(stall["phase"], "timers");
        let summary = records.stderr.to_lowercase();
        assert!(summary.contains("util") && summary.contains("stall"), "no summary on stderr");
    });
}

#[test]
fn descendants_of_the_command_are_traced_from_their_start() {
    again_if_paused(|| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#""$@"; exit $?"#, "sh"]);
        assert_traced_from_the_start(&under(shell, &default_node().command("slow_start.js")));
    });
}
