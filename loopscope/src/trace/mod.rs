//! Follows processes, their loops and their stalls, and writes what it finds to a [`Sink`].

mod control;
pub mod heap;
mod journal;
mod levels;
mod loops;
mod processes;
mod run;
mod schedule;
mod settings;
mod stalls;
#[cfg(test)]
mod tests;
mod tracer;

pub use self::control::{Control, Controller, Gauges};
pub use self::journal::Sink;
pub use self::run::{Targets, trace};
pub use self::settings::{Policy, Settings};
