//! Recordings and baselines after the usual tools have had them.

use std::process::Command;

use loopscope_tests::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// Runs the tool on the `file` that a shell command has made of a fixture, which is its `$0`.
fn on_changed(fixture: &str, script: &str, args: &[&str]) -> Ended {
    let (folder, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
    shell.args(["-c", script, &format!("{FIXTURES}/{fixture}")]).current_dir(&folder);
    run(shell).assert_status(0);
    let mut tool = loopscope(args);
    tool.current_dir(&folder);
    run(tool)
}

#[test]
fn a_changed_recording_is_read_or_the_cause_and_the_fix_are_named() {
    let report = |script| on_changed("0.1.0.jsonl", script, &["report", "file"]);
    let clean = report(r#"cp "$0" file"#);
    clean.assert_status(0);
    for script in [
        r#"sed 's/^/2026-03-04T05:06:07.123456789Z /' "$0" >file"#,
        r#"sed 's/^/2026-03-04T05:06:07.123456789+01:00 /' "$0" >file"#,
        // These are the fixes that the messages below give.
        r#"jq . "$0" | jq -c . >file"#,
        r#"jq -s . "$0" | jq -c '.[]' >file"#,
    ] {
        assert_eq!(report(script).stdout, clean.stdout, "{script}");
    }
    for (script, words) in [
        (r#"jq . "$0" >file"#, "`jq -c .`"),
        (r#"jq -s . "$0" >file"#, "`jq -c '.[]'`"),
        (r#"jq -sc . "$0" >file"#, "`jq -c '.[]'`"),
        (r#"sed 's|^|[pod/shop/agent] |' "$0" >file"#, "text before its header"),
        (r#"xz -c "$0" >file"#, "packed with xz"),
        (r#"zip -qj a.zip "$0" && mv a.zip file"#, "packed with zip"),
    ] {
        let ended = report(script);
        ended.assert_status(2);
        assert!(ended.stderr.contains(words), "{script}: {}", ended.stderr);
    }
}

#[test]
fn a_gzipped_baseline_is_read_as_the_plain_one_is() {
    let recording = format!("{FIXTURES}/0.1.0.jsonl");
    let args = ["check", "--baseline", "file", "--recording", &recording];
    let check = |script| on_changed("baseline-1.json", script, &args);
    let (plain, zipped) = (check(r#"cp "$0" file"#), check(r#"gzip -c "$0" >file"#));
    assert_ne!(plain.status, Some(2), "{}", plain.stderr);
    assert_eq!((zipped.status, zipped.stderr), (plain.status, plain.stderr));
    assert!(check(r#"xz -c "$0" >file"#).stderr.contains("packed with xz"));
}
