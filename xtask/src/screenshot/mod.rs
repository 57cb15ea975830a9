//! `cargo xtask screenshot`: runs the real TUI on the demo server in tmux, and draws what it shows
//! as the README's picture.

mod svg;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::command::{self, Run};
use crate::demo::Shop;
use crate::workspace;

const COLUMNS: usize = 110;
const ROWS: usize = 31;
/// Half-second intervals fill the timeline in this long.
const WARM_UP: Duration = Duration::from_secs(21);
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run() -> Result<()> {
    let tmux = Tmux::new()?;
    let mut attach = command::as_root(workspace::target().join("debug/loopscope"))?;
    workspace::cargo("build").args(["--bin", "loopscope"]).run()?;
    let server = Shop::start(&["frozen"])?;
    attach.args(["attach", &server.pid().to_string(), "--interval", "500ms", "--duration", "1m"]);

    let size = ["-x".into(), COLUMNS.to_string(), "-y".into(), ROWS.to_string()];
    let mut session = tmux.client();
    session.args(["new-session", "-d"]).args(size).arg(attach.get_program());
    session.args(attach.get_args()).read()?;
    thread::sleep(WARM_UP);
    let began = Instant::now();
    let screen = loop {
        let screen = tmux.client().args(["capture-pane", "-p", "-e"]).read()?;
        let verdict = screen.lines().next().unwrap_or_default();
        // Such as `Blocked 310 ms` or `Blocked 1.2 s`.
        let is_long = verdict.split("Blocked ").nth(1).and_then(|rest| rest.find(' ')) >= Some(3);
        if is_long && verdict.contains("(server.js:") {
            break screen;
        }
        if began.elapsed() > PATIENCE {
            bail!("the TUI never showed a stall under way; it shows:\n{screen}");
        }
        thread::sleep(Duration::from_millis(40));
    };
    let root = workspace::root();
    ensure!(!screen.contains(&*root.to_string_lossy()), "the screen shows a local path:\n{screen}");
    let path = root.join("docs/tui.svg");
    fs::write(&path, svg::draw(&screen, COLUMNS, ROWS))?;
    eprintln!("xtask: wrote {}", path.display());
    Ok(())
}

/// A tmux server of our own, which ends with this.
struct Tmux {
    program: PathBuf,
    folder: TempDir,
}

impl Tmux {
    fn new() -> Result<Self> {
        let program = command::find("tmux").context("the screenshot needs tmux; install it")?;
        Ok(Self { program, folder: tempfile::tempdir()? })
    }

    fn client(&self) -> Command {
        let mut tmux = Command::new(&self.program);
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.folder.path().join("socket"));
        tmux.env_remove("TMUX").env_remove("NO_COLOR");
        tmux
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        // This fails only if the server is gone already.
        _ = self.client().arg("kill-server").read();
    }
}
