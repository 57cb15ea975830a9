//! `inspect` where there are no probes: as an ordinary user, in a sandbox.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::*;

fn as_nobody(command: &Command) -> Command {
    let mut setpriv = program("setpriv");
    setpriv.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs"]);
    under(setpriv, command)
}

/// `command` in a mount namespace of its own, after a line of shell.
fn after(script: &str, command: &Command) -> Command {
    let mut unshare = program("unshare");
    unshare.args(["--mount", "sh", "-c", &format!(r#"{script} && exec "$@""#), "sh"]);
    under(unshare, command)
}

/// Copies of the tool and the workload that anyone may use.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        ["idle", "node"].into_iter().for_each(|it| fs::create_dir(at(it)).unwrap());
        for name in [HOLDER, "protocol.js"] {
            fs::copy(workload_path(name), at(name)).unwrap();
        }
        fs::copy(compile("deny.c", "gcc", &[]).get_program(), at("deny")).unwrap();
        fs::copy(loopscope(&[]).get_program(), at("loopscope")).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    /// As nobody, with neither `bpf` nor `perf_event_open`.
    fn tool(&self, args: &[&str], pid: u32) -> Command {
        let mut tool = Command::new(self.0.path().join("loopscope"));
        tool.args(args).arg(pid.to_string());
        let deny = |inner: Command, call: libc::c_long| {
            let mut deny = Command::new(self.0.path().join("deny"));
            deny.args([call.to_string(), libc::EPERM.to_string()]);
            under(deny, &inner)
        };
        as_nobody(&[libc::SYS_bpf, libc::SYS_perf_event_open].into_iter().fold(tool, deny))
    }

    /// Where the build lies, only root may be able to go.
    fn holder(&self, prefix: &Path) -> Workload {
        let place = self.0.path().join("node");
        let mut node = Command::new(place.join("bin/node"));
        node.arg(self.0.path().join(HOLDER)).env("OPENSSL_CONF", "/dev/null");
        let mount = format!("mount --bind '{}' '{}'", prefix.display(), place.display());
        Workload::start(after(&mount, &as_nobody(&node)))
    }
}

#[test]
fn an_ordinary_user_without_probes_gets_the_function_of_a_frozen_node() {
    let (sandbox, mut tried) = (Sandbox::new(), 0);
    for_each_node(|node| {
        // Debian's is started by a script that knows where it lies.
        let Some(prefix) = node.path.ancestors().nth(2).filter(|_| node.path.ends_with("bin/node"))
        else {
            return;
        };
        let mut holder = sandbox.holder(prefix);
        holder.ask("leave");
        holder.ask("freeze rankForever");
        let records = records_of(sandbox.tool(&["inspect", "--json"], holder.pid));
        let found = records.last("snapshot", holder.pid);
        assert_eq!(
            (found.text("state"), found.text("culprit.function")),
            ("frozen", "rankForever")
        );
        assert_eq!(found["culprit"]["start"][0], line_of(HOLDER, "rankForever"), "{found}");
        assert!(found["limits"].to_string().contains("without registers"), "{found}");
        assert!(found["handles"].to_string().contains("sweepSessions"), "{found}");
        assert!(found.int("heap.used_bytes") > 0);
        tried += 1;
    });
    assert!(tried > 0, "no build could be moved");
}

#[test]
fn a_refusal_of_the_probes_and_the_doctor_point_to_inspect() {
    let (sandbox, holder) = (Sandbox::new(), default_node().start(HOLDER));
    let attach = run(sandbox.tool(&["attach"], holder.pid));
    attach.assert_status(3);
    assert!(attach.stderr.contains("loopscope inspect"), "{}", attach.stderr);
    let doctor = run(sandbox.tool(&["doctor"], holder.pid)).stdout;
    assert!(doctor.contains("loopscope inspect"), "{doctor}");

    let refused = run(sandbox.tool(&["inspect"], holder.pid));
    refused.assert_status(3);
    assert!(refused.stderr.contains("another user's; use sudo"), "{}", refused.stderr);
}

/// Not every kernel has Yama, and its setting is the whole host's. So the process is one that its own
/// user may not read either, and the setting is a file that only the tool sees.
#[test]
fn a_refusal_under_yama_names_it_and_the_fix() {
    let mut node = Command::new(&default_node().path);
    let greet = "console.log(JSON.stringify({ pid: process.pid }))";
    node.args([
        "-e",
        &format!("process.setgid(65534); process.setuid(65534); {greet}; process.stdin.resume()"),
    ]);
    let (sandbox, hidden) = (Sandbox::new(), Workload::start(node));
    let script = "cd /proc/sys/kernel && mount -t tmpfs none . && cd /proc/sys/kernel && mkdir yama \
                  && echo 1 > yama/ptrace_scope";
    let refused = run(after(script, &sandbox.tool(&["inspect"], hidden.pid)));
    refused.assert_status(3);
    let is_named = refused.stderr.contains("Yama") && refused.stderr.contains("ptrace_scope=0");
    assert!(is_named, "{}", refused.stderr);
}
