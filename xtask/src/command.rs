//! Finding and running other programs, with errors that name them.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a command that has to succeed.
pub trait Run {
    /// Runs it with our own output.
    fn run(&mut self) -> Result<()>;
    /// Runs it with all that it prints on stderr, which keeps a task's stdout for its results.
    fn run_aside(&mut self) -> Result<()>;
    /// Runs it and returns what it printed. Its diagnostics appear only in the error.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", title(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", title(self));
        Ok(())
    }

    fn run_aside(&mut self) -> Result<()> {
        self.stdout(std::io::stderr()).run()
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{}`", title(self)))?;
        let diagnostics = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed: {}", title(self), diagnostics.trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}

/// The program and its first arguments: enough to recognise a command in an error.
fn title(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args().take(2));
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// The first executable of this name on `PATH`, or in `/usr/sbin`, which a user's `PATH` lacks.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([PathBuf::from("/usr/sbin")])
        .map(|directory| directory.join(program))
        .find(|file| {
            file.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
        })
}

/// The sudo that a step needs to run as root: none when we are root already.
pub fn sudo() -> Result<Option<PathBuf>> {
    if rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    find("sudo").map(Some).context("this step needs root: install sudo, or run the task as root")
}

/// A command that runs `program` as root.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    let Some(sudo) = sudo()? else { return Ok(Command::new(program)) };
    let mut command = Command::new(sudo);
    command.arg(program);
    Ok(command)
}
