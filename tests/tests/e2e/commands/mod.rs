//! What each command does with its target and its arguments, and how it ends.

mod bad_input;
mod doctor;
mod endings;
mod hazards;
mod list;
mod run;
mod targets;
