//! `loopscope daemon`: watches the loops of many processes until it is stopped.

use super::flags::Stream;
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
}

impl Daemon {
    pub fn execute(self) -> Result<(), Failure> {
        let outputs = self.stream.outputs(View::None, false);
        daemon::run(&self.flags, outputs, self.stream.duration)
    }
}
