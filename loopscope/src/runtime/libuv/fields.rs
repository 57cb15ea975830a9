//! Offsets in `uv_loop_t` on 64-bit Linux. The struct is public, so libuv 1.x cannot move them.

pub use loopscope_common::libuv::{BACKEND_FD, INTERNAL_FIELDS};

pub const HANDLE_QUEUE: u64 = 0x10;
pub const ACTIVE_REQUESTS: u64 = 0x20;
pub const PENDING_QUEUE: u64 = 0x48;
pub const WATCHER_QUEUE: u64 = 0x58;
/// The array of watchers by fd, and its length.
pub const WATCHERS: u64 = 0x68;
pub const WATCHER_COUNT: u64 = 0x70;
/// A mutex follows, which is longer by one of these: by 8 in glibc on Arm. That is added to the
/// offsets from here to `TIME`.
pub const GROWTHS: [u64; 2] = [0, 8];
pub const WQ_ASYNC_LOOP: u64 = 0xb8;
pub const WQ_ASYNC_TYPE: u64 = 0xc0;
pub const CLOSING_HANDLES: u64 = 0x168;
pub const PREPARE_HANDLES: u64 = 0x180;
pub const CHECK_HANDLES: u64 = 0x190;
pub const IDLE_HANDLES: u64 = 0x1a0;
/// `async_io_watcher.events`: 0 until the first poll hands the watcher to the kernel.
pub const ASYNC_EVENTS: u64 = 0x1f4;
pub const TIMER_HEAP: u64 = 0x208;
/// In milliseconds, as of the last poll or timer.
pub const TIME: u64 = 0x220;
/// In the internal fields, since 1.45.
pub const PASS_COUNT: u64 = 8;
/// In `uv_timer_t`, from its node in the heap to its due time.
pub const TIMER_DUE: u64 = 24;
/// In any handle: its type, its link in the loop's list, and its flags.
pub const HANDLE_TYPE: u64 = 0x10;
pub const HANDLE_LINK: u64 = 0x20;
pub const HANDLE_FLAGS: u64 = 0x58;
/// In `uv_timer_t`, `uv_udp_t`, `uv_poll_t` and `uv_fs_event_t`.
pub const TIMER_REPEAT: u64 = 0x88;
pub const UDP_FD: u64 = 0xb0;
pub const POLL_FD: u64 = 0x98;
pub const WATCHED_PATH: u64 = 0x60;
/// In `uv_stream_t`.
pub const STREAM_WATCHER: u64 = 0x88;
pub const STREAM_FD: u64 = 0xb8;
