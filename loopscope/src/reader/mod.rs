//! Reads one process: its memory, its files and the names in its binaries.

pub mod excerpt;
pub mod stacks;
