//! Unmodified applications from npm: the culprit is what `node --cpu-prof` finds in another run.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use loopscope_tests::*;

use super::expect::{brief, file_of, function_of, javascript, list};
use super::session::{on_each_build, script};

/// The file and function that a profile has innermost most often in a span, Node's own aside.
fn hottest(profile: &Value, span: &Value) -> (String, String) {
    let nodes = list(&profile["nodes"]);
    let frames: BTreeMap<_, _> = nodes.iter().map(|n| (n.int("id"), &n["callFrame"])).collect();
    let parents: BTreeMap<_, _> = nodes
        .iter()
        .flat_map(|n| list(&n["children"]).iter().map(|id| (id.as_i64().unwrap(), n.int("id"))))
        .collect();

    let mut counts = BTreeMap::<_, u32>::new();
    let mut micros = profile.int("startTime");
    for (id, delta) in list(&profile["samples"]).iter().zip(list(&profile["timeDeltas"])) {
        micros += delta.as_i64().unwrap();
        let innermost = std::iter::successors(id.as_i64(), |id| parents.get(id).copied())
            .map(|id| frames[&id])
            .find_map(|f| Some((f.text("url").strip_prefix("file://")?, f.text("functionName"))));
        if let Some(innermost) = innermost
            && (span.start()..span.end()).contains(&(micros * 1000))
        {
            *counts.entry(innermost).or_default() += 1;
        }
    }
    let top = counts.into_iter().max_by_key(|(_, count)| *count).expect("the span has samples");
    (top.0.0.to_owned(), top.0.1.to_owned())
}

/// `start` gives the application's command, from Node flags and a scratch folder.
fn agrees_with_the_profiler(package: &str, start: impl Fn(&[&str], &str) -> Command) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().to_str().unwrap();
    let flags = ["--cpu-prof", "--cpu-prof-name=profile", &format!("--cpu-prof-dir={folder}")];
    let mut profiled = Workload::start(start(&flags, folder));
    profiled.ask("prepare");
    let span = profiled.ask("work");
    profiled.process.close_stdin();
    profiled.process.wait().assert_status(0);
    let profile = serde_json::from_slice(&fs::read(scratch.path().join("profile")).unwrap());
    let (file, function) = hottest(&profile.unwrap(), &span);
    eprintln!("the profiler finds {function} in {file}");

    let mut traced = Workload::start(start(&[], folder));
    traced.ask("prepare");
    let mut trace = Trace::attach(&traced);
    let span = traced.ask("work");
    trace.next_boundary(traced.pid);
    let mut stalls: Vec<_> = trace.finish().stalls(traced.pid).into_iter().cloned().collect();
    stalls.retain(|stall| span.start() < stall.end() && stall.start() < span.end());

    assert!(!stalls.is_empty(), "no stall during {span}");
    for stall in &stalls {
        // V8 may drop the optimised code as the work ends. A last stall that is only just over the
        // threshold is read after that, and its partial stacks support no culprit.
        let is_read_late = stall.end() == stalls[stalls.len() - 1].end()
            && stalls.len() > 1
            && stall.int("duration_ns") < 75 * MS
            && stall["culprit"].is_null()
            && javascript(&stall["stack"]).any(|frame| frame["line"].is_null());
        let innermost = javascript(&stall["stack"]).next().filter(|_| is_read_late);
        let culprit = innermost.unwrap_or(&stall["culprit"]);
        let named = (file_of(culprit), function_of(culprit));
        assert_eq!(named, (&*file, &*function), "{}", brief(stall));
        assert_eq!(culprit["package"], package);
    }
}

#[test]
fn express_hashing_with_bcryptjs_blames_the_package_as_the_profiler_does() {
    on_each_build(|node| {
        agrees_with_the_profiler("bcryptjs", |flags, _| script(node, flags, "signup.js", ""));
    });
}

#[test]
fn the_typescript_language_server_blames_what_the_profiler_does() {
    let node = default_node();
    again_if_paused(|| {
        agrees_with_the_profiler("typescript", |flags, folder| {
            let mut command = script(&node, &[], "editor.js", folder);
            command.args(flags);
            command
        })
    });
}
