//! How often the culprit is right, over many stalls in varied code. See `docs/measurements.md`.

use loopscope_tests::*;

use super::expect::{brief, file_of, function_of};
use super::session::Session;

const STALLS: usize = 240;

/// A small young generation is collected many times in each stall, and moves what survives.
const FLAGS: [&str; 2] = ["--expose-gc", "--max-semi-space-size=1"];

/// Numbers this far apart give the same kind of stall, under another name.
const PERIOD: usize = 120_120;
const MOST_TRIES: usize = 5;

/// A stall this short that waits long for a CPU has too little time of its own for a culprit. So
/// one that, by the kernel's own count, waited for a third of its time is planted again.
pub fn plant(workload: &mut Workload, number: usize) -> Value {
    let mut ask = |attempt| workload.ask(&format!("stall {}", number + attempt * PERIOD));
    let had_a_cpu = |truth: &Value| truth.int("waited_ns") * 3 < truth.int("duration_ns");
    (1..MOST_TRIES)
        .map(|attempt| ask(attempt - 1))
        .find(had_a_cpu)
        .unwrap_or_else(|| ask(MOST_TRIES))
}

#[test]
fn at_least_98_in_100_culprits_are_right_and_none_is_wrong() {
    let mut builds = 0;
    for_each_node(|_| builds += 1);
    let (mut planted, mut right, mut wrong) = (0, 0, 0);
    for_each_node(|node| {
        let mut session = Session::start(node, &FLAGS, "varied.js");
        let numbers = planted..planted + STALLS.div_ceil(builds);
        planted = numbers.end;
        let truths: Vec<_> = numbers.map(|n| plant(&mut session.workload, n)).collect();
        let (workload, records) = session.finish();

        for truth in &truths {
            assert!(truth.int("duration_ns") >= 60 * MS);
            let Some(stall) = records.find_stall(workload.pid, truth) else {
                eprintln!("missed: {truth}");
                continue;
            };
            let culprit = &stall["culprit"];
            if culprit.is_null() {
                eprintln!("unnamed: {truth}\n{}", brief(stall));
            } else if (function_of(culprit), file_of(culprit))
                == (function_of(truth), file_of(truth))
            {
                right += 1;
            } else {
                eprintln!("wrong: {truth}\n{}", brief(stall));
                wrong += 1;
            }
        }
    });

    let (unnamed, percent) = (planted - right - wrong, 100.0 * right as f64 / planted as f64);
    let figure = format!(
        "accuracy: {right} of {planted} right ({percent:.1}%), {wrong} wrong, {unnamed} unnamed, \
         on {builds} Node builds at level {}\n",
        level()
    );
    // Written directly, as the test runner hides what a passing test prints.
    std::io::Write::write_all(&mut std::io::stderr(), figure.as_bytes()).unwrap();
    assert_eq!(wrong, 0, "{figure}");
    assert!(percent >= 98.0, "{figure}");
}
