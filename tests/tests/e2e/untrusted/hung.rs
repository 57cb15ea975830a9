//! A process whose mount hangs gets a stated limit, and the others go on being traced.

use std::fs;
use std::path::{Path, PathBuf};

use loopscope_tests::*;
use tempfile::TempDir;

use super::{assert_named, has_limit, untrusted};

pub const SILENT: &str = "did not answer in time";

/// A daemon, a process with a mount of its own, and a sound neighbour. The mount's server ends
/// first, which lets go of all that waits for it.
struct Scene {
    hung: Workload,
    neighbour: Workload,
    trace: Trace,
    folder: TempDir,
    _cgroup: Cgroup,
}

impl Scene {
    fn new(commands: &[&str]) -> Self {
        let (cgroup, folder) = (Cgroup::new("hung"), tempfile::tempdir().unwrap());
        let mut hung = Workload::start(cgroup.around(&untrusted(folder.path())));
        for command in ["mount"].iter().chain(commands) {
            hung.ask(command);
        }
        let neighbour = Workload::start(cgroup.around(&default_node().command("watched.js")));
        let mut daemon = Daemon::command(&["--json", "--cgroup"]);
        daemon.arg(&cgroup.path);
        let mut trace = Trace::spawn(daemon);
        trace.wait_for_loop(hung.pid);
        trace.wait_for_loop(neighbour.pid);
        Self { hung, neighbour, trace, folder, _cgroup: cgroup }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn hang(&self) {
        fs::write(self.file("hang"), "").unwrap();
    }

    fn answer(&self) {
        fs::remove_file(self.file("hang")).unwrap();
    }

    fn assert_only_it_is_given_up(&mut self) {
        let (pid, other) = (self.hung.pid, self.neighbour.pid);
        self.trace.wait_for("a limit", |record| has_limit(record, pid, SILENT));
        self.trace.wait_for("its stall", |record| record.is("stall") && record["pid"] == pid);
        assert_named(&mut self.trace, &mut self.neighbour, "hog");
        assert!(!self.trace.records.all.iter().any(|record| has_limit(record, other, SILENT)));
    }
}

#[test]
fn a_page_that_never_comes_holds_up_neither_the_tool_nor_the_targets_other_threads() {
    let mut scene = Scene::new(&[]);
    scene.hang();
    // It passes the page as a path, which the tool wants to report.
    scene.hung.send("page");
    scene.assert_only_it_is_given_up();
    fs::remove_file(scene.file("mapped")).unwrap();
    wait_until("the target maps memory", || scene.file("mapped").exists());
    scene.trace.process.signal(Signal::TERM);
    scene.trace.process.wait().assert_status(0);
}

pub fn hold_mmap_lock(workload: &mut Workload, folder: &Path) {
    fs::write(folder.join("hang"), "").unwrap();
    workload.ask("lock");
    let threads = format!("/proc/{}/task", workload.pid);
    wait_until("one thread holds the lock and another waits for it", || {
        let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).ok();
        let all = fs::read_dir(&threads).unwrap().flatten().filter_map(status);
        all.filter(|status| status.contains("State:\tD")).count() >= 2
    });
}

#[test]
fn a_held_mmap_lock_does_not_hold_up_the_daemon() {
    let mut scene = Scene::new(&[]);
    hold_mmap_lock(&mut scene.hung, scene.folder.path());
    scene.hung.send("block");
    scene.assert_only_it_is_given_up();
}

#[test]
fn a_held_mmap_lock_does_not_hold_up_list() {
    let (namespace, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
    let mut hung = Workload::start(namespace.enter(&untrusted(folder.path())));
    hung.ask("mount");
    hold_mmap_lock(&mut hung, folder.path());
    let listed = run(namespace.enter(&loopscope(&["list", "--json"])));
    listed.assert_status(0);
    let row = format!("{{\"pid\":{},\"name\":\"untrusted", hung.greeting["pid"]);
    assert!(listed.stdout.contains(&row), "{listed:?}");
}

#[test]
fn a_library_on_a_hung_mount_costs_stacks_until_the_mount_answers() {
    let mut scene = Scene::new(&[]);
    scene.hung.ask("library");
    scene.hang();
    scene.hung.ask("block");
    scene.assert_only_it_is_given_up();
    scene.answer();
    let (since, pid) = (now(), scene.hung.pid);
    wait_until("it has stacks again", || {
        scene.hung.ask("block");
        scene.trace.next_boundary(pid);
        let stalls = scene.trace.records.stalls(pid);
        stalls.iter().any(|it| it.start() > since && it["stack"].to_string().contains("\"block\""))
    });
}

#[test]
fn letting_go_of_a_library_on_a_hung_mount_holds_up_nothing() {
    let mut scene = Scene::new(&["library"]);
    let (fds, mount) = (format!("/proc/{}/fd", scene.trace.process.pid()), scene.file("mount"));
    let is_open = || {
        let mut files = fs::read_dir(&fds).unwrap().flatten().flat_map(|it| it.path().read_link());
        files.any(|file| file.starts_with(&mount))
    };
    assert!(is_open());
    scene.hang();
    scene.hung.ask("unload");
    assert_named(&mut scene.trace, &mut scene.hung, "block");
    wait_until("the daemon closes the library", || !is_open());
    assert_named(&mut scene.trace, &mut scene.neighbour, "hog");
    let other = scene.neighbour.pid;
    assert!(!scene.trace.records.all.iter().any(|record| has_limit(record, other, SILENT)));
}
