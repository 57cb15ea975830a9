//! `doctor`: what this host and a pid allow, and how to get the rest.

use loopscope_tests::*;

use super::bad_input::{run_unprivileged, run_without_btf};

#[test]
fn a_host_that_can_trace_passes_without_advice() {
    let ended = run(loopscope(&["doctor"]));
    ended.assert_status(0);
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    assert!(ended.stdout.contains(&release) && ended.stdout.contains("btf"), "{ended:?}");
    assert!(!ended.stdout.contains("sudo"), "{ended:?}");
    assert!(ended.stdout.contains("attach as"), "no uprobe was tried: {ended:?}");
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

/// The tool in a sandbox that fails one system call.
fn denied(call: libc::c_long, errno: i32, args: &[&str]) -> Ended {
    let mut sandbox = compile("deny.c", "gcc", &[]);
    sandbox.args([call.to_string(), errno.to_string()]);
    run(under(sandbox, &loopscope(args)))
}

#[test]
fn a_sandbox_is_named_with_what_still_works_in_it() {
    let service = default_node().start("service.js");
    let pid = service.pid.to_string();
    for (call, errno, cause) in [
        (libc::SYS_bpf, libc::EPERM, "BPF is denied"),
        (libc::SYS_bpf, libc::ENOSYS, "BPF is denied"),
        (libc::SYS_perf_event_open, libc::EPERM, "allow perf_event_open"),
    ] {
        let doctor = denied(call, errno, &["doctor"]);
        doctor.assert_status(3);
        assert!(doctor.stdout.contains(cause) && doctor.stdout.contains("`list`"), "{doctor:?}");
        let attach = denied(call, errno, &["attach", &pid, "--duration", "1s"]);
        attach.assert_status(3);
        assert!(attach.stderr.contains(cause), "{attach:?}");
    }

    let list = denied(libc::SYS_bpf, libc::EPERM, &["list", "--json"]);
    assert!(list.stdout.contains(&format!("\"pid\":{pid},")), "{list:?}");
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/0.1.0.jsonl");
    denied(libc::SYS_bpf, libc::EPERM, &["report", recording]).assert_status(0);
}

/// Older verifiers take far more steps, so this matters most under `cargo xtask vm`.
#[test]
fn each_probe_is_verified_in_half_of_the_steps_allowed() {
    const ALLOWED: u64 = 1_000_000;
    let service = default_node().start("service.js");
    let trace = Trace::attach_with(&service, &["--sync-io"]);
    let steps = verifier_steps(trace.process.pid());
    let most = steps.iter().max().expect("only Linux 5.16 and later count the verifier's steps");
    assert!(*most < ALLOWED / 2, "{steps:?}");
}
