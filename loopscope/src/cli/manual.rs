//! `loopscope manual`: the man pages, made from the same text as `--help`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use super::Cli;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Manual {
    /// Where to write loopscope.1, and a page for each command
    folder: PathBuf,
}

impl Manual {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder));
        written.map(|()| ExitCode::SUCCESS).map_err(|error| {
            let folder = self.folder.display();
            Failure::Usage(format!("cannot write to {folder}: {error}; give another folder"))
        })
    }
}
