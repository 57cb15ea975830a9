//! A process as seen from outside: its identity, memory, files and binaries.

mod elf;
pub mod errand;
pub mod files;
#[cfg(test)]
pub mod fixtures;
#[cfg(any(fuzzing, test))]
#[path = "../../../fuzz/targets/internal/process.rs"]
pub mod fuzz;
pub mod handle;
pub mod identity;
pub mod launch;
mod memory;
mod modules;
pub mod procfs;

pub use elf::Elf;
pub use elf::cache::ElfCache;
pub use elf::libraries::binaries_of;
pub use handle::Handle;
pub use launch::Launch;
pub use memory::{LiveMemory, Memory, answers};
pub use modules::{Module, Modules};
