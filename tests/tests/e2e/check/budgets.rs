//! Each budget, and each way of not passing by accident.

use std::fs;
use std::path::Path;

use loopscope_tests::{MS, program, under, workload_path};

use super::{assert_status, check, check_in, gated, told};

#[test]
fn a_block_in_a_descendant_breaks_the_budget_at_its_line() {
    let mut shell = program("sh");
    shell.args(["-c", "echo noise; \"$@\"; true", "sh"]);
    let found = check(
        &["--max-stall", "100ms", "--max-stalls", "1"],
        &under(shell, &gated(&["block", "200"])),
    );
    assert_status(&found, 1);
    let (longest, count) = (&found.1["budgets"][0], &found.1["budgets"][1]);
    let culprit = &longest["findings"][0]["culprit"];
    assert_eq!(
        (&culprit["function"], &culprit["line"]),
        (&"blocker".into(), &told(&found.0)["line"])
    );
    assert!(longest["wall"]["ns"].as_i64() >= Some(200 * MS), "{longest}");
    assert_eq!((&count["measured"]["count"], &count["broken"]), (&1.into(), &false.into()));
}

#[test]
fn a_stopped_process_passes_unless_held_time_is_included() {
    let found = check(&["--max-stall", "150ms"], &gated(&["stop"]));
    assert_status(&found, 0);
    assert!(found.1["budgets"][0]["wall"]["ns"].as_i64() >= Some(300 * MS), "{}", found.1);
    assert_status(&check(&["--max-stall", "150ms", "--include", "held"], &gated(&["stop"])), 1);
}

#[test]
fn a_read_of_an_open_file_breaks_the_budget_even_as_the_last_act_of_its_process() {
    let found = check(&["--no-sync-io"], &gated(&["read"]));
    assert_status(&found, 1);
    assert_eq!(found.1["budgets"][0]["measured"]["count"], 1, "{}", found.1);
}

#[test]
fn a_late_import_in_python_is_loading_and_a_look_at_a_file_is_not() {
    for (deed, status) in [("import", 0), ("look", 1)] {
        let mut python = program("python3");
        python.arg(workload_path("gated.py")).arg(deed);
        assert_status(&check(&["--no-sync-io"], &python), status);
    }
}

#[test]
fn a_spin_and_a_full_pool_break_their_own_budgets_only() {
    let flags = ["--max-utilization", "60%", "--max-waste", "10%", "--max-pool-wait", "20ms"];
    for (behaviour, expected) in
        [("healthy", [false; 3]), ("spin", [true, true, false]), ("pool", [false, false, true])]
    {
        let found = check(&flags, &gated(&[behaviour]));
        assert_eq!(
            [0, 1, 2].map(|at| found.1["budgets"][at]["broken"] == true),
            expected,
            "{}",
            found.1
        );
        assert_status(&found, expected.contains(&true).into());
    }
}

#[test]
fn the_file_in_the_current_folder_sets_budgets_and_allows_known_stalls() {
    let folder = tempfile::tempdir().unwrap();
    let with = |text: &str| {
        fs::write(folder.path().join("loopscope.toml"), text).unwrap();
        check_in(folder.path(), &[], Some(&gated(&["block", "200"])))
    };
    assert_status(&with("\u{feff}max-stall = 0.1s\r\n"), 1);
    let allowed =
        with("max-stall = \"100ms\"\n[[allow]]\nfunction = \"blocker\"\nreason = \"a test\"");
    assert_status(&allowed, 0);
    assert!(allowed.1["set_apart"].as_array().unwrap().iter().any(|it| it["reason"] == "a test"));
    let misspelt = with("\nmax-stal = \"100ms\"");
    assert_status(&misspelt, 2);
    assert!(
        misspelt
            .0
            .stderr
            .contains("line 2: max-stal: there is no such key; did you mean max-stall?")
    );
}

#[test]
fn nothing_passes_by_accident() {
    for (flags, command, status, message) in [
        (&[][..], gated(&["healthy"]), 2, "no budget"),
        (&["--timeout", "20s"], gated(&["healthy"]), 2, "no budget"),
        (&["--max-stall", "1s"], gated(&["fail"]), 2, "exited with status 7"),
        (&["--max-stall", "1s"], program("true"), 3, "no event loop was seen"),
        (&["--max-stall", "1s", "--warmup", "1m"], gated(&["healthy"]), 3, "shorten --warmup"),
        (&["--baseline", "none.json"], gated(&["healthy"]), 2, "--save-baseline"),
    ] {
        let found = check(flags, &command);
        assert_status(&found, status);
        assert!(found.0.stderr.contains(message), "{}", found.0.stderr);
    }
}

#[test]
fn a_timeout_ends_a_hang_and_shows_its_stack() {
    let found = check(&["--max-lag-p50", "1m", "--timeout", "3s"], &gated(&["hang"]));
    assert_status(&found, 1);
    let (hang, facts) = (&found.1["problems"][0]["findings"][0], told(&found.0));
    assert_eq!(hang["culprit"]["line"], facts["line"], "{hang}");
    assert!(hang["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == "hang"));
    assert!(!Path::new(&format!("/proc/{}", facts["pid"])).exists(), "it was left running");

    let idle = check(&["--max-stall", "1s", "--timeout", "2s"], &gated(&["linger"]));
    assert_status(&idle, 1);
    assert!(idle.0.stderr.contains("no loop was blocked"), "{}", idle.0.stderr);
}
