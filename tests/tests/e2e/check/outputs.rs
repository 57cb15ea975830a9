//! What `check` hands to a CI system, and the GitHub Action's script.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use loopscope_tests::*;
use serde_json::json;
use tempfile::TempDir;

/// Its line 3 blocks for as many ms as its argument says, and is hostile to each format. Its
/// output ends in mid-line.
const APP: &str = "\
function nap(ms) {
  const cell = new Int32Array(new SharedArrayBuffer(4));
  Atomics.wait(cell, 0, 0, ms); // ##[error] ]]> <img src=x> ``` \x1b[2J \u{ffff}
}
setTimeout(() => nap(Number(process.argv[2])), 100);
setTimeout(() => process.stdout.write('...'), 200);
";

const ANNOTATION: &str = "::error file=web/a%2Cb.js,line=3,";

/// Prints each test case's name, with the tag and text of what it holds.
const READ_JUNIT: &str = "
import json, sys, xml.etree.ElementTree as xml
cases = xml.parse(sys.argv[1]).iter('testcase')
print(json.dumps({case.get('name'): {it.tag: it.text for it in case} for case in cases}))
";

/// A repository with the app in its folder `web`, where commands run.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        let checkout = Self(TempDir::new().unwrap());
        let mut git = program("git");
        git.args(["init", "--quiet"]).arg(checkout.0.path());
        run(git).assert_status(0);
        fs::create_dir(checkout.path("")).unwrap();
        fs::write(checkout.path("a,b.js"), APP).unwrap();
        checkout
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("web").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn junit(&self) -> Value {
        let mut python = program("python3");
        python.args(["-c", READ_JUNIT]).arg(self.path("junit.xml"));
        let ended = run(python);
        ended.assert_status(0);
        serde_json::from_str(&ended.stdout).unwrap()
    }

    /// The action's script, with what a runner would set for these inputs.
    fn action(&self, inputs: &[(&str, &str)]) -> Command {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let mut script = Command::new("bash");
        script.arg(top.join("deploy/ci/action.sh")).current_dir(self.path(""));
        script.env_remove("SUDO_UID").env("GITHUB_ACTIONS", "true").env("GITHUB_ACTION_PATH", top);
        script.env("GITHUB_WORKSPACE", self.0.path()).env("RUNNER_TEMP", self.0.path());
        script.env("GITHUB_STEP_SUMMARY", self.path("summary.md"));
        script.env("LOOPSCOPE_INPUT_BINARY", loopscope(&[]).get_program());
        script.env("LOOPSCOPE_INPUT_JUNIT", "junit.xml").env("NODE", default_node().path);
        let manifest = fs::read_to_string(top.join("action.yml")).unwrap();
        for (input, value) in inputs {
            let name = format!("LOOPSCOPE_INPUT_{}", input.to_uppercase());
            assert!(manifest.contains(&format!("{name}: ${{{{ inputs.{input} }}}}")), "{input}");
            script.env(name, value);
        }
        script
    }
}

fn workflow_commands(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.trim_start().starts_with("::") || line.contains("##[")).collect()
}

#[test]
fn a_broken_budget_reaches_each_output_with_its_line() {
    let checkout = Checkout::new();
    fs::write(checkout.path("summary.md"), "An earlier step").unwrap();
    let mut check = loopscope(&["check", "--max-stall", "100ms", "--max-stalls", "50", "--github"]);
    check.args(["--junit", "junit.xml", "--markdown", "summary.md", "--"]);
    check.arg(default_node().path).args(["a,b.js", "300"]);
    check.current_dir(checkout.path("")).env_remove("GITHUB_WORKSPACE");
    let ended = run(check);
    ended.assert_status(1);

    let log = &ended.stdout;
    assert!(matches!(workflow_commands(log)[..], [it] if it.starts_with(ANNOTATION)), "{log}");
    assert!(log.contains("\nFailed: max-stall is broken\n") && !log.contains('\x1b'), "{log}");

    let (junit, summary) = (checkout.junit(), checkout.read("summary.md"));
    assert_eq!(junit["max-stalls"], json!({}));
    for text in [log, junit["max-stall"]["failure"].as_str().unwrap(), &summary] {
        assert!(text.contains("nap (web/a,b.js:3:"), "{text}");
        assert!(text.contains("> 3 |   Atomics.wait(cell, 0, 0, ms);"), "{text}");
    }
    assert!(summary.starts_with("An earlier step\n## loopscope check\n"), "{summary}");
    assert!(!summary.contains("<img"), "{summary}");
}

#[test]
fn the_action_fails_with_an_annotation_a_summary_and_junit() {
    let checkout = Checkout::new();
    let inputs = [("command", r#""$NODE" a,b.js 300"#), ("budgets", "--max-stall '100 ms'")];
    let ended = run(checkout.action(&inputs));
    ended.assert_status(1);
    assert!(ended.stdout.lines().any(|line| line.starts_with(ANNOTATION)), "{ended:?}");
    assert!(checkout.read("summary.md").contains("**Failed: max-stall is broken**"));
    assert!(checkout.junit()["max-stall"]["failure"].is_string());
}

#[test]
fn the_action_is_green_only_if_the_command_succeeds() {
    let checkout = Checkout::new();
    fs::write(checkout.path("budgets.toml"), "max-stall = \"10s\"\n").unwrap();
    let action =
        |command| run(checkout.action(&[("command", command), ("config", "budgets.toml")]));

    let ended = action(r#""$NODE" a,b.js 0"#);
    ended.assert_status(0);
    assert!(workflow_commands(&ended.stdout).is_empty(), "{ended:?}");
    assert_eq!(checkout.junit(), json!({"max-stall": {}}));

    let ended = action("\"$NODE\" a,b.js 0\nfalse | cat\ntrue");
    ended.assert_status(2);
    assert!(ended.stdout.contains("::error title=loopscope%3A a command failed::"), "{ended:?}");
    assert!(checkout.junit()["command_failed"]["error"].is_string());
}

#[test]
fn the_action_builds_loopscope_and_hands_it_the_inputs_unexpanded() {
    let checkout = Checkout::new();
    // It "builds" a program that prints its arguments.
    let cargo = r#"#!/bin/bash
        test -f Cargo.lock && out=${!#}/release/loopscope && mkdir -p "${out%/*}" &&
        printf '%s\n' '#!/bin/sh' 'printf "[%s]" "$@"' >"$out" && chmod +x "$out""#;
    fs::write(checkout.path("cargo"), cargo).unwrap();
    fs::set_permissions(checkout.path("cargo"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut action = checkout.action(&[
        ("command", "npm run test:unit"),
        ("flags", "--ignore 'a $(b)'\n--ignore *"),
        ("load", "curl \"localhost:$PORT\""),
        ("baseline", "my base.json"),
        ("junit", ""),
        ("binary", ""),
    ]);
    action.env("PATH", format!("{}:/usr/bin:/bin", checkout.path("").display()));
    action.env_remove("GITHUB_STEP_SUMMARY");
    let ended = run(action);
    ended.assert_status(0);
    let expected = "[check][--ignore][a $(b)][--ignore][*][--baseline=my base.json]\
                    [--load=curl \"localhost:$PORT\"][--][npm][run][test:unit]";
    assert_eq!(ended.stdout.lines().last(), Some(expected));
}

#[test]
fn the_action_names_an_input_that_is_wrong() {
    let checkout = Checkout::new();
    for (input, value) in [("command", " \n"), ("flags", "--ignore 'a"), ("binary", "./absent")] {
        let ended = run(checkout.action(&[("command", "true"), (input, value)]));
        ended.assert_status(2);
        let is_named = ended.stdout.contains(&format!("'{input}'"));
        assert!(ended.stdout.starts_with("::error ") && is_named, "{ended:?}");
    }
}
