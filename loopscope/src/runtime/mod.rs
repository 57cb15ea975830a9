//! What is known about each runtime: how to recognise it and where to probe it.

pub mod libuv;
pub mod recognise;
