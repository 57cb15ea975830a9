//! A process as seen from outside: its identity, memory, files and binaries.
//!
//! A read of its memory, its map or its files may never return, as on a hung mount. Those are made
//! only by the threads of `reader`.

mod elf;
pub mod files;
#[cfg(test)]
pub mod fixtures;
#[cfg(any(fuzzing, test))]
#[path = "../../../fuzz/targets/internal/process.rs"]
pub mod fuzz;
pub mod handle;
pub mod identity;
pub mod kernel;
pub mod launch;
mod memory;
mod modules;
pub mod procfs;
pub mod sockets;

pub use elf::Elf;
pub use elf::cache::ElfCache;
pub use elf::libraries::binaries_of;
pub use handle::Handle;
pub use launch::Launch;
pub use memory::{LiveMemory, MOST_PATH, Memory, wait_for_mmap_lock};
pub use modules::{Module, Modules};
