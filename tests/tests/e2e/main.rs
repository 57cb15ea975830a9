//! End-to-end tests: the built `loopscope` against real programs and the real kernel.

mod already_there;
mod bad_input;
mod calls;
mod check;
mod culprits;
mod doctor;
mod endings;
mod figures;
mod iterations;
mod levels;
mod list;
mod loops;
mod models;
mod outputs;
mod pool;
mod python;
mod recordings;
mod reports;
mod run;
mod runtimes;
mod source_maps;
mod stalls;
mod sync_io;
mod targets;
mod tui;
mod waste;
