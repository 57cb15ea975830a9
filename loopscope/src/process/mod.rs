//! A process as seen from outside: its identity, memory, files and binaries.

pub mod account;
pub mod container;
pub mod describe;
pub mod discovery;
pub mod handle;
mod ids;
pub mod launch;
mod ports;
pub mod status;

pub use handle::Handle;
pub use ids::{Pid, Tid};
pub use launch::Launch;
