//! A process as seen from outside: its identity, memory, files and binaries.

pub mod account;
mod cache;
pub mod container;
pub mod describe;
pub mod discovery;
mod elf;
pub mod ending;
pub mod epoll;
pub mod errand;
pub mod files;
#[cfg(test)]
pub mod fixtures;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod handle;
pub mod identity;
mod ids;
mod in_root;
pub mod launch;
mod libraries;
mod mappings;
mod memory;
mod modules;
pub mod offspring;
pub mod open_files;
mod pinned;
mod pm2;
mod ports;
pub mod status;
mod unit;

pub use cache::ElfCache;
pub use elf::Elf;
pub use handle::Handle;
pub use ids::{Pid, Tid};
pub use launch::Launch;
pub use libraries::binaries_of;
pub use memory::{LiveMemory, Memory, answers};
pub use modules::{Module, Modules};
