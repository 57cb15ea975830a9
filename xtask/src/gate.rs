//! `cargo xtask gate`: how often `loopscope check` cries wolf and how often it catches a planted
//! regression, beside a threshold on `monitorEventLoopDelay` in the same runs.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, hint, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::fetch::{apt, node};
use crate::{command, workspace};

const LOAD: &str =
    "curl --silent --fail --rate 400/s \"http://127.0.0.1:$PORT/[1-300]\" >/dev/null";
/// Between the histogram's resolution of 10 ms, which every value includes, and the planted 30 ms.
const DELAY_LIMIT_MS: f64 = 25.0;
/// Every check is held against the one baseline, so its luck would be theirs too.
const BASELINE_RUNS: u16 = 15;

struct Case {
    plant: &'static str,
    title: &'static str,
    checks: usize,
    culprit: Option<&'static str>,
}

const CASES: [Case; 4] = [
    Case { plant: "none", title: "Unchanged", checks: 50, culprit: None },
    Case {
        plant: "block",
        title: "30 ms on 1 request in 100",
        checks: 20,
        culprit: Some("auditRequest"),
    },
    Case { plant: "cost", title: "A handler that costs 50% more", checks: 20, culprit: None },
    Case { plant: "spin", title: "A new spin", checks: 20, culprit: Some("awaitShutdown") },
];

#[derive(clap::Args)]
pub struct Gate {
    /// The loopscope to try; by default a release build is made
    #[arg(long)]
    binary: Option<PathBuf>,
    /// The runs of each check
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Try only these cases
    #[arg(long, value_delimiter = ',', value_parser = CASES.map(|case| case.plant))]
    only: Vec<String>,
    /// Make at most this many checks of each case
    #[arg(long)]
    checks: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    checks: usize,
    /// A check that cannot judge counts as an alarm, and not as a catch.
    alarms: usize,
    catches: usize,
    delay_alarms: usize,
}

struct Trial {
    binary: PathBuf,
    node: PathBuf,
    folder: tempfile::TempDir,
}

impl Gate {
    pub fn run(self) -> Result<()> {
        apt::install(&["curl"])?;
        let binary = self.binary.map_or_else(workspace::release_build, Ok)?.canonicalize()?;
        let trial = Trial { binary, node: node::at_least(18)?, folder: tempfile::tempdir()? };
        let (saved, _) = trial.check("before", "none", "--save-baseline", BASELINE_RUNS)?;
        ensure!(saved["outcome"] == "passed", "no baseline could be saved: {saved}");

        println!(
            "| Code | Machine | Checks | `check` fails | And is right | `monitorEventLoopDelay` fails |"
        );
        println!("|---|---|---|---|---|---|");
        let mut is_met = true;
        for case in CASES
            .into_iter()
            .filter(|it| self.only.is_empty() || self.only.iter().any(|plant| plant == it.plant))
        {
            let mut halves = [Counts::default(); 2];
            for number in 0..self.checks.unwrap_or(case.checks).min(case.checks) {
                let has_hogs = number % 2 == 1;
                let (verdict, delay_ms) = beside_hogs(has_hogs, || {
                    trial.check("after", case.plant, "--baseline", self.runs)
                })?;
                eprintln!("{} {number}: {}, delay {delay_ms:.0} ms", case.plant, brief(&verdict));
                halves[usize::from(has_hogs)].add(&case, &verdict, delay_ms);
            }
            for (machine, Counts { checks, alarms, catches, delay_alarms }) in
                ["Quiet", "Hogs"].into_iter().zip(halves)
            {
                println!(
                    "| {} | {machine} | {checks} | {alarms} | {catches} | {delay_alarms} |",
                    case.title
                );
            }
            let sum = |count: fn(&Counts) -> usize| halves.iter().map(count).sum::<usize>();
            is_met &= match case.plant {
                "none" => sum(|it| it.alarms) <= 1,
                _ => sum(|it| it.catches) * 20 >= sum(|it| it.checks) * 19,
            };
        }
        ensure!(is_met, "over 1 false alarm, or a regression caught less than 19 times in 20");
        Ok(())
    }
}

fn figures(verdict: &Value) -> impl Iterator<Item = &Value> {
    verdict["comparisons"].as_array().into_iter().flatten()
}

fn brief(verdict: &Value) -> String {
    let figure = |it: &Value| {
        let name = it["findings"][0]["culprit"]["function"].as_str().or(it["figure"].as_str());
        let mark = if it["regressed"] == true { "!" } else { "" };
        format!(
            "{} ×{:.2}{mark}",
            name.unwrap_or_default(),
            it["ratio"].as_f64().unwrap_or(f64::NAN)
        )
    };
    let problem = verdict["problems"][0]["message"].as_str().map(Into::into);
    figures(verdict).map(figure).chain(problem).collect::<Vec<_>>().join(", ")
}

impl Counts {
    fn add(&mut self, case: &Case, verdict: &Value, delay_ms: f64) {
        let regressed = figures(verdict).filter(|it| it["regressed"] == true);
        let mut findings = regressed.flat_map(|it| it["findings"].as_array()).flatten();
        let is_named =
            case.culprit.is_none_or(|name| findings.any(|it| it["culprit"]["function"] == name));
        self.checks += 1;
        self.alarms += usize::from(verdict["outcome"] != "passed");
        self.catches +=
            usize::from(case.plant != "none" && verdict["outcome"] == "failed" && is_named);
        self.delay_alarms += usize::from(delay_ms > DELAY_LIMIT_MS);
    }
}

impl Trial {
    /// The verdict, and the median over the runs of the server's own longest delay. Each checkout has
    /// the server at other lines.
    fn check(&self, checkout: &str, plant: &str, flag: &str, runs: u16) -> Result<(Value, f64)> {
        let (from, folder) =
            (workspace::root().join("xtask/gate"), self.folder.path().join(checkout));
        fs::create_dir_all(&folder)?;
        fs::write(
            folder.join("server.js"),
            "\n".repeat(checkout.len()) + &fs::read_to_string(from.join("server.js"))?,
        )?;
        fs::write(folder.join("delays"), "")?;
        let output = (command::as_root("env")?.current_dir(&folder))
            .args([&format!("PLANT={plant}"), "DELAYS=delays"])
            .arg(&self.binary)
            .args([
                "check",
                "--json",
                "--timeout",
                "30s",
                "--load",
                LOAD,
                "--runs",
                &runs.to_string(),
            ])
            .args([flag, "../baseline.json", "--"])
            .args([&self.node, Path::new("server.js")])
            .output()?;
        let verdict = serde_json::from_slice(&output.stdout);
        let verdict =
            verdict.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let mut delays: Vec<f64> =
            fs::read_to_string(folder.join("delays"))?.lines().flat_map(str::parse).collect();
        delays.sort_by(f64::total_cmp);
        Ok((verdict, *delays.get(delays.len() / 2).context("the server measured no delay")?))
    }
}

/// With two hogs for each core, so that the server never has one to itself.
fn beside_hogs<T>(is_wanted: bool, work: impl FnOnce() -> T) -> T {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..if is_wanted { 2 * cores } else { 0 } {
            scope.spawn(|| {
                let mut state = 1u64;
                while !is_done.load(Relaxed) {
                    state = hint::black_box(
                        state.wrapping_mul(6_364_136_223_846_793_005) ^ (state >> 7),
                    );
                }
            });
        }
        let outcome = work();
        is_done.store(true, Relaxed);
        outcome
    })
}
