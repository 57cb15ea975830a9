//! A process as seen from outside: its identity, memory, files and binaries.

mod ids;

pub use ids::{Pid, Tid};
