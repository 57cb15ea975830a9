//! `list`, inside a PID namespace in which the test's own processes are the only ones.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use loopscope_tests::*;

const CONTAINER: &str = "4f1c9e07b2d35a68c0de17f4a9b3e6528d7c01fa3b9e4d6275c8a0e1f3b7d942";

/// A cgroup below the test's own, named as Docker names a container's.
struct ContainerCgroup(PathBuf);

impl ContainerCgroup {
    fn create() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let hierarchies = [("0::", ""), ("0::", "/unified"), (":pids:", "/pids")];
        let parent = hierarchies.iter().find_map(|(key, mount)| {
            let (_, path) = own.lines().find_map(|line| line.split_once(key))?;
            let parent = PathBuf::from(format!("/sys/fs/cgroup{mount}{path}"));
            parent.join("cgroup.procs").exists().then_some(parent)
        });
        let path = parent.expect("cgroups are mounted").join(format!("docker-{CONTAINER}.scope"));
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for ContainerCgroup {
    fn drop(&mut self) {
        // The kernel refuses until the processes that were killed have gone.
        wait_until("the cgroup is removed", || fs::remove_dir(&self.0).is_ok());
    }
}

fn has_number(row: &str, number: u32) -> bool {
    let words = row.split(|c: char| !c.is_alphanumeric() && c != '.');
    words.into_iter().any(|word| word == number.to_string())
}

/// The row of a workload, found by its pid as the tool sees it.
#[track_caller]
fn row_of<'a>(table: &'a str, workload: &Workload) -> &'a str {
    let pid = pids_of(workload.pid)[1].to_string();
    let row = table.lines().find(|row| row.split_whitespace().next() == Some(&pid));
    row.unwrap_or_else(|| panic!("no row for pid {pid} in:\n{table}"))
}

#[test]
fn every_node_build_is_listed_with_its_script_and_ports() {
    for_each_node(|node| {
        let namespace = Namespace::create();
        let start = || Workload::start(namespace.enter(&node.command("service.js")));
        let mut services = [start(), start()];
        let ports = services.each_mut().map(|service| [(); 2].map(|()| service.ask("listen")));
        let ended = run(namespace.enter(&loopscope(&["list"])));
        ended.assert_status(0);

        let table = &ended.stdout;
        for (index, service) in services.iter().enumerate() {
            let row = row_of(table, service);
            assert!(row.contains("service.js"), "{table}");
            assert!(ports[index].iter().all(|own| has_number(row, own.id("port"))), "{table}");
            assert!(!has_number(row, ports[1 - index][0].id("port")), "{table}");
        }
        assert!(!table.contains("sleep"), "the namespace's init has no loop:\n{table}");
    });
}

#[test]
fn a_process_in_a_container_is_listed_with_the_container_and_its_pid_there() {
    let cgroup = ContainerCgroup::create();
    let namespace = Namespace::create();
    // Using up some pids gives the service one that nothing else in its row could be taken for.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"for i in $(seq 130); do (:); done; "$@"; exit $?"#, "sh"]);
    let container = Namespace::around(&under(shell, &default_node().command("service.js")));
    let service = Workload::start(namespace.enter(&container));
    fs::write(cgroup.0.join("cgroup.procs"), service.pid.to_string()).unwrap();
    let ended = run(namespace.enter(&loopscope(&["list"])));
    ended.assert_status(0);

    let row = row_of(&ended.stdout, &service);
    assert!(row.contains(&CONTAINER[..12]), "{row}");
    assert!(has_number(row, service.greeting.id("pid")), "{row}");
}

#[test]
fn the_sudo_that_started_the_tool_is_not_listed_and_another_is() {
    let namespace = Namespace::create();
    // With a terminal, each sudo would be two processes.
    let sudo = |command: &Command| {
        let mut setsid = program("setsid");
        setsid.arg("--wait");
        namespace.enter(&under(setsid, &under(program("sudo"), command)))
    };
    let _service = Workload::start(sudo(&default_node().command("service.js")));
    let ended = run(sudo(&loopscope(&["list"])));
    ended.assert_status(0);

    let rows = |name| ended.stdout.lines().filter(|row| row.contains(name)).count();
    assert_eq!((rows("service.js"), rows("sudo")), (1, 1), "{}", ended.stdout);
}
