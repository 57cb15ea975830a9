//! Baselines, from one checkout to another.

use std::fs;
use std::path::Path;
use std::process::Command;

use loopscope_tests::{Value, program, workload_path};

use super::{assert_status, check_in, gated};

/// The workload in a checkout of its own, under a bundler's name and moved down by some lines.
fn checkout(folder: &Path, name: &str, lines: usize, args: &[&str]) -> Command {
    fs::copy(workload_path("protocol.js"), folder.join("protocol.js")).unwrap();
    let source = fs::read_to_string(workload_path("gated.js")).unwrap();
    fs::write(folder.join(name), "\n".repeat(lines) + &source).unwrap();
    let mut command = Command::new(gated(&[]).get_program());
    command.arg(name).args(args);
    command
}

#[test]
fn a_known_stall_is_matched_in_another_checkout_and_a_new_one_is_named() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let file = first.path().join("baseline.json");
    let flags = |flag| ["--runs", "3", flag, file.to_str().unwrap()];
    let save = |args| {
        check_in(
            first.path(),
            &flags("--save-baseline"),
            Some(&checkout(first.path(), "chunk-5QX2ZK7M.js", 0, args)),
        )
    };
    let moved = checkout(second.path(), "chunk-B7AA31XZ.js", 9, &["block", "150"]);
    let compare = || check_in(second.path(), &flags("--baseline"), Some(&moved));
    let blocker = |verdict: &Value| {
        let mut figures = verdict["comparisons"].as_array().unwrap().iter();
        figures.find(|it| it["findings"][0]["culprit"]["function"] == "blocker").unwrap().clone()
    };

    assert_status(&save(&["block", "150"]), 0);
    let same = compare();
    assert_status(&same, 0);
    assert_eq!(blocker(&same.1)["new"], false);

    assert_status(&save(&["healthy"]), 0);
    let worse = compare();
    assert_status(&worse, 1);
    assert_eq!(
        (&blocker(&worse.1)["new"], &blocker(&worse.1)["regressed"]),
        (&true.into(), &true.into())
    );

    let kept = fs::read(&file).unwrap();
    assert_status(&save(&["fail"]), 2);
    assert_eq!(fs::read(&file).unwrap(), kept, "a failed run replaced the baseline");
}

#[test]
fn files_whose_names_only_look_like_hashes_stay_apart() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["HTTPParser.js", "JSONParser.js", "base64url.js"];
    let mut shell = program("sh");
    shell.args(["-c", r#"for file; do "$0" "$file" block 100; done"#]);
    shell.arg(gated(&[]).get_program()).args(names);
    names.iter().for_each(|name| _ = checkout(folder.path(), name, 0, &[]));
    let flags = ["--runs", "1", "--save-baseline", "baseline.json"];
    assert_status(&check_in(folder.path(), &flags, Some(&shell)), 0);
    let saved: Value =
        serde_json::from_slice(&fs::read(folder.path().join("baseline.json")).unwrap()).unwrap();
    let blockers =
        saved["culprits"].as_array().unwrap().iter().filter(|it| it["function"] == "blocker");
    assert_eq!(blockers.map(|it| &it["file"]).collect::<Vec<_>>(), names);
}

#[test]
fn a_baseline_of_the_first_version_still_opens() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/baseline-1.json");
    let flags = ["--runs", "1", "--baseline", file.to_str().unwrap()];
    let found = check_in(Path::new("/"), &flags, Some(&gated(&["healthy"])));
    assert_status(&found, 0);
    assert_eq!(found.1["comparisons"][0]["figure"], "busy");
}
