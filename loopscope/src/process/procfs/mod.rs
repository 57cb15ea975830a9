//! What `/proc` says of a process.

pub mod discovery;
pub mod epoll;
pub(super) mod mappings;
pub mod offspring;
pub(super) mod ports;
pub mod status;
