//! `loopscope daemon`: watches the loops of many processes until it is stopped.

use std::time::Duration;

use super::flags::Stream;
use crate::config::duration;
use crate::daemon::{self, settings::Flags};
use crate::failure::Failure;
use crate::output::View;

#[derive(clap::Args)]
#[command(
    after_help = "Selectors may be repeated. A process must match one of each kind that is given. The standard OTEL_* variables turn on OTLP export."
)]
pub struct Daemon {
    #[command(flatten)]
    flags: Flags,

    #[command(flatten)]
    stream: Stream,

    /// Trace only in every other slice of this length; for `cargo xtask bench-daemon`
    #[arg(long, hide = true, value_parser = duration::parse_interval)]
    pulse: Option<Duration>,
}

impl Daemon {
    pub fn execute(self) -> Result<(), Failure> {
        let outputs = self.stream.outputs(View::None, false);
        daemon::run(&self.flags, outputs, self.stream.duration, self.pulse)
    }
}
