//! `loopscope attach`: traces running processes.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use super::flags::{self, Tracing};
use super::list::{self, Row};
use crate::failure::Failure;
use crate::output::{Outputs, Picker, View};
use crate::probe::host;
use crate::process::Handle;
use crate::process::procfs::discovery;
use crate::record::{Level, Pid, Runtime};
use crate::trace::{Targets, trace};

#[derive(clap::Args)]
pub struct Attach {
    /// The processes to trace; with none, a terminal offers a list
    #[arg(value_name = "PID", value_parser = flags::pid, allow_negative_numbers = true)]
    pids: Vec<Pid>,

    /// Trace whatever listens on this TCP port, in any network namespace
    #[arg(long, value_parser = flags::port)]
    port: Option<u16>,

    /// Also trace descendants, present and future
    #[arg(long)]
    children: bool,

    #[command(flatten)]
    tracing: Tracing,
}

impl Attach {
    pub fn execute(mut self) -> Result<(), Failure> {
        let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let view = match on_terminal {
            _ if self.tracing.quiet => View::Summary,
            true => View::Tui,
            false => View::Text,
        };
        if on_terminal && self.pids.is_empty() && self.port.is_none() {
            let Some(pid) = pick()? else { return Ok(()) };
            self.pids.push(pid);
        }
        let settings = self.tracing.settings(Level::Auto, self.children);
        let outputs = self.tracing.stream.outputs(view, false);
        trace(Targets::Running(self.targets()?), &settings, || Outputs::open(outputs), None)?;
        Ok(())
    }

    fn targets(&self) -> Result<Vec<Handle>, Failure> {
        let mut pids = self.pids.clone();
        if let Some(port) = self.port {
            pids.extend(listeners(port, || host::privileges().map_err(Failure::or_inspect))?);
        }
        if pids.is_empty() {
            return Err(no_target());
        }
        let mut seen = BTreeSet::new();
        pids.into_iter().filter(|&pid| seen.insert(pid)).map(Handle::open).collect()
    }
}

fn no_target() -> Failure {
    Failure::Usage("attach needs a pid or --port; `loopscope list` shows both".into())
}

/// `None` if the user picks nothing.
fn pick() -> Result<Option<Pid>, Failure> {
    host::require().map_err(Failure::or_inspect)?;
    let mut rows = list::rows(discovery::with_loops().found);
    if rows.is_empty() {
        return Err(Failure::Usage(
            "no process with an event loop was found; give attach a pid or --port".into(),
        ));
    }
    // Known runtimes and servers are the likeliest to be wanted.
    rows.sort_by_key(|row| {
        (matches!(row.runtime, None | Some(Runtime::Native)), row.ports.is_empty())
    });
    let cells: Vec<_> = rows.iter().map(Row::cells).collect();
    let picked = Picker::new(Row::HEADING, &cells).ask().map_err(|_| no_target())?;
    Ok(picked.map(|at| rows[at].pid))
}

/// `if_hidden` says what keeps some processes from being seen, if it knows.
pub fn listeners(port: u16, if_hidden: fn() -> Result<(), Failure>) -> Result<Vec<Pid>, Failure> {
    let survey = discovery::listening_on(port);
    if !survey.found.is_empty() {
        return Ok(survey.found.iter().map(|found| found.pid).collect());
    }
    let which = if survey.hidden > 0 {
        // The listener may be among the hidden, so missing privileges are the first thing to fix.
        if_hidden()?;
        "no process that loopscope may inspect"
    } else {
        "no process"
    };
    Err(Failure::Usage(format!(
        "{which} listens on TCP port {port}; `loopscope list` shows the ports in use"
    )))
}
