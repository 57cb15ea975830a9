//! Where a busy loop's time goes.

mod cases;
mod outputs;
mod shares;

use loopscope_tests::{Fields, Value};

/// Enough samples for a share in a second or two.
const OFTEN: [&str; 4] = ["--profile", "1000", "--overhead", "20%"];

/// The share that a summary gives the functions of this name.
fn share_of(summary: &Value, function: &str) -> f64 {
    let hot = summary["hot"].as_array().into_iter().flatten();
    let is_it = |it: &&Value| it["culprit"]["function"] == function;
    hot.filter(is_it).map(|it| it["share"].as_f64().unwrap()).sum()
}

/// The shares are those of `truth`, which has a time or a count for each function.
#[track_caller]
fn assert_shares(summary: &Value, truth: &Value, tolerance: f64) {
    let functions = truth.as_object().unwrap().keys();
    let whole: i64 = functions.clone().map(|function| truth.int(function)).sum();
    for function in functions.filter(|it| *it != "other") {
        let (found, expected) =
            (share_of(summary, function), truth.int(function) as f64 / whole as f64);
        assert!(
            (found - expected).abs() < tolerance,
            "{function}: {found:.3} for {expected:.3} in {}",
            summary["hot"]
        );
    }
}
