//! `loopscope replay`: the TUI on a recording.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub struct Replay {
    /// The recording, or - for standard input
    file: PathBuf,
}

impl Replay {
    pub fn execute(self) -> Result<(), Failure> {
        if self.file == Path::new("-") && io::stdin().is_terminal() {
            let why = "standard input is a terminal; pipe a recording in, or name its file";
            return Err(Failure::Usage(why.into()));
        }
        output::replay(&self.file)
    }
}
