//! End-to-end tests: the built `loopscope` against real programs and the real kernel.

mod already_there;
mod answers;
mod apps;
mod blind;
mod check;
mod commands;
mod culprits;
mod daemon;
mod formats;
mod harmless;
mod idle;
mod levels;
mod loops;
mod measures;
mod platforms;
mod profile;
mod python;
mod requests;
mod runtimes;
mod source_maps;
mod stalls;
mod sync_io;
mod threads;
mod untrusted;
mod waste;
