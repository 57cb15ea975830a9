//! `loopscope daemon`: watches the loops of many processes until it is stopped.

use std::process::ExitCode;
use std::time::Duration;

use crate::config::duration;
use crate::daemon::{self, settings::Flags};
use crate::failure::Failure;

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

    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Trace only in every other slice of this length; for `cargo xtask bench-daemon`
    #[arg(long, hide = true, value_parser = duration::parse_interval)]
    pulse: Option<Duration>,
}

impl Daemon {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        daemon::run(&self.flags, self.json, self.duration, self.pulse).map(|()| ExitCode::SUCCESS)
    }
}
