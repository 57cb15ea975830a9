//! `loopscope schema`: the JSON Schema of a Record.

use std::process::ExitCode;

use super::print;
use crate::failure::Failure;
use crate::record::schema::schema;

pub fn execute() -> Result<ExitCode, Failure> {
    print::lines([format!("{:#}", schema())]).map(|()| ExitCode::SUCCESS)
}
