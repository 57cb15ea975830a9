//! What the tool says, where an answer could be right in its figures and still mislead.

mod advice;
mod files;
mod manual;
mod release;
mod selectors;
mod wrappers;

use std::io::Write;

use loopscope_tests::*;

/// What `report` makes of a trace with only this of its stalls.
fn summary_of(records: &Records, stall: &Value) -> String {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let kept = records.all.iter().filter(|it| !it.is("stall") || *it == stall);
    kept.for_each(|record| writeln!(file, "{record}").unwrap());
    let ended = run(loopscope(&["report", file.path().to_str().unwrap()]));
    ended.assert_status(0);
    ended.stdout
}
