//! `doctor`: what this host and a pid allow, and how to get the rest.

use loopscope_tests::*;

use crate::bad_input::{run_unprivileged, run_without_btf};

#[test]
fn a_host_that_can_trace_passes_without_advice() {
    let ended = run(loopscope(&["doctor"]));
    ended.assert_status(0);
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    assert!(ended.stdout.contains(&release) && ended.stdout.contains("btf"), "{ended:?}");
    assert!(!ended.stdout.contains("sudo"), "{ended:?}");
}

#[test]
fn a_pid_gets_its_runtime_and_version() {
    for_each_node(|node| {
        let service = node.start("service.js");
        let ended = run(loopscope(&["doctor", &service.pid.to_string()]));
        ended.assert_status(0);
        assert!(ended.stdout.contains(service.greeting.text("node")), "{ended:?}");
        assert!(ended.stdout.contains("phases"), "{ended:?}");
    });
}

#[test]
fn missing_privileges_come_with_the_fix() {
    let ended = run_unprivileged(&loopscope(&["doctor"]));
    ended.assert_status(3);
    assert!(ended.stdout.contains("sudo"), "{ended:?}");
    assert!(ended.stdout.contains("`report`, `replay`"), "{ended:?}");
}

#[test]
fn missing_btf_comes_with_the_fix() {
    let ended = run_without_btf(&loopscope(&["doctor"]));
    ended.assert_status(3);
    assert!(ended.stdout.contains("CONFIG_DEBUG_INFO_BTF"), "{ended:?}");
}
