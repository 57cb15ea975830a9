//! Packages from npm.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::apt;
use crate::cache::Entry;
use crate::command::{self, Run};

/// A `node_modules` that holds these `name@version`s. None of their install scripts is run.
pub fn install(node: &Path, packages: &[&str]) -> Result<PathBuf> {
    let prefix =
        Entry::named(&packages.join("_").replace(['@', '/'], "-"))?.or_fetch(|prefix| {
            // Only a distribution's Node comes without it.
            if !node.with_file_name("npm").exists() && command::find("npm").is_none() {
                apt::install(&["npm"])?;
            }
            // npm is a script, which runs on the first `node` that it finds.
            let path = env::var_os("PATH").unwrap_or_default();
            let path = node.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
            Command::new("npm")
                .args([
                    "install",
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    "--loglevel=error",
                ])
                .arg("--prefix")
                .arg(prefix)
                .args(packages)
                .env("PATH", env::join_paths(path)?)
                .run_aside()
        })?;
    Ok(prefix.join("node_modules"))
}
