//! Builds of Node that differ in more than their version, or are for another CPU.

use std::fs;
use std::process::Command;

use loopscope_tests::*;

use crate::culprits::hung::line_of;
use crate::culprits::session::script;

const SCRIPT: &str = "function rank(end) { let sum = 0;\n\
    while (Date.now() < end) for (let i = 0; i < 1e4; i++) sum = (sum + i * i) % 9973;\n\
    return sum; }\n\
    setTimeout(() => rank(Date.now() + 300), 300); setTimeout(() => {}, 800);";

fn only_stall(records: &Records) -> &Value {
    let stalls = Vec::from_iter(records.of_type("stall").filter(|it| it["startup"] == false));
    let finished = Vec::from_iter(stalls.into_iter().filter(|it| it["ongoing"] == false));
    let [stall] = finished[..] else { panic!("not one stall: {finished:?}") };
    assert_eq!((stall.text("phase"), stall.text("culprit.function")), ("timers", "rank"));
    stall
}

/// It has no bound on time, so that an unoptimised build passes it under emulation.
#[test]
fn one_stall_has_its_phase_and_its_line() {
    let hung = Workload::start(script(&default_node(), &[], "endless.js", "callback"));
    let stall =
        Trace::attach(&hung).wait_for("a culprit", |it| it.is("stall") && !it["culprit"].is_null());
    assert_eq!((stall.text("phase"), stall.text("culprit.function")), ("timers", "neverReturns"));
    assert_eq!(stall["culprit"]["line"], line_of("callback"));
}

#[test]
fn a_single_executable_application_is_explained_as_any_node_is() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.js"), SCRIPT).unwrap();
    fs::write(folder.path().join("sea.json"), r#"{"main": "main.js", "output": "service"}"#)
        .unwrap();
    let mut build = program("sea_node");
    build.args(["--build-sea", "sea.json"]).current_dir(&folder);
    run(build).assert_status(0);
    again_if_paused(|| {
        let (records, _) = Trace::run(&[], &Command::new(folder.path().join("service")));
        let stall = only_stall(&records);
        assert_eq!(records.last("process", stall.id("pid"))["runtime"], "node");
        assert_eq!(stall["culprit"]["line"], 2);
    });
}

#[test]
fn maglev_code_of_an_early_node_22_has_no_line_and_a_limit_says_so() {
    again_if_paused(|| {
        let mut node = program("early_22_node");
        node.args(["--no-turbofan", "--eval", SCRIPT]);
        let (records, _) = Trace::run(&[], &node);
        let stall = only_stall(&records);
        let limit = records.limit(stall.id("pid"), "partial_stacks");
        assert!(limit.is_some_and(|it| it.contains("22.9")), "{limit:?}");
        assert!(stall["culprit"]["line"].is_null() || stall["culprit"]["line"] == 2, "{stall}");
    });
}
