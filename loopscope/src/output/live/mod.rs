//! Writes Records as they come, as text or JSON, and queues them for each output.

pub mod queue;
pub mod stream;
pub mod text;
