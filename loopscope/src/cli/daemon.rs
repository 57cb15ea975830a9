//! `loopscope daemon`: watches the loops of many processes until it is stopped.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::config::duration;
use crate::daemon::{self, settings::Flags};
use crate::failure::Failure;
use crate::output::{Options, View};

#[derive(clap::Args)]
#[command(
    after_help = "Selectors may be repeated. A process must match one of each kind that is given. The standard OTEL_* variables turn on OTLP export."
)]
pub struct Daemon {
    #[command(flatten)]
    flags: Flags,

    /// Also write Records to stdout, one JSON object a line
    #[arg(long)]
    json: bool,

    /// Also write Records to one file, without a limit; --record-dir rotates them
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Overwrite that file if it exists
    #[arg(long, requires = "record")]
    force: bool,

    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Trace only in every other slice of this length; for `cargo xtask bench-daemon`
    #[arg(long, hide = true, value_parser = duration::parse_interval)]
    pulse: Option<Duration>,
}

impl Daemon {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        let view = if self.json { View::Json } else { View::None };
        let outputs =
            Options { view, record: self.record, force: self.force, ..Options::default() };
        daemon::run(&self.flags, outputs, self.duration, self.pulse).map(|()| ExitCode::SUCCESS)
    }
}
