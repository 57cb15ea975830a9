//! `cargo xtask`: the tasks that build, check and show loopscope.

mod cache;
mod command;
mod ebpf;
mod fetch;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Builds, checks and shows loopscope. Each task fetches what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed eBPF object from loopscope-ebpf
    BuildEbpf {
        /// Write nothing, and fail if the committed object differs
        #[arg(long)]
        check: bool,
    },
    /// Fetch the programs that the tests trace, and list them in target/test-programs.json
    Fetch,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::BuildEbpf { check } => ebpf::build(check),
        Task::Fetch => fetch::test_programs().map(|programs| programs.report_left_out()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
