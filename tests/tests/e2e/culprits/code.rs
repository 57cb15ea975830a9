//! Stalls in JavaScript: every kind of function, every tier, the queues and worker threads.

use std::process::Command;

use loopscope_tests::*;

use super::expect::{Planted, function_of, javascript, list};
use super::hostile::{OVERSIZED, assert_modest_memory};
use super::session::{Case, Failures, Session, on_each_build, script};

fn is_named(planted: &Planted) {
    planted.has_cause("cpu").blames_the_site().shows_the_callers();
}

fn is_named_outside_the_queues(planted: &Planted) {
    is_named(planted);
    assert!(planted.stall["queue"].is_null());
}

fn is_seen_in_queue_while_it_lasts(planted: &Planted, queue: &str) {
    assert_eq!(planted.stall["queue"], queue);
    assert_eq!(function_of(&planted.stall["culprit"]), "step");
    let mut reports = planted.records.of_type("stall").filter(|r| r["id"] == planted.stall["id"]);
    assert!(reports.any(|r| r["ongoing"] == true && r["queue"] == queue), "no ongoing report");
}

fn is_on_the_worker_alone(planted: &Planted) {
    is_named(planted);
    let (from, to) = (planted.truth.start(), planted.truth.end());
    let main = planted.records.stalls(planted.stall.id("pid"));
    assert!(!main.iter().any(|stall| stall.start() < to && from < stall.end()), "main is fine");
}

#[test]
fn every_kind_of_function_is_named_and_deep_recursion_and_huge_names_are_cut_short() {
    let kinds: &[Case] = &[
        ("commonjs", is_named_outside_the_queues),
        ("module", is_named_outside_the_queues),
        ("method", is_named),
        ("construct", is_named),
        ("anonymous", is_named),
        ("async", is_named),
        ("latin1", is_named),
        ("utf16", is_named),
        ("regexp", is_named),
        ("nextTick", |planted| is_seen_in_queue_while_it_lasts(planted, "next_tick")),
        ("promises", |planted| is_seen_in_queue_while_it_lasts(planted, "microtask")),
        ("worker", is_on_the_worker_alone),
    ];
    let cases = [kinds, &OVERSIZED].concat();
    on_each_build(|node| {
        let mut session = Session::start(node, &[], "code.js");
        let answers = session.plant(&cases);
        assert_modest_memory(&session.trace);
        session.check(&cases, answers);
    });
}

fn is_inlined_into_its_caller(planted: &Planted) {
    planted.blames_the_site();
    let frames: Vec<_> = javascript(&planted.stall["stack"]).collect();
    assert_eq!(frames[0]["inlined"], true);
    assert_eq!([frames[0], frames[1]].map(function_of), ["scramble", "scrambleAll"]);
}

/// The flags that make each tier the highest.
const TIERS: [(&str, &[&str]); 4] = [
    ("interpreted", &["--no-opt", "--no-maglev", "--no-sparkplug"]),
    ("baseline", &["--no-opt", "--no-maglev", "--always-sparkplug"]),
    ("maglev", &["--no-opt", "--maglev"]),
    ("turbofan", &["--no-maglev"]),
];

fn start_in_each_tier(node: &Node) -> Vec<(&'static str, Workload)> {
    let mut ask = Command::new(&node.path);
    ask.args(["--print", "process.config.variables.v8_enable_maglev"]);
    let has_maglev = run(ask).stdout.trim() == "1";
    let applies = |word: &&str| has_maglev || !word.ends_with("maglev");
    let start = |(tier, flags): (&'static str, &[&str])| {
        let flags: Vec<_> = flags.iter().copied().filter(applies).collect();
        (tier, Workload::start(script(node, &flags, "code.js", "")))
    };
    TIERS.into_iter().filter(|(tier, _)| applies(tier)).map(start).collect()
}

#[test]
fn the_line_is_right_in_every_tier_and_in_inlined_code() {
    on_each_build(|node| {
        let mut tiers = start_in_each_tier(node);
        let mut command = Trace::command(&[]);
        command.args(tiers.iter().map(|(_, workload)| workload.pid.to_string()));
        let mut trace = Trace::spawn(command);
        tiers.iter().for_each(|(_, workload)| _ = trace.wait_for_loop(workload.pid));
        // With one CPU, the first stall shares it with the indexing of Node's symbols.
        tiers[0].1.ask("warm");
        let answers: Vec<_> = tiers.iter_mut().map(|(_, workload)| workload.ask("warm")).collect();
        let inlined = tiers.last_mut().unwrap().1.ask("inlined");
        let records = trace.finish();

        let mut failures = Failures::default();
        let mut check = |name: &str, workload, truth, holds: fn(&Planted)| {
            failures.catch(name, || {
                let planted = Planted::find(&records, workload, truth);
                holds(&planted);
                let stacks = list(&planted.stall["stacks"]);
                assert_eq!(stacks[0]["stack"], planted.stall["stack"], "the heaviest is first");
            });
        };
        for ((tier, workload), truth) in tiers.iter().zip(&answers) {
            check(tier, workload, truth, is_named);
        }
        check("inlined", &tiers.last().unwrap().1, &inlined, is_inlined_into_its_caller);
        drop(records);
        failures.assert_none();
    });
}
