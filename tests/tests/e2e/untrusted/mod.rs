//! A target cannot hang the tool, nor lend itself the tool's rights to files.

mod huge;
mod hung;
mod links;
mod neighbours;

use std::path::Path;
use std::process::Command;

use loopscope_tests::*;

fn untrusted(folder: &Path) -> Command {
    let mut command = compile("untrusted.c", "cc", &["-static", "-pthread"]);
    command.arg(folder);
    command
}

fn has_limit(record: &Value, pid: u32, words: &str) -> bool {
    record.is("process") && record["pid"] == pid && record["limits"].to_string().contains(words)
}

/// Has the workload block, and waits for a stall that began since, with `function` on its stack.
fn assert_named(trace: &mut Trace, workload: &mut Workload, function: &str) {
    let (since, pid) = (now(), workload.pid);
    workload.ask("block 150");
    trace.wait_for(&format!("a stall in {function}"), |record| {
        record.is("stall")
            && record["pid"] == pid
            && record.start() > since - 5 * MS
            && record["stack"].to_string().contains(&format!("\"{function}\""))
    });
}
