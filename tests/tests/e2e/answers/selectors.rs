//! What the daemon says of a name that selects nothing, and of a culprit that comes late.

use std::process::Command;

use loopscope_tests::*;

#[test]
fn a_name_that_matches_nothing_is_explained() {
    let cgroup = Cgroup::new("miss");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@"; true"#, "sh"]);
    let node = Workload::start(cgroup.around(&under(shell, &default_node().command("watched.js"))));
    let (shell, child) = (node.process.pid(), node.pid);
    for (flags, why) in [
        (
            &["--comm", "watched.js"][..],
            "The names of those with a loop in the selected cgroups: ".into(),
        ),
        (&["--comm", "sh"], format!("process {shell} has that name, but no event loop")),
        (
            &["--comm", "node", "--runtime", "redis"],
            format!("process {child} has that name, but another runtime"),
        ),
    ] {
        let daemon = Daemon::start(&cgroup, flags);
        let said = daemon.process.wait_for_diagnostic(&format!("--comm {} matches no", flags[1]));
        assert!(said.contains(&why), "{said}");
        assert_eq!(said.contains("\"node\""), flags[1] == "watched.js", "{said}");
    }
}

#[test]
fn an_outage_after_sixteen_other_culprits_has_its_own_label() {
    const BLOCKER: &str = "require(process.argv[1]).serve({
        block: (name, ms) => Function(`return function ${name}(end) { while (Date.now() <= end); }
            //# sourceURL=/srv/${name}.js`)()(Date.now() + Number(ms)),
    });";
    let (cgroup, mut node) = (Cgroup::new("outage"), Command::new(default_node().path));
    node.args(["-e", BLOCKER]).arg(workload_path("protocol.js"));
    let mut service = Workload::start(cgroup.around(&node));
    let daemon = Daemon::start(&cgroup, &[]);
    daemon.wait_until_traced(service.pid);
    let seconds = |name, function: &str| daemon.value(name, &[&format!("function=\"{function}\"")]);
    // The older series is full once it has `other`.
    let mut names = 0..;
    wait_until("sixteen culprits are named", || {
        service.ask(&format!("block once{} 80", names.next().unwrap()));
        seconds("loopscope_culprit_seconds_total", "other").is_some()
    });
    service.ask("block outage 1000");
    wait_until("the outage is named", || {
        seconds("loopscope_top_culprit_seconds_total", "outage") > Some(0.95)
    });
    assert_eq!(seconds("loopscope_culprit_seconds_total", "outage"), None);
}
