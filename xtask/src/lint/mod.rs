//! `cargo xtask lint`: runs each language's linter, at a pinned version, on the whole checkout.

mod layout;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cache::Entry;
use crate::command::{self, Run};
use crate::fetch::{apt, conda, node, npm};
use crate::{ebpf, workspace};

const ACTIONLINT: &str = "1.7.12";
const CPPCHECK: &str = "2.20.1";
const ESLINT: [&str; 3] = ["eslint@10.17.0", "@eslint/js@10.0.1", "globals@17.15.1"];
const RUFF: &str = "0.17.8";
const SHELLCHECK: &str = "0.11.0";
const TYPESCRIPT: &str = "typescript@5.9.3";

struct Linter {
    name: &'static str,
    /// It runs only if the checkout has such files.
    extensions: &'static [&'static str],
    check: fn(&[&Path]) -> Result<()>,
}

/// The quick ones first.
const LINTERS: &[Linter] = &[
    Linter { name: "layout", extensions: &["rs"], check: layout::check },
    Linter { name: "rustfmt", extensions: &["rs"], check: rustfmt },
    Linter { name: "shellcheck", extensions: &["sh"], check: shellcheck },
    Linter { name: "actionlint", extensions: &["yml"], check: actionlint },
    Linter { name: "eslint", extensions: &["js", "cjs", "mjs"], check: eslint },
    Linter { name: "tsc", extensions: &["js"], check: tsc },
    Linter { name: "ruff", extensions: &["py"], check: ruff },
    Linter { name: "cppcheck", extensions: &["c"], check: cppcheck },
    Linter { name: "clippy", extensions: &["rs"], check: clippy },
    Linter { name: "clippy-ebpf", extensions: &["rs"], check: clippy_ebpf },
];

/// The names that [`run`] accepts.
pub fn names() -> Vec<&'static str> {
    LINTERS.iter().map(|linter| linter.name).collect()
}

/// Runs the `chosen` linters, or all. One that fails does not stop the rest.
pub fn run(chosen: &[String]) -> Result<()> {
    let listing = files()?;
    let sources: Vec<_> = listing
        .iter()
        .map(Path::new)
        .filter_map(|file| Some((file, language(&workspace::root().join(file))?)))
        .collect();

    let mut failed = Vec::new();
    for linter in LINTERS {
        let files: Vec<_> = sources
            .iter()
            .filter(|(_, language)| linter.extensions.contains(&language.as_str()))
            .map(|(file, _)| *file)
            .collect();
        if files.is_empty() || !(chosen.is_empty() || chosen.iter().any(|name| name == linter.name))
        {
            continue;
        }
        eprintln!("xtask: {}", linter.name);
        if let Err(error) = (linter.check)(&files) {
            eprintln!("xtask: {error:#}");
            failed.push(linter.name);
        }
    }
    ensure!(failed.is_empty(), "these linters failed: {}", failed.join(", "));
    Ok(())
}

/// The files of the checkout that git does not ignore, from its root.
fn files() -> Result<Vec<String>> {
    let listing = in_root("git").args(["ls-files", "-z", "-co", "--exclude-standard"]).read()?;
    let is_there = |file: &&str| workspace::root().join(file).exists();
    Ok(listing.split_terminator('\0').filter(is_there).map(Into::into).collect())
}

/// A file's extension, or `sh` for a shell script without one.
fn language(path: &Path) -> Option<String> {
    let file = File::open(path).ok()?;
    if let Some(extension) = path.extension() {
        return Some(extension.to_str()?.to_owned());
    }
    let first_line = BufReader::new(file).lines().next()?.ok()?;
    let is_shell = first_line.starts_with("#!") && first_line.ends_with("sh");
    is_shell.then(|| "sh".to_owned())
}

fn in_root(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(workspace::root());
    command
}

fn rustfmt(_: &[&Path]) -> Result<()> {
    workspace::cargo("fmt").args(["--all", "--check"]).run()
}

/// With `fuzzing` set, one pass covers the fuzzer too.
fn clippy(_: &[&Path]) -> Result<()> {
    workspace::cargo("clippy")
        .args(["--workspace", "--exclude=loopscope-ebpf", "--all-targets", "--keep-going"])
        .args(["--", "-Dwarnings", "--cfg=fuzzing"])
        .run()
}

fn clippy_ebpf(_: &[&Path]) -> Result<()> {
    Arch::ALL
        .into_iter()
        .try_for_each(|arch| ebpf::cargo("clippy", arch)?.args(["--", "-Dwarnings"]).run())
}

fn shellcheck(files: &[&Path]) -> Result<()> {
    in_root(native_linter("shellcheck", SHELLCHECK)?).args(files).run()
}

/// Checks the example workflow, and `action.yml` through it. actionlint follows `uses: ./` only in
/// a repository that has `.github/workflows`, so it runs on copies in one.
fn actionlint(_: &[&Path]) -> Result<()> {
    const WORKFLOW: &str = "deploy/ci/github-workflow.yml";
    let scratch = tempfile::tempdir()?;
    for folder in [".git", ".github/workflows", "deploy/ci"] {
        fs::create_dir_all(scratch.path().join(folder))?;
    }
    for file in ["action.yml", WORKFLOW] {
        fs::copy(workspace::root().join(file), scratch.path().join(file))
            .with_context(|| format!("cannot copy {file}"))?;
    }
    Command::new(native_linter("actionlint", ACTIONLINT)?)
        .current_dir(scratch.path())
        .arg("-shellcheck")
        .arg(native_linter("shellcheck", SHELLCHECK)?)
        .arg(WORKFLOW)
        .run()
}

fn cppcheck(files: &[&Path]) -> Result<()> {
    in_root(native_linter("cppcheck", CPPCHECK)?)
        .args(["--quiet", "--error-exitcode=1", "--inline-suppr", "--library=posix"])
        .args([
            "--enable=warning,style,performance,portability",
            "--suppress=normalCheckLevelMaxBranches",
        ])
        .args(files)
        .run()
}

/// The pinned build from conda-forge, or without micromamba the distribution's.
fn native_linter(name: &str, version: &str) -> Result<PathBuf> {
    let entry = Entry::named(&format!("{name}-{version}"))?;
    if entry.is_complete() || command::find("micromamba").is_some() {
        let prefix =
            entry.or_fetch(|prefix| conda::create(prefix, &[&format!("{name}={version}")]))?;
        return Ok(prefix.join("bin").join(name));
    }
    eprintln!("xtask: without micromamba, this is the system's {name} rather than {version}");
    if command::find(name).is_none() {
        apt::install(&[name])?;
    }
    command::find(name).with_context(|| format!("install {name}, or micromamba to fetch it"))
}

fn eslint(files: &[&Path]) -> Result<()> {
    let node = node::at_least(20)?;
    let modules = npm::install(&node, &ESLINT)?;
    in_root(node)
        .arg(modules.join("eslint/bin/eslint.js"))
        .args(["--config", "xtask/lint/eslint.config.cjs", "--max-warnings=0"])
        .args(files)
        .env("NODE_PATH", &modules)
        .run()
}

/// Checks the JSDoc types of the HTML report's scripts.
fn tsc(_: &[&Path]) -> Result<()> {
    let node = node::at_least(20)?;
    let modules = npm::install(&node, &[TYPESCRIPT])?;
    let compiler = modules.join("typescript/bin/tsc");
    in_root(node).arg(compiler).args(["--project", "xtask/lint/tsconfig.json"]).run()
}

fn ruff(files: &[&Path]) -> Result<()> {
    let prefix = Entry::named(&format!("ruff-{RUFF}"))?.or_fetch(|prefix| {
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", &format!("ruff=={RUFF}"), "--target"])
            .arg(prefix)
            .run()
    })?;
    in_root(prefix.join("bin/ruff"))
        .args(["check", "--no-cache", "--config", "xtask/lint/ruff.toml"])
        .args(files)
        .run()
}
