//! Recordings and baselines, through all that `report` and `check` make of them.

use std::io::{self, Cursor, Write};
use std::sync::LazyLock;

use clap::ValueEnum;

use crate::check::baseline::Baseline;
use crate::check::checkout::Checkout;
use crate::check::judge::Judge;
use crate::check::render;
use crate::check::rules::Rules;
use crate::check::run::{Run, drive};
use crate::config;
use crate::output::report::{Report, ReportFormat, feed};
use crate::record::Record;
use crate::record::reader::Reader;

const RECORDING: &str = include_str!("recording.jsonl");
/// Each run is held against every budget, by the first rules as it is and by the second in full.
const BUDGETS: &str = "max-stall = 20ms\nmax-stalls = 0\nmax-lag-p50 = 1ms\nmax-lag-p99 = 5ms
    max-utilization = 10%\nmax-waste = 1%\nmax-pool-wait = 1ms\nno-sync-io = true\n";
const SCOPES: [&str; 2] = [
    "",
    "warmup = 500ms\ninclude = ['startup', 'loading', 'tooling', 'held']
    [[allow]]\nfile = 'vendor/'\nreason = 'known'",
];

static RULES: LazyLock<[Rules; 2]> = LazyLock::new(|| {
    SCOPES.map(|scope| {
        let mut rules = Rules::default();
        rules.fill_from(&config::parse(&format!("{BUDGETS}{scope}"), "").unwrap()).unwrap();
        rules
    })
});

pub fn open(input: &[u8]) -> Option<Reader> {
    Reader::new(Cursor::new(input.to_vec()), "the input".into()).ok()
}

struct Everything(Vec<(ReportFormat, Box<dyn Report>)>);

impl Report for Everything {
    fn note(&mut self, record: &Record) {
        self.0.iter_mut().for_each(|(_, report)| report.note(record));
    }

    fn take_gaps(&mut self, gaps: &mut Vec<String>) {
        self.0.iter_mut().for_each(|(_, report)| report.take_gaps(&mut gaps.clone()));
    }

    fn finish(&mut self, _: &mut dyn Write) -> io::Result<()> {
        for (format, report) in &mut self.0 {
            let mut bytes = Vec::new();
            report.finish(&mut bytes)?;
            let text = || str::from_utf8(&bytes).unwrap();
            match format {
                ReportFormat::Pprof => {}
                ReportFormat::Trace | ReportFormat::Cpuprofile => {
                    _ = serde_json::from_str::<serde::de::IgnoredAny>(text())?
                }
                ReportFormat::Html => assert!(!text().contains("<hostile"), "{}", text()),
                _ => assert_inert(text()),
            }
        }
        Ok(())
    }
}

/// Nothing in it would act on a terminal.
fn assert_inert(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

pub fn report(input: &[u8]) -> bool {
    let formats = ReportFormat::value_variants().iter();
    let mut reports = Everything(formats.map(|&format| (format, format.start())).collect());
    let is_read = open(input).is_some_and(|reader| feed(&mut reports, reader).is_ok());
    if is_read {
        reports.finish(&mut io::sink()).unwrap();
    }
    is_read
}

fn run_of(recording: &[u8], rules: &Rules) -> Option<Run> {
    let file = super::file_of(recording);
    drive::read(&crate::fd::path(&file), rules).ok()
}

fn checkout() -> Checkout {
    Checkout("/app".into())
}

fn judge(runs: &[Run], rules: &Rules, baseline: &Baseline) {
    let checkout = &checkout();
    let judge = Judge { rules, baseline: Some(baseline), saves_baseline: false, checkout };
    let verdict = judge.verdict("the input".into(), runs);
    assert_inert(&render::table(&verdict));
    assert_inert(&render::markdown(&verdict));
    assert_inert(&render::annotations(&verdict));
    assert!(!render::junit(&verdict).unwrap().contains(['\0', '\x1b']));
    serde_json::to_string(&verdict).unwrap();
}

/// The input is two runs, so that their sums are taken too.
pub fn check(input: &[u8]) -> bool {
    static BASELINES: LazyLock<[Baseline; 2]> = LazyLock::new(|| RULES.each_ref().map(sound));
    let (rules, baseline) = (&RULES[input.len() % 2], &BASELINES[input.len() % 2]);
    let runs: Option<Vec<_>> = (0..2).map(|_| run_of(input, rules)).collect();
    runs.inspect(|runs| judge(runs, rules, baseline)).is_some()
}

fn sound_runs(rules: &Rules) -> [Run; 3] {
    [(); 3].map(|()| run_of(RECORDING.as_bytes(), rules).unwrap())
}

fn sound(rules: &Rules) -> Baseline {
    Baseline::of(&sound_runs(rules), rules, &checkout())
}

pub fn baseline(input: &[u8]) -> bool {
    static RUNS: LazyLock<[Run; 3]> = LazyLock::new(|| sound_runs(&RULES[0]));
    let Ok(baseline) = Baseline::parse(&String::from_utf8_lossy(input)) else { return false };
    let written: serde_json::Value = serde_json::from_str(&baseline.text()).unwrap();
    assert_eq!(written["culprits"].as_array().unwrap().len(), baseline.culprits.len());
    judge(&*RUNS, &RULES[0], &baseline);
    true
}

/// The whole recording, plain and compressed, and each kind of Record with little else.
#[cfg(test)]
pub fn seeds() -> Vec<Vec<u8>> {
    let without = |kinds: &[&str]| {
        let is_kept =
            |line: &&str| !kinds.iter().any(|it| line[r#"{"type":""#.len()..].starts_with(it));
        String::from_iter(RECORDING.split_inclusive('\n').filter(is_kept)).into_bytes()
    };
    let compressed = |name: &str| {
        let mut to = crate::record::compression::Compressor::for_name(name.as_ref()).unwrap();
        [to.push(RECORDING.as_bytes()).unwrap(), to.finish().unwrap()].concat()
    };
    let kinds = [
        "interval",
        "iteration",
        "stall",
        "threadpool",
        "waste",
        "sync_io",
        "waiting",
        "snapshot",
        "summary",
    ];
    let alone =
        kinds.map(|kept| without(&Vec::from_iter(kinds.into_iter().filter(|&it| it != kept))));
    let whole = [without(&[]), without(&["summary", "exit"]), without(&["process", "loop"])];
    whole.into_iter().chain(alone).chain(["a.gz", "a.zst"].map(compressed)).collect()
}

#[cfg(test)]
pub fn baseline_seeds() -> Vec<Vec<u8>> {
    assert!(sound_runs(&RULES[0]).iter().all(|run| run.problems.is_empty()));
    let first = include_bytes!("../../tests/fixtures/baseline-1.json");
    vec![first.into(), sound(&RULES[0]).text().into()]
}
