//! A process as seen from outside: its identity, memory, files and binaries.

mod account;
pub mod handle;
mod ids;
pub mod launch;
mod status;

pub use handle::Handle;
pub use ids::{Pid, Tid};
pub use launch::Launch;
