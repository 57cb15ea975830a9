//! Advice on real stalls, each beside one that looks like it.

use loopscope_tests::*;

use super::summary_of;

/// A command of the workload, what the summary of its stall must say, and what it must not.
type Case = (&'static str, &'static [&'static str], &'static [&'static str]);

fn assert_advised(mut workload: Workload, cases: &[Case]) {
    let mut trace = Trace::attach_with(&workload, &["--profile", "off"]);
    // Its symbols are indexed after the first interval.
    (0..2).for_each(|_| _ = trace.next_boundary(workload.pid));
    let spans: Vec<_> = cases.iter().map(|(command, ..)| workload.ask(command)).collect();
    trace.next_boundary(workload.pid);
    let (records, mut wrong) = (trace.finish(), String::new());
    for ((command, wanted, unwanted), span) in cases.iter().zip(&spans) {
        let summary = summary_of(&records, records.stall_during(workload.pid, span));
        let has = |words: &&str| summary.contains(words);
        if !wanted.iter().all(has) || unwanted.iter().any(has) {
            wrong += &format!("{command} should say {wanted:?} and not {unwanted:?}:\n{summary}\n");
        }
    }
    drop(records);
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn in_node_a_diagnosis_is_given_only_with_its_evidence() {
    let built = compile("culprits/addon.c", "gcc", &["-shared", "-fPIC"]);
    let addon = std::path::Path::new(built.get_program()).with_file_name("hash.node");
    std::fs::rename(built.get_program(), &addon).unwrap();
    let cases: [Case; 9] = [
        (
            "sortAfterAwait",
            &["One long computation", "at callback in rank ("],
            &["Promise callbacks"],
        ),
        ("awaitInLoop", &["Promise callbacks kept running"], &[]),
        ("oneTick", &["One long computation"], &["kept running"]),
        ("manyTicks", &["The nextTick queue kept running"], &[]),
        ("harmlessPatterns", &["regular expressions"], &["by backtracking"]),
        ("backtracking", &["by backtracking"], &[]),
        ("smallJson", &["serialising JSON"], &["large JSON"]),
        ("largeJson", &["A large JSON value"], &[]),
        (
            "addon",
            &[
                "on CPU in hash_password (hash.node)",
                "at hash_password (hash.node) [",
                "in mix_blocks]",
            ],
            &["HandleApiCall", "0x"],
        ),
    ];
    for_each_node(|node| {
        again_if_paused(|| {
            let mut command = node.command("culprits/alike.js");
            command.arg(&addon);
            assert_advised(Workload::start(command), &cases);
        });
    });
}

#[test]
fn in_python_the_remedies_are_pythons_and_a_line_that_sets_a_collection_off_is_a_bystander() {
    let cases: [Case; 4] = [
        ("backtracking", &["by backtracking"], &[]),
        ("harmless_patterns", &["regular expressions"], &["by backtracking"]),
        ("old_generation", &["a collection set off by", "bystander", "gc.freeze()"], &["--max-"]),
        ("collect", &["asked for a full collection", "in collect (alike.py:"], &["bystander"]),
    ];
    again_if_paused(|| {
        let mut python = web_python();
        python.arg("-B").arg(workload_path("python/alike.py"));
        assert_advised(Workload::start(python), &cases);
    });
}
