//! Deno, whose V8 has neither symbols nor a description of its objects.

use std::path::Path;
use std::process::Command;

use loopscope_tests::*;

use crate::culprits::accuracy::plant;
use crate::culprits::expect::{brief, file_of, function_of, list};

const STALLS: usize = 40;

fn deno(v8_flags: &str, script: &str, folder: &Path) -> Command {
    let mut command = program("deno");
    command.args(["run", "--allow-all", "--no-config", "--unstable-detect-cjs"]);
    command.arg(format!("--v8-flags={v8_flags}")).arg(workload_path(script)).arg(folder);
    command.env("DENO_NO_UPDATE_CHECK", "1").env("DENO_DIR", folder);
    command
}

#[test]
fn an_inlined_function_is_named_while_it_calls_another() {
    for tier in ["Maglev", "Turbofan"] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = deno("--allow-natives-syntax", "platforms/inlined.js", folder.path());
        command.arg(tier);
        let mut workload = Workload::start(command);
        let mut trace = Trace::attach(&workload);
        workload.ask("report");
        let stall = trace.wait_for("a stall", |it| it.is("stall") && it["ongoing"] == false);
        let scripts = list(&stall["stack"]).iter().filter(|it| it["language"] == "javascript");
        let calls: Vec<_> =
            scripts.take(2).map(|it| (function_of(it), it["inlined"] == true)).collect();
        assert_eq!(calls, [("parseRows", true), ("buildReport", false)], "{tier}");
        assert_eq!(function_of(&stall["culprit"]), "parseRows", "{tier}");
    }
}

#[test]
fn at_least_38_of_40_stalls_are_named_and_none_wrongly() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--expose-gc,--max-semi-space-size=1";
    let mut workload = Workload::start(deno(flags, "culprits/varied.js", folder.path()));
    let mut trace = Trace::attach(&workload);
    // Deno's clock starts with its process, and its answer follows the stall closely.
    let mut plant = |number| {
        let mut truth = plant(&mut workload, number);
        truth["start_ns"] = (now() - truth.int("duration_ns")).into();
        truth
    };
    let truths: Vec<_> = (0..STALLS).map(&mut plant).collect();
    trace.next_boundary(workload.pid);
    let records = trace.finish();

    let (mut named, mut lines) = (0, 0);
    for truth in &truths {
        let stall = records.find_stall(workload.pid, truth);
        let Some(stall) = stall.filter(|it| !it["culprit"].is_null()) else {
            eprintln!("unnamed: {truth}\n{}", stall.map(brief).unwrap_or_default());
            continue;
        };
        let (culprit, both) = (&stall["culprit"], format!("{truth}\n{}", brief(stall)));
        assert_eq!(function_of(culprit), function_of(truth), "{both}");
        assert_eq!(file_of(culprit), file_of(truth), "{both}");
        assert!(culprit["line"].is_null() || culprit["line"] == truth["line"], "{both}");
        (named, lines) = (named + 1, lines + usize::from(!culprit["line"].is_null()));
    }
    let figure = format!("deno: {named} of {STALLS} named, {lines} with a line, none wrongly\n");
    // Written directly, as the test runner hides what a passing test prints.
    std::io::Write::write_all(&mut std::io::stderr(), figure.as_bytes()).unwrap();
    assert!(named >= 38 && lines > 0);
    assert!(records.limit(workload.pid, "partial_stacks").is_some());

    // The planted functions have about equal shares, and nothing else has as much.
    let hot = list(&records.summary(workload.pid)["hot"]);
    let is_planted = |it: &Value| {
        let place = |frame| (function_of(frame), file_of(frame));
        truths.iter().any(|truth| place(truth) == place(&it["culprit"]))
    };
    assert!(hot.iter().take(5).filter(|it| is_planted(it)).count() >= 3, "{hot:?}");
}
