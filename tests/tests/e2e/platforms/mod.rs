//! Other C libraries, and other builds of Node and V8.

mod deno;
mod libc;
mod node;
