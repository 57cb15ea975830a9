//! What both the probes and the agent read in `uv_loop_t`, whose layout is part of libuv 1.x's ABI.

pub const INTERNAL_FIELDS: u64 = 0x28;
pub const BACKEND_FD: u64 = 0x40;
/// In the flags with which the internal fields begin.
pub const UV_METRICS_IDLE_TIME: u32 = 1;
