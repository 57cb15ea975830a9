//! loopscope shows what an event loop is doing, from outside the process.

mod analysis;
mod check;
mod cli;
mod doctor;
mod failure;
mod output;
mod probe;
mod process;
mod record;
mod runtime;
mod stack;
mod trace;

fn main() -> std::process::ExitCode {
    cli::execute()
}
