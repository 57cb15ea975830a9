//! `cargo xtask fuzz`: runs libFuzzer on the parsers, one target after another.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::Entry;
use crate::command::Run;
use crate::workspace;

const CARGO_FUZZ: &str = "0.13.2";
const TRIPLE: &str = "x86_64-unknown-linux-gnu";
/// An input that takes longer, or more memory, is a finding.
const LIMITS: [&str; 4] =
    ["-max_len=262144", "-timeout=5", "-rss_limit_mb=1024", "-malloc_limit_mb=256"];

#[derive(clap::Args)]
pub struct Fuzz {
    /// Run only these targets, such as v8 or report
    targets: Vec<String>,
    /// How long to run each target
    #[arg(long, default_value = "120", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

impl Fuzz {
    pub fn run(self) -> Result<()> {
        let folder = workspace::target().join("fuzz");
        let known = seed(&folder.join("corpus"))?;
        for target in &self.targets {
            ensure!(
                known.contains(target),
                "there is no target {target}; use {}",
                known.join(", ")
            );
        }
        let fuzzer = build(&folder)?;
        println!("| Target | Runs | Edges from its corpus | Edges at the end |\n|---|---|---|---|");
        let mut failed = Vec::new();
        for target in if self.targets.is_empty() { &known } else { &self.targets } {
            if let Err(error) = self.fuzz(&fuzzer, &folder, target) {
                eprintln!("xtask: {error:#}");
                failed.push(target.as_str());
            }
        }
        ensure!(failed.is_empty(), "these targets failed: {}", failed.join(", "));
        Ok(())
    }

    fn fuzz(&self, fuzzer: &Path, folder: &Path, target: &str) -> Result<()> {
        let log = folder.join(format!("{target}.log"));
        let outcome = Command::new(fuzzer)
            .env("LOOPSCOPE_FUZZ", target)
            .args(LIMITS)
            .arg(format!("-max_total_time={}", self.seconds))
            .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
            .arg(folder.join("corpus").join(target))
            .stderr(File::create(&log)?)
            .run();
        outcome.with_context(|| {
            let (fuzzer, log) = (fuzzer.display(), log.display());
            format!(
                "{log} names the input; repeat it with `LOOPSCOPE_FUZZ={target} {fuzzer} INPUT`"
            )
        })?;
        let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let figures = progress(&text, "INITED").zip(progress(&text, "DONE"));
        let ((_, before), (runs, after)) = figures.context("libFuzzer gave no figures")?;
        println!("| `{target}` | {runs} | {before} | {after} |");
        Ok(())
    }
}

/// The runs and the edges in a line such as `#512 DONE cov: 80 ft: 99`.
fn progress<'a>(log: &'a str, event: &str) -> Option<(&'a str, &'a str)> {
    log.lines().find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [runs, found, "cov:", edges, ..] if found == event => {
            Some((runs.strip_prefix('#')?, edges))
        }
        _ => None,
    })
}

/// The unit tests make the seeds, in a folder for each target. Gives the targets' names.
fn seed(corpus: &Path) -> Result<Vec<String>> {
    workspace::cargo("test")
        .args(["--quiet", "--lib", "fuzz::tests"])
        .env("LOOPSCOPE_CORPUS", corpus)
        .stdout(std::io::stderr())
        .run()?;
    let folders = fs::read_dir(corpus)?.flatten();
    let mut names: Vec<_> = folders.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Sanitizers need a nightly Rust, and the parsers have no unsafe code for them to watch. The dev
/// profile checks for overflow.
fn build(folder: &Path) -> Result<PathBuf> {
    let tool = Entry::named(&format!("cargo-fuzz-{CARGO_FUZZ}"))?.or_fetch(|root| {
        let build = tempfile::tempdir()?;
        workspace::cargo("install")
            .args(["cargo-fuzz", "--locked", "--debug", "--version", CARGO_FUZZ, "--root"])
            .arg(root)
            .env("CARGO_TARGET_DIR", build.path())
            .run()
    })?;
    Command::new(tool.join("bin/cargo-fuzz"))
        .args(["fuzz", "build", "--dev", "--sanitizer", "none", "--target", TRIPLE, "--target-dir"])
        .arg(folder)
        .current_dir(workspace::root())
        .env("RUSTC_WRAPPER", workspace::root().join("fuzz/own-crates-only.sh"))
        .run()?;
    Ok(folder.join(TRIPLE).join("debug/parsers"))
}
