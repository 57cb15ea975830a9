//! The labels of processes in cgroups that are named as systemd and Kubernetes name them.

use std::fs;

use loopscope_tests::*;

pub const POD: &str = "5f0c1a2e-77b1-4c3d-9e8f-0a1b2c3d4e5f";

/// A Node process in a group below `cgroup`, working in `folder`.
fn start(cgroup: &Cgroup, group: &str, folder: &std::path::Path) -> Workload {
    let mut command = default_node().command("deployed.js");
    command.current_dir(folder);
    let service = Workload::start(command);
    let group = cgroup.path.join(group);
    fs::create_dir_all(&group).unwrap();
    fs::write(group.join("cgroup.procs"), service.pid.to_string()).unwrap();
    service
}

/// Those of its identity, in the order of their names.
pub fn labels(daemon: &Daemon, pid: u32) -> Vec<String> {
    daemon.wait_until_traced(pid);
    let (metrics, own) = (daemon.scrape(), format!(r#"pid="{pid}""#));
    let series = metrics.lines().filter_map(|line| line.strip_prefix("loopscope_process_info{"));
    let labels = series.into_iter().find(|line| line.contains(&own)).unwrap().split('}').next();
    let labels = labels.unwrap().split(',').filter(|it| *it != own && !it.starts_with("runtime="));
    let mut labels: Vec<_> = labels.map(|label| label.replace('"', "")).collect();
    labels.sort();
    labels
}

#[test]
fn a_pod_s_processes_are_labelled_alike_under_both_cgroup_drivers() {
    let (cgroup, folder) = (Cgroup::new("pods"), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("package.json"), r#"{"name": "@shop/cart"}"#).unwrap();
    let daemon = Daemon::start(&cgroup, &[]);
    let (id, pod) = ("0123456789abcdef".repeat(4), POD.replace('-', "_"));
    let groups = [
        format!("kubepods/burstable/pod{POD}/{id}"),
        format!("kubepods.slice/kubepods-pod{pod}.slice/cri-containerd-{id}.scope"),
    ];
    for service in groups.map(|group| start(&cgroup, &group, folder.path())) {
        let expected =
            ["container_id=0123456789ab", &format!("pod_uid={POD}"), "service=@shop/cart"];
        assert_eq!(labels(&daemon, service.pid), expected);
    }
}

#[test]
fn a_unit_s_counters_go_on_across_a_restart_and_a_session_is_no_unit() {
    let (cgroup, folder) = (Cgroup::new("units"), tempfile::tempdir().unwrap());
    let daemon = Daemon::start(&cgroup, &[]);
    // The tests may themselves run in a container.
    let names = |pid| {
        let mut labels = labels(&daemon, pid);
        labels.retain(|it| it.starts_with("service=") || it.starts_with("unit="));
        labels
    };
    let stalled = || daemon.value("loopscope_stall_seconds_total", &[r#"service="checkout""#]);
    for least in [0.25, 0.5] {
        let mut service = start(&cgroup, "system.slice/checkout.service", folder.path());
        assert_eq!(names(service.pid), ["service=checkout", "unit=checkout.service"]);
        service.ask("block 300");
        wait_until("the stall is added to the unit's", || stalled() > Some(least));
    }
    let by_hand = start(&cgroup, "user.slice/user-1000.slice/session-3.scope", folder.path());
    assert_eq!(names(by_hand.pid), ["service=node deployed.js"]);
}
