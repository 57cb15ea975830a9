//! What cannot be traced gets one sentence with the fix, and the right exit status.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use loopscope_tests::*;

fn attach(pid: u32) -> Command {
    loopscope(&["attach", &pid.to_string(), "--json", "--duration", "1s"])
}

#[track_caller]
fn assert_refused(ended: Ended, status: i32, words: &[&str]) {
    ended.assert_status(status);
    assert_eq!(ended.stdout, "", "diagnostics belong on stderr");
    assert_eq!(ended.stderr.lines().count(), 1, "not one sentence: {}", ended.stderr);
    for word in words {
        assert!(ended.stderr.contains(word), "{word:?} is not in: {}", ended.stderr);
    }
}

/// Runs the tool as `nobody`, from a copy that such a user can reach.
pub fn run_unprivileged(tool: &Command) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let copy = folder.path().join("loopscope");
    copy_program(tool.get_program(), &copy);
    let mut command = Command::new(copy);
    command.args(tool.get_args()).current_dir("/").uid(65534).gid(65534);
    run(command)
}

/// Runs the tool in a private mount namespace, where the kernel seems to have no BTF.
pub fn run_without_btf(tool: &Command) -> Ended {
    let mut unshare = Command::new("unshare");
    let hide = r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#;
    unshare.args(["--mount", "--propagation", "private", "sh", "-c", hide, "sh"]);
    run(under(unshare, tool))
}

#[test]
fn a_pid_that_does_not_exist_points_to_list() {
    // Every pid is below this limit.
    let pid = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap().trim().to_owned();
    assert_refused(run(attach(pid.parse().unwrap())), 2, &[&pid, "loopscope list"]);
}

#[test]
fn a_thread_id_points_to_its_process() {
    let mut service = default_node().start("service.js");
    let tid = service.ask("worker").id("tid");
    assert_refused(run(attach(tid)), 2, &["thread", &service.pid.to_string()]);
}

#[test]
fn a_kernel_thread_is_refused() {
    let name = fs::read_to_string("/proc/2/comm").unwrap_or_default();
    assert_eq!(name, "kthreadd\n", "kernel threads show only in the host's PID namespace");
    assert_refused(run(attach(2)), 2, &["kernel thread"]);
}

#[test]
fn a_zombie_is_refused() {
    let mut zombie = Running::spawn(Command::new("true"));
    zombie.wait();
    assert_refused(run(attach(zombie.pid())), 2, &["zombie", &zombie.pid().to_string()]);
}

#[test]
fn a_32_bit_process_is_refused() {
    let flags = ["-m32", "-nostdlib", "-static", "-fno-pie", "-no-pie"];
    let process = Running::spawn(compile("poll32.c", "gcc", &flags));
    let status = format!("/proc/{}/status", process.pid());
    wait_until("it sleeps", || fs::read_to_string(&status).unwrap().contains("State:\tS"));
    assert_refused(run(attach(process.pid())), 3, &["32-bit"]);
}

#[test]
fn no_privileges_points_to_sudo() {
    let service = default_node().start("service.js");
    assert_refused(run_unprivileged(&attach(service.pid)), 3, &["sudo"]);
}

#[test]
fn no_btf_names_the_kernel_option() {
    let service = default_node().start("service.js");
    assert_refused(run_without_btf(&attach(service.pid)), 3, &["CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn a_bad_duration_names_the_flag_and_the_value() {
    let service = default_node().start("service.js");
    let pid = service.pid.to_string();
    for (flag, value) in [("--duration", "soon"), ("--interval", "0s"), ("--threshold", "5 ly")] {
        assert_refused(run(loopscope(&["attach", &pid, flag, value])), 2, &[flag, value]);
    }
}
