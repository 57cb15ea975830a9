//! Creates output files safely as root, and keeps the rotating files of the flight recorder.

pub mod destination;
mod pinned_path;
pub mod recorder;
