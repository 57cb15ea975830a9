//! Offsets in `uv_loop_t` on 64-bit Linux. The struct is public, so libuv 1.x cannot move them.

pub use loopscope_common::libuv::{BACKEND_FD, INTERNAL_FIELDS};

pub const HANDLE_QUEUE: u64 = 0x10;
pub const PENDING_QUEUE: u64 = 0x48;
pub const WATCHER_QUEUE: u64 = 0x58;
pub const WQ_ASYNC_LOOP: u64 = 0xb8;
pub const WQ_ASYNC_TYPE: u64 = 0xc0;
pub const CLOSING_HANDLES: u64 = 0x168;
pub const PREPARE_HANDLES: u64 = 0x180;
pub const CHECK_HANDLES: u64 = 0x190;
pub const IDLE_HANDLES: u64 = 0x1a0;
/// `async_io_watcher.events`: 0 until the first poll hands the watcher to the kernel.
pub const ASYNC_EVENTS: u64 = 0x1f4;
pub const TIMER_HEAP: u64 = 0x208;
/// In `uv_timer_t`, from its node in the heap to its due time.
pub const TIMER_DUE: u64 = 24;
/// In any handle: its type, and its link in the loop's list.
pub const HANDLE_TYPE: u64 = 0x10;
pub const HANDLE_LINK: u64 = 0x20;
/// In `uv_stream_t`.
pub const STREAM_FD: u64 = 0xb8;
