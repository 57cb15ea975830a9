//! Which processes the daemon takes on, and which it lets go.

use std::fs;
use std::process::Command;

use loopscope_tests::*;

use super::watched;

#[test]
fn a_new_process_is_traced_within_a_second_and_an_outsider_never() {
    let cgroup = Cgroup::new("new");
    let (first, mut outsider) = (watched(&cgroup), default_node().start("watched.js"));
    let daemon = Daemon::start(&cgroup, &["--json"]);
    daemon.wait_until_traced(first.pid);
    for is_contained in [false, true] {
        let node = default_node().command("watched.js");
        let node = if is_contained { Namespace::around(&node) } else { node };
        let mut workload = Workload::start(cgroup.around(&node));
        let began = now();
        daemon.wait_until_traced(workload.pid);
        assert!(now() - began < 1000 * MS, "it took {} ms", (now() - began) / MS);
        let before = daemon.value("loopscope_culprit_seconds_total", &["function=\"hog\""]);
        workload.ask("block 120");
        wait_until("its stall is named", || {
            daemon.value("loopscope_culprit_seconds_total", &["function=\"hog\""]) > before
        });
    }
    outsider.ask("block 120");
    assert!(has_breakpoints(first.pid) && !has_breakpoints(outsider.pid));
    assert!(!daemon.traces(outsider.pid));
    let records = daemon.stop().stdout;
    let has = |pid: u32| records.contains(&format!("\"pid\":{pid},"));
    assert!(has(first.pid) && !has(outsider.pid));
}

#[test]
fn processes_are_followed_as_they_move_fork_exec_and_die() {
    let (cgroup, elsewhere) = (Cgroup::new("moves"), Cgroup::new("elsewhere"));
    let daemon = Daemon::start(&cgroup, &["--runtime", "node", "--expire", "300ms"]);
    daemon.process.wait_for_diagnostic("--runtime node matches no process");
    let mut node = watched(&elsewhere);
    cgroup.add(node.pid);
    daemon.wait_until_traced(node.pid);
    let child = node.ask("fork").id("pid");
    daemon.wait_until_traced(child);

    elsewhere.add(node.pid);
    wait_until("it is let go", || !daemon.traces(node.pid) && !has_breakpoints(node.pid));
    node.ask("block 1");

    // Python has a loop, but is not selected until it has become Node.
    let mut python = program("python3");
    python.args(["-c", "import os, select, sys; e = select.epoll(); print('{\"pid\": %d}' % os.getpid(), flush=True); os.read(0, 9); os.execv(sys.argv[1], sys.argv[1:])"]);
    let mut changer =
        Workload::start(cgroup.around(&under(python, &default_node().command("watched.js"))));
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(!daemon.traces(changer.pid));
    changer.ask("exec");
    daemon.wait_until_traced(changer.pid);

    drop((changer, node));
    wait_until("all has expired", || {
        daemon.value("loopscope_kernel_slots", &[]) == Some(0.0)
            && !daemon.scrape().contains("service=")
    });
    assert_eq!(daemon.value("loopscope_unmatched_selectors", &[]), Some(2.0));
}

#[test]
fn a_reload_changes_the_selection_and_a_bad_file_keeps_it() {
    let (cgroup, folder) = (Cgroup::new("reload"), tempfile::tempdir().unwrap());
    let file = folder.path().join("daemon.toml");
    let [mut shop, mut cart] = [(); 2].map(|()| watched(&cgroup));
    let write =
        |text: &str| fs::write(&file, format!("cgroup = {:?}\n{text}", cgroup.path)).unwrap();
    write("comm = \"shop\"");
    let daemon = Daemon::spawn(Daemon::command(&["--config", file.to_str().unwrap()]));
    shop.ask("title shop");
    cart.ask("title cart");
    daemon.wait_until_traced(shop.pid);

    write("com = \"cart\"");
    daemon.process.signal(Signal::HUP);
    assert!(daemon.process.wait_for_diagnostic("old settings are kept").contains("line 2"));
    wait_until("the failure shows", || daemon.value("loopscope_config_valid", &[]) == Some(0.0));
    assert!(daemon.traces(shop.pid) && !daemon.traces(cart.pid));

    write("comm = \"cart\"\n[[service]]\nname = \"basket\"\nruntime = \"node\"");
    daemon.process.signal(Signal::HUP);
    wait_until("the selection has changed", || daemon.traces(cart.pid) && !daemon.traces(shop.pid));
    assert_eq!(daemon.value("loopscope_processes", &["service=\"basket\""]), Some(1.0));
}

#[test]
fn past_its_limit_it_names_what_it_leaves_and_takes_that_on_later() {
    let cgroup = Cgroup::new("limit");
    let first = watched(&cgroup);
    let daemon = Daemon::start(&cgroup, &["--max-processes", "1"]);
    daemon.wait_until_traced(first.pid);
    let second = watched(&cgroup);
    daemon.process.wait_for_diagnostic(&format!("process {} (", second.pid));
    wait_until("it is counted", || daemon.value("loopscope_untraced_processes", &[]) == Some(1.0));
    drop(first);
    daemon.wait_until_traced(second.pid);
}

#[test]
fn all_means_every_loop_in_its_pid_namespace() {
    let namespace = Namespace::create();
    let inside = Workload::start(namespace.enter(&default_node().command("watched.js")));
    let daemon = Daemon::spawn(namespace.enter(&Daemon::command(&["--all"])));
    daemon.wait_until_traced(inside.greeting.id("pid"));
    let _sleeper = Running::spawn(namespace.enter(Command::new("sleep").arg("5")));
    let late = Workload::start(namespace.enter(&default_node().command("watched.js")));
    daemon.wait_until_traced(late.greeting.id("pid"));
    assert_eq!(daemon.value("loopscope_processes", &[]), Some(2.0));
}
