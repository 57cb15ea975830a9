//! A process that is already in `while (true)` when the tool attaches.

use std::fs;

use loopscope_tests::*;

use super::expect::{brief, file_of, function_of};
use super::session::{on_each_build, script};

/// The line of `endless.js` that ends with the place's name.
pub fn line_of(place: &str) -> usize {
    let source = fs::read_to_string(workload_path("culprits/endless.js")).unwrap();
    source.lines().position(|line| line.ends_with(&format!("// {place}"))).unwrap() + 1
}

fn is_named_within_a_second(place: &str, function: &str) {
    on_each_build(|node| {
        let hung = Workload::start(script(node, &[], "endless.js", place));
        // The default interval, as a user would have it.
        let mut trace = Trace::attach_with(&hung, &["--interval", "1s"]);
        // Loading the probes takes as long as the machine needs, and has a benchmark.
        let started = now();
        let stall = trace.wait_for("a culprit", |r| r.is("stall") && !r["culprit"].is_null());
        let took = now() - started;
        drop(hung);
        drop(trace);

        let culprit = &stall["culprit"];
        assert_eq!(stall["ongoing"], true);
        assert_eq!(stall["startup"], place == "top-level");
        assert_eq!(function_of(culprit), function, "{}", brief(&stall));
        assert_eq!(file_of(culprit), workload_path("culprits/endless.js").to_str().unwrap());
        assert_eq!(culprit["line"], line_of(place), "{}", brief(&stall));
        eprintln!("named after {} ms", took / MS);
        assert!(took < 1000 * MS, "it was named after {} ms", took / MS);
    });
}

#[test]
fn a_hung_callback_is_named_within_a_second() {
    is_named_within_a_second("callback", "neverReturns");
}

#[test]
fn hung_top_level_code_is_named_within_a_second() {
    is_named_within_a_second("top-level", "");
}
