//! `cargo xtask demo`: starts a misbehaving Node server and attaches loopscope to it.

use std::io::{self, BufRead, BufReader, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::command::{self, Run};
use crate::fetch::node;
use crate::workspace;

/// Runs the demo, passing `flags` on to `loopscope attach`.
pub fn run(flags: &[String]) -> Result<()> {
    let mut attach = command::as_root(workspace::target().join("debug/loopscope"))?;
    workspace::cargo("build").args(["--bin", "loopscope"]).run()?;
    let server = Server::start(&node::at_least(18)?)?;

    attach.arg("attach").arg(server.pid().to_string()).args(flags);
    if !io::stdout().is_terminal() && !flags.iter().any(|flag| flag.starts_with("--duration")) {
        attach.args(["--duration", "10s"]);
    }
    // Ctrl-C is for loopscope. Outlive it, so that its summary comes before the shell's prompt.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    attach.run()
}

/// The demo server. It ends when its stdin closes, which happens however this task ends.
pub struct Server(Child);

impl Server {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Returns once the server listens.
    pub fn start(node: &Path) -> Result<Self> {
        let child = Command::new(node)
            .arg("server.js")
            .current_dir(workspace::root().join("xtask/demo"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // A group of its own keeps the terminal's Ctrl-C from it.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", node.display()))?;
        let mut server = Self(child);

        let mut port = String::new();
        let stdout = server.0.stdout.as_mut().context("the demo server has no stdout")?;
        BufReader::new(stdout).read_line(&mut port)?;
        ensure!(!port.is_empty(), "the demo server ended before it listened");
        eprintln!("xtask: the demo server is pid {}, on 127.0.0.1:{}", server.0.id(), port.trim());
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either call fails only if the server is gone already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
