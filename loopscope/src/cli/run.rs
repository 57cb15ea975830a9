//! `loopscope run`: starts a command, traces it from its start, and passes on its exit status.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use super::flags::Tracing;
use crate::failure::Failure;
use crate::output::{Outputs, View};
use crate::process::launch::{Extras, Launch};
use crate::record::Level;
use crate::trace::{Targets, trace};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    tracing: Tracing,

    /// The command and its arguments; it runs as the user who called sudo
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        let mut launch = Launch::prepare(&self.command, Extras::default())?;
        let settings = self.tracing.settings(Level::Full, true);
        let outputs = self.tracing.stream.outputs(View::None, true);
        let traced =
            trace(Targets::Launched(&mut launch), &settings, || Outputs::open(outputs), None);
        // A command outlives a trace that failed midway: say so at once, then wait for it.
        let failed = traced.err().map(|failure| super::report(&failure));
        let status = launch.wait();
        Ok(failed.unwrap_or(as_a_shell_reports(status).into()))
    }
}

fn as_a_shell_reports(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_passed_on_as_128_plus_its_number() {
        assert_eq!(as_a_shell_reports(ExitStatus::from_raw(7 << 8)), 7);
        assert_eq!(as_a_shell_reports(ExitStatus::from_raw(libc::SIGTERM)), 143);
    }
}
