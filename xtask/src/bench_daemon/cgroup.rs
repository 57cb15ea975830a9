//! A cgroup of the benchmark's own, so that the daemon watches nothing else.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::bench::process;

const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Removed when dropped, which its processes have to be first.
pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        let root = ROOTS.into_iter().map(Path::new).find(|it| it.join("cgroup.procs").exists());
        let root = root.context("the benchmark needs cgroup v2 under /sys/fs/cgroup")?;
        let path = root.join(format!("loopscope-bench-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path })
    }

    /// A command that is in the cgroup before `program` starts.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = process::command("sh", None);
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]);
        command.arg(&self.path).arg(program);
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.path);
    }
}
