//! The gate on Records that are made up, so that each right answer is known exactly.

use std::collections::BTreeMap;

use loopscope_common::histogram::{index, lower_bound};
use proptest::prelude::*;

use super::baseline::Baseline;
use super::checkout::Checkout;
use super::judge::Judge;
use super::rules::tests::rules;
use super::run::observe::Observer;
use super::run::{Run, attribution};
use super::verdict::{Amount, Outcome, ProblemKind, Verdict};
use crate::record::*;
use crate::stack::package::package_of;

const MS: u64 = 1_000_000;
const LOADING: &str = "top@/app/a.js require@node:internal/modules/helpers test@/app/a.test.js";

/// Stacks are written innermost first, as `function@file`.
fn stall(stacks: &[(&str, u64)], preempted_ms: u64) -> Stall {
    let frame = |text: &str| {
        let (function, file) = text.split_once('@').unwrap();
        let (function, package, file) =
            (Some(function.into()), package_of(file), Some(file.into()));
        Frame {
            function,
            file,
            package,
            line: Some(7),
            language: Language::Javascript,
            ..Frame::default()
        }
    };
    let weighted = |&(stack, ms): &(&str, u64)| WeightedStack {
        weight_ns: ms * MS,
        samples: 2,
        stack: stack.split_whitespace().map(frame).collect(),
    };
    let stacks: Vec<_> = stacks.iter().map(weighted).collect();
    let cpu_ns: u64 = stacks.iter().map(|it| it.weight_ns).sum();
    Stall {
        duration_ns: cpu_ns + preempted_ms * MS,
        causes_ns: [(Cause::Cpu, cpu_ns), (Cause::Preempted, preempted_ms * MS)].into(),
        culprit: stacks
            .first()
            .and_then(|it| it.stack.first().cloned())
            .filter(|_| preempted_ms == 0),
        stacks: Some(stacks),
        ..Stall::default()
    }
}

/// Ten seconds of a loop that serves 1,000 requests, and has these stalls one a second.
fn records(request_us: u64, stalls: Vec<Stall>) -> Vec<Record> {
    let histogram = |lengths: Vec<u64>| {
        let mut buckets = BTreeMap::<_, Bucket>::new();
        for ns in lengths.into_iter().chain([request_us * 1000; 1000]) {
            let bucket = buckets.entry(index(ns)).or_insert(Bucket(lower_bound(index(ns)), 0, 0));
            (bucket.1, bucket.2) = (bucket.1 + 1, bucket.2 + ns);
        }
        buckets.into_values().collect::<Vec<_>>()
    };
    let figures = Figures {
        duration_ns: 10_000 * MS,
        poll_wait_ns: 1,
        stretches: histogram(stalls.iter().map(|it| it.duration_ns).collect()),
        own_stretches: Some(histogram(stalls.iter().map(|it| it.causes_ns[&Cause::Cpu]).collect())),
        lag_ns: Some(Percentiles::default()),
        own_lag_ns: Some(Percentiles::default()),
        calls: Some(Calls { events: 1000, ..Calls::default() }),
        ..Figures::default()
    };
    let summary =
        Summary { figures: figures.clone(), stalls: stalls.len() as u64, ..Summary::default() };
    let record = |offset_ns, body| Record { body, time: jiff::Timestamp::UNIX_EPOCH, offset_ns };
    let mut all = vec![
        record(0, Body::Header(Header { threshold_ns: 10 * MS, ..Header::default() })),
        record(
            0,
            Body::Process(Process {
                name: "node a.js".into(),
                layers: vec!["stacks".into()],
                ..Process::default()
            }),
        ),
        record(0, Body::Interval(Box::new(Interval { figures, ..Interval::default() }))),
    ];
    all.extend(
        (0..)
            .zip(stalls)
            .map(|(id, it)| record(id * 1000 * MS, Body::Stall(Box::new(Stall { id, ..it })))),
    );
    all.push(record(0, Body::Summary(Box::new(summary))));
    all
}

fn judged(config: &str, runs: &[Vec<Record>], baseline: Option<&Baseline>) -> (Verdict, Baseline) {
    let (rules, checkout) = (rules(config).unwrap(), Checkout("/app".into()));
    let observe = |records: &Vec<Record>| {
        let mut observer = Observer::new(&rules);
        records.iter().for_each(|record| observer.note(record));
        observer.finish()
    };
    let runs: Vec<Run> = runs.iter().map(observe).collect();
    let judge = Judge { rules: &rules, baseline, saves_baseline: false, checkout: &checkout };
    (judge.verdict(String::new(), &runs), Baseline::of(&runs, &rules, &checkout))
}

fn verdict(config: &str, stalls: Vec<Stall>) -> Verdict {
    judged(config, &[records(1000, stalls)], None).0
}

fn longest_ms(config: &str, stall: Stall) -> u64 {
    match verdict(&format!("max-stall = 100ms\n{config}"), vec![stall]).budgets[0].measured {
        Some(Amount::Ns(ns)) => ns / MS,
        other => panic!("{other:?}"),
    }
}

#[test]
fn preempted_time_is_shown_and_judged_only_on_request() {
    let preempted = || stall(&[("work@/app/a.js", 40)], 300);
    let budget = &verdict("max-stall = 100ms", vec![preempted()]).budgets[0];
    assert_eq!(
        (budget.measured, budget.wall),
        (Some(Amount::Ns(40 * MS)), Some(Amount::Ns(340 * MS)))
    );
    assert_eq!(longest_ms("include = \"held\"", preempted()), 340);
}

#[test]
fn a_block_is_found_inside_a_stretch_that_mostly_loads_modules() {
    let found = verdict(
        "max-stall = 100ms",
        vec![stall(&[(LOADING, 800), ("route@/app/src/r.js", 150)], 0)],
    );
    let finding = &found.budgets[0].findings[0];
    assert_eq!((found.exit_status(), finding.worst_ns), (1, Some(150 * MS)));
    assert_eq!(finding.path.as_deref(), Some("src/r.js"));
}

#[test]
fn one_late_sample_in_seconds_of_loading_is_no_stall() {
    let ending_in = |ms| stall(&[(LOADING, 7000), ("route@/app/src/r.js", ms)], 0);
    assert_eq!([longest_ms("", ending_in(110)), longest_ms("", ending_in(220))], [30, 140]);
}

#[test]
fn time_is_set_apart_by_whose_it_is() {
    let allow = "[[allow]]\nfunction = \"login\"\nreason = \"known\"";
    for (stack, config, expected) in [
        (LOADING, "", 1),
        (LOADING, "include = [\"loading\"]", 200),
        ("equals@/app/node_modules/expect/a.js test@/app/a.test.js", "", 1),
        ("test@/app/a.test.js call@/app/node_modules/jest-circus/a.js", "", 200),
        ("parse@/app/node_modules/body-parser/a.js", "", 200),
        ("parse@/app/node_modules/jsdom/a.js clean@/app/a.js", "", 200),
        ("atob@node:internal/bootstrap/web/exposed-wildcard decode@/app/a.js", "", 200),
        (
            "hash@/app/node_modules/bcryptjs/a.js spy@/app/node_modules/jest-mock/a.js t@/app/a.js",
            "",
            200,
        ),
        ("hash@/app/node_modules/bcryptjs/a.js login@/app/a.js", allow, 1),
        ("relogin@/app/a.js", allow, 200),
        ("work@/app/a.js", "warmup = 150ms", 50),
    ] {
        assert_eq!(longest_ms(config, stall(&[(stack, 200)], 0)), expected, "{stack} {config}");
    }
    let startup = || Stall { startup: true, ..stall(&[(LOADING, 200)], 0) };
    assert_eq!(
        [longest_ms("", startup()), longest_ms("include = \"startup\"", startup())],
        [1, 200]
    );
}

#[test]
fn saturation_counts_in_lag_and_not_as_a_stall() {
    let busy = Stall { saturated: true, ..stall(&[("work@/app/a.js", 600)], 0) };
    let found = verdict("max-stall = 100ms\nmax-stalls = 0\nmax-lag-p99 = 100ms", vec![busy]);
    assert_eq!(found.budgets.iter().map(|it| it.broken).collect::<Vec<_>>(), [false, false, true]);
    // Of 10 s, the worst 1% are the first 100 ms of the stall.
    assert_eq!(found.budgets[2].measured, Some(Amount::Ns(500 * MS)));
}

#[test]
fn loading_is_taken_out_of_lag_and_utilization() {
    let found =
        verdict("max-lag-p99 = 5ms\nmax-utilization = 15%", vec![stall(&[(LOADING, 2000)], 0)]);
    assert_eq!(
        (found.outcome, found.budgets[1].measured),
        (Outcome::Passed, Some(Amount::Share(1.0 / 8.0)))
    );
}

#[test]
fn a_missing_record_or_figure_never_passes() {
    let whole = records(1000, vec![stall(&[("work@/app/a.js", 20)], 0)]);
    let problem = |config: &str, records: Vec<Record>| {
        let found = judged(config, &[records], None).0;
        (found.exit_status(), found.problems.last().map(|it| it.kind))
    };
    assert_eq!(problem("max-stall = 1s", whole.clone()), (0, None));
    for line in 2..whole.len() {
        let mut damaged = whole.clone();
        damaged.remove(line);
        assert_eq!(problem("max-stall = 1s", damaged), (3, Some(ProblemKind::LostData)), "{line}");
    }
    for config in ["max-waste = 5%", "no-sync-io = true", "max-pool-wait = 1s"] {
        assert_eq!(problem(config, whole.clone()), (3, Some(ProblemKind::NotMeasured)), "{config}");
    }
    assert_eq!(problem("", whole.clone()), (2, Some(ProblemKind::NoBudget)));
    assert_eq!(problem("max-stall = 1s\nignore = \"a.js\"", whole), (3, Some(ProblemKind::NoLoop)));
}

/// Opens `path` three times, from a stack that names a culprit or not.
fn call(path: &str, stack: &str, has_culprit: bool) -> SyncIo {
    let stack = stall(&[(stack, 1)], 0).stacks.unwrap().remove(0).stack;
    SyncIo {
        calls: 3,
        detail: Some(Detail { path: Some(path.into()), ..Detail::default() }),
        culprit: stack.last().filter(|_| has_culprit).cloned(),
        stack: (!stack.is_empty()).then_some(stack),
        ..SyncIo::default()
    }
}

fn with_call(runtime: Runtime, path: &str, stack: &str, has_culprit: bool) -> Verdict {
    with_calls(runtime, vec![call(path, stack, has_culprit)])
}

fn with_calls(runtime: Runtime, calls: Vec<SyncIo>) -> Verdict {
    let mut records = records(1000, Vec::new());
    for record in &mut records {
        match &mut record.body {
            Body::Header(header) => header.sync_io = true,
            Body::Process(process) => process.runtime = runtime,
            _ => {}
        }
    }
    for io in calls.into_iter().rev() {
        records.insert(3, Record { body: Body::SyncIo(Box::new(io)), ..records[0].clone() });
    }
    judged("no-sync-io = true", &[records], None).0
}

#[test]
fn a_call_with_no_known_owner_is_counted_and_told_but_not_blamed() {
    for (path, stack) in [("node_modules/a", ""), ("a.js", "openSync@node:fs")] {
        let found = with_call(Runtime::Node, path, stack, false);
        assert_eq!((found.exit_status(), found.unattributed()), (0, Some(3)), "{path}");
        let table = crate::check::render::table(&found);
        assert!(table.contains("1 budget kept; 3 synchronous calls not attributed"), "{table}");
    }
}

#[test]
fn a_call_with_no_stack_breaks_the_budget_unless_a_test_runner_may_have_made_it() {
    let alone = with_call(Runtime::Node, "a.snap", "", false);
    assert_eq!((alone.exit_status(), alone.unattributed()), (1, None));
    let runner = call("a.snap", "openSync@node:fs write@node:internal/test_runner/snapshot", true);
    let beside = with_calls(Runtime::Node, vec![runner, call("a.snap", "", false)]);
    assert_eq!((beside.exit_status(), beside.unattributed()), (0, Some(3)));
}

#[test]
fn a_call_that_names_no_file_is_in_doubt_only_after_a_module_was_loaded() {
    let on_fd = Detail { fd: Some(20), ..Detail::default() };
    let on_link =
        Detail { syscall: Some("readlink".into()), path: Some("/a".into()), ..Detail::default() };
    for detail in [on_fd, on_link] {
        let last = SyncIo { detail: Some(detail), ..call("", "", false) };
        for (runtime, load, unattributed) in [
            (Runtime::Node, call("a.js", LOADING, true), 3),
            (Runtime::Node, call("a.js", "", false), 6),
            (Runtime::Python, call("a.py", "", false), 3),
        ] {
            let outcome = |calls| {
                let found = with_calls(runtime, calls);
                (found.exit_status(), found.unattributed())
            };
            let at_startup = SyncIo { startup: true, ..load.clone() };
            assert_eq!(outcome(vec![last.clone()]), (1, None));
            assert_eq!(outcome(vec![at_startup, last.clone()]), (1, None));
            assert_eq!(outcome(vec![load, last.clone()]), (0, Some(unattributed)));
        }
    }
}

#[test]
fn a_call_is_judged_by_its_stack_and_in_python_by_its_path() {
    for (runtime, path, stack, status) in [
        (Runtime::Node, "node_modules/a.js", "openSync@node:fs quote@/app/a.js", 1),
        (Runtime::Node, "a.txt", LOADING, 0),
        (Runtime::Python, "a.txt", "", 1),
        (Runtime::Python, "a.py", "", 0),
    ] {
        let found = with_call(runtime, path, stack, true);
        assert_eq!((found.exit_status(), found.unattributed()), (status, None), "{path} {stack}");
    }
}

/// The figures that regress from one set of three runs to another, with their culprits.
fn regressions(before: (u64, &[(&str, u64)]), after: (u64, &[(&str, u64)])) -> Vec<String> {
    let runs = |(request_us, stalls): (u64, &[(&str, u64)])| {
        let stalls: Vec<_> = stalls.iter().map(|&it| stall(&[it], 0)).collect();
        [97, 100, 104].map(|percent| records(request_us * percent / 100, stalls.clone()))
    };
    let baseline = Baseline::parse(&judged("", &runs(before), None).1.text()).unwrap();
    let regressed = judged("", &runs(after), Some(&baseline))
        .0
        .comparisons
        .into_iter()
        .filter(|it| it.regressed);
    let name = |it: super::verdict::Compared| match it
        .findings
        .first()
        .and_then(|it| it.culprit.clone()?.function)
    {
        Some(function) => format!("{} {function}", if it.new { "new" } else { "worse" }),
        None => it.figure.into(),
    };
    regressed.map(name).collect()
}

#[test]
fn a_regression_needs_an_effect_and_is_named() {
    let known = ("known@/app/dist/chunk-5QX2ZK7M.js", 40);
    assert_eq!(regressions((1000, &[known]), (1500, &[known])), ["busy-per-event"]);
    assert_eq!(
        regressions((1000, &[known]), (1000, &[known, ("fresh@/app/a.js", 30)])),
        ["new fresh"]
    );
    assert_eq!(regressions((1000, &[known]), (1000, &[(known.0, 80)])), ["worse known"]);
    for harmless in [
        (1100, known),
        (1000, ("known@/other/checkout/dist/vendor-B7AA31XZ.js", 40)),
        (1000, ("renamed@/app/a.js", 40)),
        (500, (known.0, 11)),
    ] {
        assert_eq!(
            regressions((1000, &[known]), (harmless.0, &[harmless.1])),
            [""; 0],
            "{harmless:?}"
        );
    }
    assert_eq!(regressions((1000, &[]), (1000, &[("hovering@/app/a.js", 11); 8])), [""; 0]);
}

#[test]
fn a_slower_cpu_is_no_regression_and_a_faster_one_hides_none() {
    let runs = |request_us, prepare_ns: u64| {
        let mut records = records(request_us, Vec::new());
        let Body::Interval(interval) = &mut records[2].body else { panic!() };
        interval.figures.iterations = Some(1000);
        interval.figures.phases_ns =
            Some([(Phase::Prepare, prepare_ns * 1000)].into_iter().collect());
        records.insert(2, Record { body: Body::Loop(Loop::default()), ..records[0].clone() });
        vec![records; 3]
    };
    let baseline = judged("", &runs(1000, 2000), None).1;
    let outcome = |us, ns| judged("", &runs(us, ns), Some(&baseline)).0.outcome;
    assert_eq!([outcome(1400, 2800), outcome(1100, 1500)], [Outcome::Passed, Outcome::Failed]);
}

#[test]
fn a_baseline_has_a_figure_a_line_and_refuses_a_later_version() {
    let runs = [1000, 1500].map(|us| records(us, vec![stall(&[("known@/app/src/a.js", 40)], 0)]));
    let baseline = judged("", &runs, None).1;
    let text = baseline.text();
    assert!(
        text.contains("\n  \"busy_ms\": [1040, 1540],\n")
            && text.contains("\"file\": \"src/a.js\""),
        "{text}"
    );
    assert_eq!(Baseline::parse(&text), Ok(baseline));
    let later = text.replace("\"loopscope_baseline\": 1", "\"loopscope_baseline\": 2");
    assert!(Baseline::parse(&later).unwrap_err().contains("upgrade"));
    assert!(Baseline::parse(&text.replace("1040, ", "")).unwrap_err().contains("--save-baseline"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_parts_of_a_stall_add_up(
        stacks in prop::collection::vec((prop::sample::select(&[LOADING, "", "work@/app/a.js"][..]), 0..900u64), 0..9),
        preempted_ms in 0..500u64,
    ) {
        let split = attribution::split(&stall(&stacks, preempted_ms), false, &rules("").unwrap());
        prop_assert_eq!(split.classes.values().sum::<u64>(), stacks.iter().map(|it| it.1 * MS).sum::<u64>());
    }

    #[test]
    fn no_text_makes_the_readers_panic(text in "(max-stall|allow|runs|[\\[\\]{}=\"#\n .%0-9é]|ms){0,30}") {
        prop_assert!(rules(&text).err().is_none_or(|message| message.contains(", line ")));
        prop_assert!(Baseline::parse(&text).is_err());
    }
}
