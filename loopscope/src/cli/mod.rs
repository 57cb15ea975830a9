//! The command line. The modules of its subcommands only wire other parts together.

mod attach;
mod check;
mod daemon;
mod doctor;
mod flags;
mod inspect;
mod list;
mod print;
mod reference;
mod replay;
mod report;
mod run;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// Shows what an event loop is doing, from outside the process
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `sudo loopscope list`, then `sudo loopscope attach <pid>`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Trace running processes
    Attach(attach::Attach),
    /// Take one look at a process, without probes or root: its loops, handles, requests and heap
    Inspect(inspect::Inspect),
    /// Start a command and trace it, with its descendants, from its start
    Run(run::Run),
    /// Hold a command, a process or a recording to budgets or a baseline, as a CI gate
    Check(Box<check::Check>),
    /// Watch the loops of many processes, and feed Prometheus, OpenTelemetry and a flight recorder
    Daemon(Box<daemon::Daemon>),
    /// Turn a recording into text, Markdown or a format for another tool
    Report(report::Report),
    /// Open a recording in the TUI
    Replay(replay::Replay),
    /// List the processes that have an event loop
    List(list::List),
    /// Say what this host and a process allow, and how to get the rest
    Doctor(doctor::Doctor),
    /// Print the JSON Schema of a Record
    Schema,
    /// Print the script with which a shell completes commands and flags
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Manual {
        /// Where to write loopscope.1, and a page for each command
        folder: PathBuf,
    },
}

pub fn execute() -> ExitCode {
    parse().and_then(dispatch).unwrap_or_else(|failure| report(&failure))
}

fn dispatch(cli: Cli) -> Result<ExitCode, Failure> {
    match cli.command {
        Command::Run(run) => return run.execute(),
        Command::Check(check) => return check.execute(),
        Command::Attach(attach) => attach.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Daemon(daemon) => daemon.execute(),
        Command::Report(report) => report.execute(),
        Command::Replay(replay) => replay.execute(),
        Command::List(list) => list.execute(),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Schema => reference::schema(),
        Command::Completions { shell } => reference::completions(shell),
        Command::Manual { folder } => reference::manual(&folder),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn report(failure: &Failure) -> ExitCode {
    print::diagnostic(&failure.to_string());
    failure.exit_status().into()
}

/// A bad value is one sentence, like any other failure. Help and other misuse are clap's to print.
fn parse() -> Result<Cli, Failure> {
    Cli::try_parse().map_err(|error| {
        match (error.kind(), error.get(ContextKind::InvalidArg), error.source()) {
            (ErrorKind::ValueValidation, Some(argument), Some(cause)) => {
                let argument = argument.to_string();
                match argument.split_once(' ') {
                    Some((flag, _)) => Failure::Usage(format!("{flag}: {cause}")),
                    None => Failure::Usage(cause.to_string()),
                }
            }
            _ => error.exit(),
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_contradict_each_other() {
        super::Cli::command().debug_assert();
    }
}
