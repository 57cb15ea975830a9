//! Verdicts that are made up, in each format.

use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::{annotations, junit, markdown, table};
use crate::check::verdict::{
    Amount, Apart, Compared, Finding, FindingKind, Judged, Outcome, Problem, ProblemKind, SetApart,
    Verdict,
};
use crate::output::samples::explained;
use crate::record::{Cause, Frame, Pid, Source};

const MS: u64 = 1_000_000;

fn found() -> Finding {
    let lines = ["function renderReport(rows) {", "\treturn `${JSON.stringify(rows)}`;", "}"];
    Finding {
        pid: Pid(42),
        process: "node server.js".into(),
        culprit: explained().culprit,
        path: Some("report.js".into()),
        source: Some(Source { first_line: 40, lines: lines.map(Into::into).into(), column: None }),
        stack: explained().stack.unwrap(),
        cause: Some(Cause::Cpu),
        count: 3,
        total_ns: Some(700 * MS),
        worst_ns: Some(300 * MS),
        wall_ns: Some(340 * MS),
        advice: "Stream it.".into(),
        ..Finding::default()
    }
}

fn broken(budget: &'static str, findings: Vec<Finding>) -> Judged {
    let [limit, measured, wall] = [100, 300, 340].map(|ms| Amount::Ns(ms * MS));
    let (measured, wall, on) = (Some(measured), Some(wall), Some("main".into()));
    Judged { budget, limit, measured, wall, broken: true, unattributed: None, on, findings }
}

fn compared(figure: &'static str, ratio: f64, findings: Vec<Finding>) -> Compared {
    let regressed = ratio > 1.2;
    Compared {
        figure,
        baseline: Amount::Ns(100 * MS),
        measured: Amount::Ns((ratio * 1e8) as u64),
        ratio,
        least_ratio: 1.2,
        p_value: if regressed { 0.004 } else { 1.0 },
        regressed,
        new: false,
        grown: Vec::new(),
        findings,
    }
}

fn failed(budgets: Vec<Judged>) -> Verdict {
    let subject = "npm test".into();
    Verdict { outcome: Outcome::Failed, subject, runs: 1, loops: 2, budgets, ..Verdict::default() }
}

fn apart(kind: Apart, reason: Option<String>) -> SetApart {
    SetApart { kind, reason, stalls: 2, total_ns: 900 * MS, worst_ns: 600 * MS }
}

fn hung(finding: Finding, message: &str) -> Problem {
    let findings = vec![Finding { kind: FindingKind::Hang, ..finding }];
    Problem { findings, ..Problem::new(ProblemKind::Timeout, message) }
}

fn regressed() -> Verdict {
    Verdict {
        comparisons: vec![
            compared("busy", 1.5, vec![found()]),
            compared("lag-p99", 0.97, vec![]),
            compared("stalls", 1.0, vec![found()]),
        ],
        culprits: vec![found()],
        set_apart: vec![apart(Apart::Loading, None)],
        ..failed(vec![broken("max-stall", vec![found()])])
    }
}

/// Has `text` wherever a target, a command line or a config file has a say.
fn made_of(text: &str) -> Verdict {
    let some = || Some(text.to_owned());
    let frame = Frame { function: some(), file: some(), line: Some(1), ..Frame::default() };
    let finding = Finding {
        process: text.into(),
        culprit: Some(frame.clone()),
        path: some(),
        source: Some(Source { first_line: 1, lines: vec![text.into()], column: Some(u32::MAX) }),
        stack: vec![Frame { package: some(), ..frame.clone() }, frame],
        detail: some(),
        advice: text.into(),
        ..found()
    };
    let mut unmarked = finding.clone();
    unmarked.source.iter_mut().for_each(|source| source.column = None);
    Verdict {
        subject: text.into(),
        comparisons: vec![compared("stalls", 2.0, vec![unmarked])],
        problems: vec![hung(finding.clone(), text)],
        culprits: vec![Finding { kind: FindingKind::Waste, ..finding.clone() }],
        set_apart: vec![apart(Apart::Allowed, some())],
        notes: vec![text.into()],
        ..failed(vec![Judged { on: some(), ..broken("max-stall", vec![finding]) }])
    }
}

#[test]
fn the_table_tells_each_finding_once_and_ends_with_the_outcome() {
    let expected = "\
loopscope check: npm test, 1 run, 2 loops judged

BUDGET      LIMIT  JUDGED  WALL CLOCK  RESULT
max-stall  100 ms  300 ms      340 ms  BROKEN

FIGURE   BASELINE     NOW  CHANGE      P  RESULT
busy       100 ms  150 ms    +50%  0.004  REGRESSED
lag-p99    100 ms   97 ms     -3%  1.000  ok

max-stall is broken: 300 ms (340 ms by the wall clock) against a limit of 100 ms, on main

  renderReport (report.js:41:7), in node server.js (pid 42)
    3 stalls, total 700 ms, worst 300 ms, 340 ms by the wall clock, on CPU
      40 | function renderReport(rows) {
    > 41 |   return `${JSON.stringify(rows)}`;
      42 | }
    at JsonStringify (node) [2 frames, in memcpy]
    at renderReport (report.js:41:7)
    at (anonymous) (server.js:9:3)
    at handle (layer.js:95, package express) [2 frames, in next]
    Advice: Stream it.

busy regressed: from 100 ms to 150 ms (+50%); effect size 1.50, which counts from 1.2; p 0.004

  renderReport (report.js:41:7), as above

Set apart
  loading modules: 2 stalls, total 900 ms, worst 600 ms

Failed: max-stall is broken; busy regressed
";
    assert_eq!(table(&regressed()), expected);
}

#[test]
fn a_figure_just_over_its_limit_is_not_rounded_onto_it() {
    let measured = Some(Amount::Ns(100_300_000));
    let shown =
        table(&failed(vec![Judged { measured, wall: None, ..broken("max-stall", vec![]) }]));
    assert!(shown.contains("100.3 ms against a limit of 100 ms"), "{shown}");
}

#[test]
fn a_hang_shows_every_script_frame() {
    let frame = |n| Frame { line: Some(n), package: Some("x".into()), ..found().culprit.unwrap() };
    let finding = Finding { stack: (1..=40).map(frame).collect(), ..found() };
    let shown = table(&Verdict { problems: vec![hung(finding, "Too slow.")], ..failed(vec![]) });
    assert_eq!(shown.matches("    at renderReport").count(), 40, "{shown}");
}

#[test]
fn a_minified_line_fits_the_log_and_shows_the_culprit() {
    let lines = vec![format!("{}HERE{}", "日".repeat(100), "b".repeat(96))];
    let source = Some(Source { first_line: 41, lines, column: Some(101) });
    let shown = table(&failed(vec![broken("max-stall", vec![Finding { source, ..found() }])]));
    assert!(shown.contains("HERE") && shown.lines().all(|line| line.width() <= 100), "{shown}");
}

#[test]
fn junit_is_green_only_for_a_check_that_passed() {
    let kept = || Judged { broken: false, ..broken("max-stall", vec![]) };
    let timeout = vec![hung(found(), "Too slow.")];
    for (verdict, tests, failures, errors) in [
        (Verdict { outcome: Outcome::Passed, ..failed(vec![kept()]) }, 1, 0, 0),
        (regressed(), 4, 2, 0),
        (Verdict { problems: timeout, ..failed(vec![kept()]) }, 2, 0, 1),
        (failed(vec![kept()]), 2, 0, 1),
        (Verdict::default(), 1, 0, 1),
    ] {
        let xml = junit(&verdict).unwrap();
        let counts = ["<testcase ", "<failure ", "<error "].map(|tag| xml.matches(tag).count());
        assert_eq!(counts, [tests, failures, errors], "{xml}");
        assert_eq!(annotations(&verdict).is_empty(), verdict.outcome == Outcome::Passed);
    }
}

#[test]
fn junit_cases_have_names_of_their_own() {
    let comparisons = vec![compared("stalls", 1.0, vec![]), compared("stalls", 2.0, vec![])];
    let xml = junit(&Verdict { comparisons, ..failed(vec![]) }).unwrap();
    assert!(xml.contains(r#"name="stalls""#) && xml.contains(r#"name="stalls #2""#), "{xml}");
}

#[test]
fn a_line_that_breaks_two_rules_has_one_annotation() {
    let shown = annotations(&regressed());
    let start = "\n::error file=report.js,line=41,col=7,title=loopscope%3A max-stall is broken::";
    assert!(shown.starts_with(start) && shown.contains("%0Abusy regressed"), "{shown}");
    assert_eq!(shown.trim().lines().count(), 1);
}

#[test]
fn a_path_cannot_add_a_property_and_none_means_no_place() {
    for (path, start) in [
        (Some("a,line=1::%0A\n"), r"::error file=a%2Cline=1%3A%3A%250A\n,line=41,"),
        (None, "::error title="),
    ] {
        let finding = Finding { path: path.map(Into::into), ..found() };
        let shown = annotations(&failed(vec![broken("max-stall", vec![finding])]));
        assert!(shown.trim().starts_with(start), "{shown}");
    }
}

#[test]
fn ten_annotations_hold_every_budget_and_count_the_rest() {
    let at = |line| {
        let culprit = Frame { line: Some(line), ..found().culprit.unwrap() };
        Finding { culprit: Some(culprit), ..found() }
    };
    let many = broken("max-stall", (1..=30).map(at).collect());
    let shown = annotations(&failed(vec![many, broken("max-lag-p99", vec![])]));
    assert_eq!(shown.trim().lines().count(), 10);
    assert!(shown.contains("max-lag-p99") && shown.contains("::22 more"), "{shown}");
}

fn hostile() -> impl Strategy<Value = String> {
    let pieces = [
        "::error::",
        "##[error]",
        "##vso[task.x]",
        "#",
        " ",
        "\u{3000}",
        "\n",
        "\r",
        "\x1b[2J",
        "\0",
        "`",
        "```",
        "|",
        "<img src=x>",
        "](x)",
        "]]>",
        "\u{ffff}",
        "\u{fffe}",
        "%0A",
        "日本",
        "some words that push the rest of this text onto the next line ",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..12).prop_map(|it| it.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn text_from_a_target_stays_text(text in hostile()) {
        let verdict = made_of(&text);
        let (table, markdown) = (table(&verdict), markdown(&verdict));
        let (xml, annotations) = (junit(&verdict).unwrap(), annotations(&verdict));
        for shown in [&table, &markdown, &xml, &annotations] {
            prop_assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{}", shown);
        }
        prop_assert!(!table.lines().any(|line| line.trim_start().starts_with("::")), "{}", table);
        prop_assert!(!table.contains("##[") && !table.contains("##vso["), "{}", table);
        prop_assert!(!xml.contains(['\u{fffe}', '\u{ffff}']) && !xml.contains("<img"), "{}", xml);
        prop_assert_eq!(annotations.trim().lines().count(), 1);

        prop_assert!(!markdown.contains("<img") && !markdown.contains("]("), "{}", markdown);
        let outside_code = |markdown: &str| {
            let unfenced: String = markdown.split("```").step_by(2).collect();
            unfenced.split('`').step_by(2).collect::<String>()
        };
        let harmless = super::markdown(&made_of("x"));
        if !text.trim().is_empty() {
            prop_assert_eq!(outside_code(&markdown), outside_code(&harmless));
        }
    }
}
