//! A process as seen from outside: its identity, memory, files and binaries.

pub mod account;
pub mod container;
pub mod describe;
pub mod discovery;
mod elf;
pub mod ending;
pub mod epoll;
pub mod files;
#[cfg(test)]
pub mod fixtures;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod handle;
pub mod identity;
mod ids;
pub mod launch;
mod libraries;
mod mappings;
mod memory;
mod modules;
pub mod offspring;
mod pm2;
mod ports;
pub mod status;
mod unit;

pub use elf::Elf;
pub use handle::Handle;
pub use ids::{Pid, Tid};
pub use launch::Launch;
pub use libraries::libraries_of;
pub use memory::{LiveMemory, Memory};
pub use modules::{ElfCache, Module, Modules};
