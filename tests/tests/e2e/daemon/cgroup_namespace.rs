//! The daemon in a pod, with a cgroup namespace of its own. The test's PID namespace is the host.

use std::fs;
use std::process::Command;

use loopscope_tests::*;

use super::deploy::{as_user, capabilities_of_unit};
use super::identity::{POD, labels};
use super::seccomp;

const BURSTABLE: &str = "kubepods.slice/kubepods-burstable.slice";

struct Host {
    processes: Namespace,
    cgroup: Cgroup,
}

impl Host {
    fn new() -> Self {
        Self { processes: Namespace::create(), cgroup: Cgroup::new("host") }
    }

    /// As `/proc/PID/cgroup` has it on the host.
    fn path(&self, group: &str) -> String {
        format!("/{}/{group}", self.cgroup.path.file_name().unwrap().display())
    }

    /// `command` in a group, which is the root of its cgroup namespace.
    fn contain(&self, group: &str, command: &Command) -> Command {
        let folder = self.cgroup.path.join(group);
        fs::create_dir_all(&folder).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec unshare --cgroup "$@""#]);
        shell.arg(folder);
        self.processes.enter(&under(shell, command))
    }

    /// A Node process, and its pid as the daemon knows it.
    fn node(&self, group: &str) -> (Workload, u32) {
        let node = Workload::start(self.contain(group, &default_node().command("watched.js")));
        let pid = node.greeting.id("pid");
        (node, pid)
    }
}

fn container(digit: &str) -> String {
    let (pod, id) = (POD.replace('-', "_"), digit.repeat(64));
    format!("{BURSTABLE}/kubepods-burstable-pod{pod}.slice/cri-containerd-{id}.scope")
}

#[test]
fn the_host_s_paths_select_and_name_processes_from_inside_a_pod() {
    let host = Host::new();
    let [pods, api, shop] =
        [BURSTABLE, "system.slice/api.service", &container("a")].map(|group| host.path(group));
    // Seen from the daemon's own namespace, its path is `/../../../<api>`.
    let _lookalike = host.node(&format!("kubepods.slice{api}"));
    let _outsider = host.node("kubepods.slice/kubepods-besteffort.slice");
    let (neighbour, unit) = (host.node(&container("a")), host.node("system.slice/api.service"));

    let config =
        format!("cgroup = {:?}\n[[service]]\nname = 'shop'\ncgroup = '{shop}'", [pods, api]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let daemon = Daemon::command(&["--cgroup", "/none", "--config", file.path().to_str().unwrap()]);
    let daemon = as_user(0, &capabilities_of_unit("AmbientCapabilities="), &daemon);
    let daemon = Daemon::spawn(host.contain(&container("d"), &daemon));
    // This comes once it has looked at every process.
    daemon.process.wait_for_diagnostic("--cgroup /none matches no");
    let expected = ["container_id=aaaaaaaaaaaa", &format!("pod_uid={POD}"), "service=shop"];
    assert_eq!(labels(&daemon, neighbour.1), expected);
    assert!(labels(&daemon, unit.1).contains(&"unit=api.service".into()));
    assert_eq!(daemon.value("loopscope_processes", &[]), Some(2.0));
}

#[test]
fn where_the_host_s_paths_cannot_be_had_it_says_so_and_selects_no_lookalike() {
    let host = Host::new();
    let _lookalike = host.node("kubepods.slice/system.slice");
    let daemon = Daemon::command(&["--cgroup", "/system.slice"]);
    let mut daemon = host.contain(&container("d"), &daemon);
    seccomp::fail(&mut daemon, libc::SYS_setns, Some((1, libc::CLONE_NEWCGROUP)), libc::EPERM);
    let daemon = Daemon::spawn(daemon);
    daemon.process.wait_for_diagnostic("add CAP_SYS_ADMIN");
    daemon.process.wait_for_diagnostic("--cgroup /system.slice matches no");
}

#[test]
fn without_the_host_s_pid_namespace_it_asks_for_that() {
    let cgroup = Cgroup::new("alone");
    let mut unshare = program("unshare");
    unshare.arg("--cgroup");
    let daemon = Namespace::around(&Daemon::command(&["--cgroup", "/kubepods.slice"]));
    let daemon = Daemon::spawn(cgroup.around(&under(unshare, &daemon)));
    daemon.process.wait_for_diagnostic("hostPID");
}
