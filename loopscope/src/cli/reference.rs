//! `loopscope schema`, `completions` and `manual`, which describe loopscope itself.

use std::path::Path;

use clap::CommandFactory;

use super::{Cli, print};
use crate::failure::Failure;

pub fn schema() -> Result<(), Failure> {
    print::lines([format!("{:#}", crate::record::schema::schema())])
}

pub fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "loopscope", &mut script);
    print::lines([String::from_utf8_lossy(&script).into_owned()])
}

/// The man pages are made from the same text as `--help`.
pub fn manual(folder: &Path) -> Result<(), Failure> {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map_err(|error| {
        let folder = folder.display();
        Failure::Usage(format!("cannot write to {folder}: {error}; give another folder"))
    })
}
