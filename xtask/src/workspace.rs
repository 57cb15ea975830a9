//! Where this checkout is, and how to run cargo in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn root() -> PathBuf {
    // `cargo run` names the checkout in use; the compiled-in one is stale if `target` was copied.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let xtask = Path::new(&xtask);
    xtask.parent().unwrap_or(xtask).to_owned()
}

/// The build directory. It is always `target`, since the tests look for the tool there.
pub fn target() -> PathBuf {
    root().join("target")
}

pub fn cargo_home() -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    home.or_else(|| env::home_dir().map(|home| home.join(".cargo")))
        .context("cannot find cargo's directory: set CARGO_HOME")
}

/// A cargo command that runs in the root and builds into [`target`].
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.arg(subcommand).current_dir(root()).env("CARGO_TARGET_DIR", target());
    // These describe xtask. Build scripts that watch them would rerun after each plain `cargo build`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds the tool as users get it.
pub fn release_build() -> Result<PathBuf> {
    crate::command::Run::run(cargo("build").args(["--release", "--package", "loopscope"]))?;
    Ok(target().join("release/loopscope"))
}

/// Each `vm` task shares it, and the tests that compare times wait for it before they begin.
pub fn guests_lock() -> io::Result<File> {
    File::create(target().join("guests.lock"))
}
