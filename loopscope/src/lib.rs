//! loopscope shows what an event loop is doing, from outside the process.
//!
//! The product is the `loopscope` command. This library exists so that the fuzzers can link it, and
//! offers no API.

mod analysis;
mod check;
mod cli;
mod config;
mod daemon;
mod doctor;
mod failure;
mod output;
mod probe;
mod process;
mod record;
mod runtime;
mod stack;
mod trace;

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::execute()
}

/// Property tests draw the same cases on every run, and leave no files.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
