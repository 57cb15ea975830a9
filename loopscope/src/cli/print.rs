//! Writes to the standard streams. Unlike `println!`, it does not panic on a closed pipe.

use std::io::{self, Write};

use serde::Serialize;

use crate::failure::Failure;
use crate::output::words::{clean, columns};

/// A reader that has gone away has seen all that it wanted, which is no failure.
pub fn lines(lines: impl IntoIterator<Item = String>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match lines.into_iter().try_for_each(|line| writeln!(stdout, "{line}")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::Usage(format!(
            "cannot write to standard output: {error}; send it somewhere else"
        ))),
        _ => Ok(()),
    }
}

pub fn json_lines<T: Serialize>(values: &[T]) -> Result<(), Failure> {
    let json: Result<Vec<_>, _> = values.iter().map(serde_json::to_string).collect();
    lines(json.map_err(anyhow::Error::from)?)
}

/// Aligns the columns. Cells may hold a target's text.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Failure> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| clean(&cell))).collect();
    lines(columns(&rows, 0..0))
}

pub fn diagnostic(message: &str) {
    // With standard error closed the failure cannot be reported.
    let _ = writeln!(io::stderr(), "loopscope: {}", clean(message));
}
