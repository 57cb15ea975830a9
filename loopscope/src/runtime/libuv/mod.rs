//! libuv: where its phases begin in a binary, and where its loops lie in memory.

mod fields;
mod handles;
mod layout;
mod loops;
mod phases;
mod pool;
mod pool_code;

pub use handles::{first_handles, handles_of, stream_at, stream_on, streams_of};
pub use layout::{Layout, PointKind};
pub use loops::{
    UvLoop, active_requests, find_loop, loop_at, mutex_growth, next_timer_ns, passes, time_ns,
};
pub use pool::{PoolLayout, is_size};

use super::node::compatible;
use crate::process::Elf;

/// Bun and Deno define some of libuv's functions for Node's addons, and run no loop with them.
pub fn is_in(elf: &Elf) -> bool {
    elf.symbol("uv_run").is_some() && !compatible::is_such(elf)
}
