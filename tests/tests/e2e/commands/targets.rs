//! Targets that are hard to reach: in other namespaces, without their binary, or known by a port.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use loopscope_tests::*;

/// A stall's phase shows that the uprobes found the code that the target really runs.
fn assert_fully_traced(service: &mut Workload) {
    again_if_paused(|| {
        let trace = Trace::attach(service);
        let block = service.ask("block immediate 100");
        let records = trace.finish();
        let stall = records.stall_matching(service.pid, &block);
        assert_eq!(stall["phase"], "check");
        assert_eq!(stall["pid"], service.pid);
        assert_eq!(records.last("process", service.pid)["runtime"], "node");
    });
}

fn node_binary() -> PathBuf {
    default_node().start("service.js").greeting.text("binary").into()
}

/// The service, run from a copy of Node. `lib` is where a relocatable build has its libraries.
fn start_from_copy(folder: &Path) -> (Workload, PathBuf) {
    let original = node_binary();
    let path = folder.join("bin/node");
    fs::create_dir(folder.join("bin")).unwrap();
    fs::copy(&original, &path).unwrap();
    let prefix = original.ancestors().nth(2).unwrap();
    std::os::unix::fs::symlink(prefix.join("lib"), folder.join("lib")).unwrap();
    (Node { name: "copy".into(), path: path.clone() }.start("service.js"), path)
}

#[test]
fn a_target_in_its_own_pid_namespace_goes_by_the_tools_ids() {
    for_each_node(|node| {
        let mut service = Workload::start(Namespace::around(&node.command("service.js")));
        assert_ne!(service.greeting["pid"], service.pid);
        assert_fully_traced(&mut service);
    });
}

#[test]
fn a_binary_is_read_through_the_targets_mounts() {
    let folder = tempfile::tempdir().unwrap();
    let binary = node_binary();
    // Outside the namespace, the same path names another program.
    fs::create_dir(folder.path().join("bin")).unwrap();
    let path = folder.path().join("bin").join(binary.file_name().unwrap());
    fs::copy("/bin/sh", &path).unwrap();

    let mut mount = Command::new("sh");
    mount.args(["-c", r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#, "sh"]);
    mount.arg(binary.ancestors().nth(2).unwrap()).arg(folder.path());
    let inside = under(mount, &Node { name: "mounted".into(), path }.command("service.js"));
    assert_fully_traced(&mut Workload::start(Namespace::around(&inside)));
}

#[test]
fn the_tool_works_inside_a_pid_namespace() {
    again_if_paused(|| {
        let namespace = Namespace::create();
        let mut service = Workload::start(namespace.enter(&default_node().command("service.js")));
        let pid = service.greeting.id("pid");
        assert_ne!(pid, service.pid);
        let mut trace = Trace::spawn(namespace.enter(&Trace::command(&[&pid.to_string()])));
        trace.wait_for_loop(pid);
        let worker = service.ask("worker").id("tid");
        assert_eq!(trace.wait_for_loop(worker)["pid"], pid);
        let block = service.ask("block timer 100");
        service.send("exit 0");
        let records = trace.wait();

        assert_eq!(records.stall_matching(pid, &block)["phase"], "timers");
        assert_eq!(records.summary(pid)["pid"], pid);
        assert_eq!(records.last("exit", pid)["status"], 0);
    });
}

#[test]
fn a_target_whose_binary_was_deleted_keeps_its_phases() {
    let folder = tempfile::tempdir().unwrap();
    let (mut service, binary) = start_from_copy(folder.path());
    fs::remove_file(binary).unwrap();
    assert_fully_traced(&mut service);
}

#[test]
fn a_target_whose_binary_was_replaced_keeps_its_phases() {
    let folder = tempfile::tempdir().unwrap();
    let (mut service, binary) = start_from_copy(folder.path());
    fs::remove_file(&binary).unwrap();
    fs::copy("/bin/sh", &binary).unwrap();
    assert_fully_traced(&mut service);
}

#[test]
fn port_finds_the_process_that_listens() {
    let node = default_node();
    let mut services = [node.start("service.js"), node.start("service.js")];
    let ports = services.each_mut().map(|service| service.ask("listen").id("port"));
    for (service, port) in services.iter().zip(ports) {
        let mut trace = Trace::spawn(Trace::command(&["--port", &port.to_string()]));
        trace.wait_for_loop(service.pid);
        let records = trace.finish();
        assert!(records.of_type("process").all(|process| process["pid"] == service.pid));
        records.summary(service.pid);
    }
}
