//! `cargo xtask demo`: starts a misbehaving Node server and attaches loopscope to it.

use std::io::{self, BufRead, BufReader, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::command::{self, Run};
use crate::fetch::{node, npm};
use crate::workspace;

/// In the order in which they are shown. The last ends the server.
const TROUBLES: [&str; 4] = ["frozen", "waiting", "busy", "memory"];
const EXPRESS: &str = "express@5.3.0";

#[derive(clap::Args)]
pub struct Demo {
    /// Show only this kind of trouble, and not all four in turn
    #[arg(value_parser = PossibleValuesParser::new(TROUBLES))]
    trouble: Option<String>,

    /// More flags for `loopscope attach`
    #[arg(last = true)]
    flags: Vec<String>,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let mut attach = command::as_root(workspace::target().join("debug/loopscope"))?;
        workspace::cargo("build").args(["--bin", "loopscope"]).run()?;
        let troubles = self.trouble.as_deref().map_or(TROUBLES.into(), |only| vec![only]);
        let shop = Shop::start(&troubles)?;

        attach.arg("attach").arg(shop.pid().to_string()).args(&self.flags);
        let has_duration = self.flags.iter().any(|flag| flag.starts_with("--duration"));
        if !(io::stdout().is_terminal() || has_duration) {
            attach.args(["--duration", if troubles.contains(&"memory") { "1m" } else { "10s" }]);
        }
        // Ctrl-C is for loopscope. Outlive it, so that its summary comes before the shell's prompt.
        signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
        attach.run()
    }
}

/// The demo's server and its clients. Each ends when its stdin closes, which happens however this task ends.
pub struct Shop {
    _shoppers: Script,
    server: Script,
}

impl Shop {
    pub fn pid(&self) -> u32 {
        self.server.0.id()
    }

    /// Returns once the server listens.
    pub fn start(troubles: &[&str]) -> Result<Self> {
        let node = node::at_least(18)?;
        let mut server = Script::start(&node, &["--max-old-space-size=128", "server.js"])?;
        let mut port = String::new();
        let stdout = server.0.stdout.as_mut().context("the demo server has no stdout")?;
        BufReader::new(stdout).read_line(&mut port)?;
        ensure!(!port.is_empty(), "the demo server ended before it listened");
        let (pid, port) = (server.0.id(), port.trim());
        eprintln!(
            "xtask: the demo server is pid {pid}, on 127.0.0.1:{port}; its troubles: {}",
            troubles.join(", then ")
        );
        Ok(Self {
            _shoppers: Script::start(&node, &[&["shoppers.js", port], troubles].concat())?,
            server,
        })
    }
}

struct Script(Child);

impl Script {
    fn start(node: &Path, args: &[&str]) -> Result<Self> {
        let child = Command::new(node)
            .args(args)
            .env("NODE_PATH", npm::install(node, &[EXPRESS])?)
            .current_dir(workspace::root().join("xtask/demo"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Node's last words at its heap's limit would be drawn over the TUI.
            .stderr(Stdio::null())
            // A group of its own keeps the terminal's Ctrl-C from it.
            .process_group(0)
            .spawn();
        child.map(Self).with_context(|| format!("cannot start {}", node.display()))
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Either call fails only if it is gone already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
