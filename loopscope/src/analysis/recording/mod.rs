//! Works on a stream of Records, live or read back from a recording.

pub mod audit;
pub mod final_stalls;
pub mod merge;
