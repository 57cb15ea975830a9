//! `cargo xtask bench-report`: times `loopscope report` on a day's recording of 20 loops, and
//! fails if it is over budget or its totals are not those that were generated.

mod day;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bench::process;
use crate::workspace;

const MOST_SECONDS: f64 = 5.0;
const MOST_MB: f64 = 200.0;

#[derive(clap::Args)]
pub struct BenchReport {
    /// The loopscope to time; by default a release build is made
    #[arg(long)]
    binary: Option<PathBuf>,
    /// The formats to time
    #[arg(long, value_delimiter = ',', default_value = "text,markdown,html,folded")]
    formats: Vec<String>,
    /// The length of the recording; the time allowed scales with it
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u64).range(1..=24))]
    hours: u64,
}

impl BenchReport {
    pub fn run(self) -> Result<()> {
        let binary = self.binary.map_or_else(workspace::release_build, Ok)?;
        fs::create_dir_all(workspace::target())?;
        let folder = tempfile::tempdir_in(workspace::target())?;
        let path = folder.path().join("day.jsonl");
        let mut out = BufWriter::new(File::create(&path)?);
        let day = day::write(&mut out, self.hours * 3600).and_then(|day| out.flush().map(|()| day));
        let day = day.context("cannot write the recording, which takes 2 GB for a day")?;
        out.get_ref().sync_all()?;
        let (intervals, size) = (day.intervals, fs::metadata(&path)?.len() / 1_000_000);
        println!("{intervals} intervals and {} stalls in {size} MB", day.stalls);

        let most_seconds = MOST_SECONDS * self.hours as f64 / 24.0;
        let mut is_within = true;
        for format in &self.formats {
            let report = folder.path().join(format);
            let (seconds, mb) = measure(&binary, &path, format, &report)?;
            println!("{format:10}{seconds:6.1} s{mb:6.0} MB");
            is_within &= seconds < most_seconds && mb < MOST_MB;
            if format == "text" {
                check_totals(&fs::read_to_string(&report)?, &day.totals)?;
            }
            fs::remove_file(report)?;
        }
        ensure!(is_within, "a report took more than {most_seconds:.1} s or {MOST_MB} MB");
        Ok(())
    }
}

fn measure(binary: &Path, recording: &Path, format: &str, report: &Path) -> Result<(f64, f64)> {
    let mut command = Command::new(binary);
    command.arg("report").arg(recording).args(["--format", format, "--output"]).arg(report);
    process::time_and_memory(&mut command).with_context(|| format!("the {format} report failed"))
}

/// The table's last two columns are a loop's iterations and stalls.
fn check_totals(report: &str, totals: &[(u64, u64)]) -> Result<()> {
    for (iterations, stalls) in totals {
        let wanted = [stalls.to_string(), iterations.to_string()];
        let is_row = |line: &str| line.split_whitespace().rev().take(2).eq(&wanted);
        ensure!(report.lines().any(is_row), "no loop has {iterations} iterations in:\n{report}");
    }
    Ok(())
}
