//! `loopscope doctor`: what this host and a process allow, and how to get the rest.

use super::{flags, print};
use crate::doctor::{Check, examine};
use crate::failure::Failure;
use crate::record::Pid;

#[derive(clap::Args)]
pub struct Doctor {
    /// A process to examine as well
    #[arg(value_parser = flags::pid, allow_negative_numbers = true)]
    pid: Option<Pid>,

    /// Write the findings as one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn execute(self) -> Result<(), Failure> {
        let examination = examine(self.pid)?;
        if self.json {
            print::json_lines(&[&examination])?;
        } else {
            let row = |check: &Check| {
                [check.status.to_string(), check.name.to_owned(), check.detail.clone()]
            };
            print::table(examination.checks.iter().map(row))?;
        }
        match examination.checks.iter().find(|check| check.has_failed()) {
            Some(check) => Err(Failure::Trace(check.detail.clone())),
            None => Ok(()),
        }
    }
}
