//! What the tool writes and draws, and what it makes of a recording.

mod outputs;
mod recordings;
mod reports;
mod tui;
