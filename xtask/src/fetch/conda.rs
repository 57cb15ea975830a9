//! Packages from conda-forge, through micromamba.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run};

/// Creates a prefix that holds the packages named in `arguments`.
pub fn create(prefix: &Path, arguments: &[&str]) -> Result<()> {
    let micromamba = command::find("micromamba").context("micromamba is not installed")?;
    Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(arguments)
        .run_aside()
}
