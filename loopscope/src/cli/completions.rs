//! `loopscope completions`: the script with which a shell completes commands and flags.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, print};
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "loopscope", &mut script);
        print::lines([String::from_utf8_lossy(&script).into_owned()]).map(|()| ExitCode::SUCCESS)
    }
}
