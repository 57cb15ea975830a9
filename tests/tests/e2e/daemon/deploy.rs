//! The files of `deploy/`: the daemon works with their settings and with no more than their rights.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use loopscope_tests::*;

use super::seccomp;

/// In the range from which systemd takes dynamic users.
const DAEMON_USER: u32 = 61_234;
const SERVICE_USER: u32 = 54_321;

pub fn deployed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

/// The rest of the line that starts with `key`.
fn setting(file: &str, key: &str) -> String {
    let text = fs::read_to_string(deployed(file)).unwrap();
    let value = text.lines().find_map(|line| line.trim().strip_prefix(key));
    value.unwrap_or_else(|| panic!("{file} has no {key}")).to_owned()
}

pub fn capabilities_of_unit(key: &str) -> Vec<String> {
    setting("loopscope.service", key).split(' ').map(|name| name.replace("CAP_", "")).collect()
}

pub fn as_user(user: u32, capabilities: &[String], command: &Command) -> Command {
    let set: String =
        capabilities.iter().map(|name| format!(",+{}", name.to_lowercase())).collect();
    let mut setpriv = program("setpriv");
    setpriv.args([format!("--reuid={user}"), format!("--regid={user}")]);
    setpriv.args(["--clear-groups", "--no-new-privs"]);
    setpriv
        .args(["inh-caps", "ambient-caps", "bounding-set"].map(|it| format!("--{it}=-all{set}")));
    under(setpriv, command)
}

#[test]
fn the_unit_s_capabilities_find_the_line_of_a_stall_in_another_user_s_namespaces() {
    let (app, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for name in ["deployed.js", "protocol.js"] {
        fs::copy(workload_path(name), app.path().join(name)).unwrap();
    }
    fs::write(app.path().join("package.json"), r#"{"name": "shop"}"#).unwrap();
    // Where the build lies, only root may be able to go.
    let binary = &default_node().start("deployed.js").greeting["binary"];
    copy_program(binary.as_str().unwrap(), app.path().join("node"));
    for (folder, user) in [(&app, SERVICE_USER), (&state, DAEMON_USER)] {
        chown(folder, Some(user), Some(user)).unwrap();
        fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    }

    let cgroup = Cgroup::new("deploy");
    let mut daemon = Daemon::command(&["--json"]);
    daemon.arg("--config").arg(deployed("daemon.toml")).arg("--cgroup").arg(&cgroup.path);
    daemon.arg("--record-dir").arg(state.path());
    let capabilities = capabilities_of_unit("AmbientCapabilities=");
    let mut daemon = as_user(DAEMON_USER, &capabilities, &daemon);
    // As the unit's `RestrictSUIDSGID` does.
    seccomp::fail(&mut daemon, libc::SYS_openat2, None, libc::ENOSYS);
    let daemon = Daemon::spawn(daemon);
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.process.pid())).unwrap();
    let held = status.lines().find_map(|line| line.strip_prefix("CapPrm:\t")).unwrap();
    assert_eq!(u64::from_str_radix(held, 16).unwrap().count_ones() as usize, capabilities.len());

    let mut node = Command::new(app.path().join("node"));
    node.arg("deployed.js");
    let mut node = cgroup.around(&Namespace::around(&as_user(SERVICE_USER, &[], &node)));
    node.current_dir(&app);
    let mut service = Workload::start(node);
    daemon.wait_until_traced(service.pid);
    wait_until("a stall is blamed", || {
        service.ask("block 300");
        daemon.value("loopscope_culprit_seconds_total", &["waitForLock"]).is_some()
    });
    assert_eq!(daemon.value("loopscope_processes", &[r#"service="shop""#]), Some(1.0));
    assert_eq!(daemon.value("loopscope_recorder_errors_total", &[]), Some(0.0));

    let mut records = Records::default();
    records.all =
        daemon.stop().stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let stalls = records.stalls(service.pid);
    let stall = stalls.iter().find(|it| it["culprit"]["function"] == "waitForLock").unwrap();
    let source = fs::read_to_string(workload_path("deployed.js")).unwrap();
    let line = source.lines().position(|line| line.ends_with("// blocks")).unwrap() + 1;
    assert_eq!(stall["culprit"]["line"], line);
    assert!(stall["source"]["lines"].to_string().contains("// blocks"), "{stall}");
    let process = records.last("process", service.pid);
    assert_eq!(process["layers"], serde_json::json!(["kernel", "uprobes", "stacks"]), "{process}");
    assert_ne!(fs::read_dir(&state).unwrap().count(), 0, "nothing was recorded");
}

#[test]
fn a_directory_of_source_maps_that_it_cannot_see_gets_a_warning() {
    let (cgroup, folder) = (Cgroup::new("maps"), tempfile::tempdir().unwrap());
    let hidden = folder.path().join("hidden");
    let daemon = Daemon::start(&cgroup, &["--source-maps", hidden.to_str().unwrap()]);
    daemon.process.wait_for_diagnostic("keep it out of /home");
}

#[test]
fn the_daemon_set_has_the_capabilities_of_the_unit() {
    let capabilities = capabilities_of_unit("AmbientCapabilities=");
    assert_eq!(capabilities_of_unit("CapabilityBoundingSet="), capabilities);
    let added = setting("kubernetes/daemonset.yaml", "add: ");
    assert_eq!(added, format!("[{}]", capabilities.join(", ")));
}
