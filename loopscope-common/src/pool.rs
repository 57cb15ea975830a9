//! What the probes keep about libuv's thread pool, and how one kind of work is told from another.

use bytemuck::Zeroable;

use crate::histogram::Histogram;

pub const KINDS: usize = 5;
pub const MOST_POOLS: u32 = 128;
/// Queued work that has its time of submission kept. The wait of any more is not timed.
pub const MOST_QUEUED: u32 = 16_384;

// Offsets in libuv's requests on 64-bit Linux. The structs are public, so 1.x cannot move them.
/// `struct uv__work`: its loop, and its link in a queue.
pub const WORK_LOOP: u64 = 0x10;
pub const WORK_LINK: u64 = 0x18;
/// The `struct uv__work` in a `uv_work_t`.
pub const WORK_IN_REQUEST: u64 = 0x58;
const REQUEST_TYPE: u64 = 8;
const UV_FS: u32 = 6;
const UV_WORK: u32 = 7;
const UV_GETADDRINFO: u32 = 8;
const UV_GETNAMEINFO: u32 = 9;
/// Node's `ThreadPoolWork` has a pointer to its name right after its `uv_work_t`.
const NODE_NAME: u64 = 0x28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u64)]
pub enum Kind {
    Other = 0,
    Fs,
    Dns,
    Crypto,
    Zlib,
}

impl Kind {
    pub const ALL: [Self; KINDS] = [Self::Other, Self::Fs, Self::Dns, Self::Crypto, Self::Zlib];

    /// The kind of a submitted `struct uv__work`, from the request around it. `word` reads the
    /// target's memory.
    #[inline(always)]
    pub fn of(work: u64, word: impl Fn(u64) -> Option<u64>) -> Self {
        let Some(uv_loop) = word(work.wrapping_add(WORK_LOOP)) else { return Self::Other };
        // A request of a guessed size is one only if it names the same loop.
        let request_type = |work_offset: u64, loop_offset: u64| {
            let request = work.wrapping_sub(work_offset);
            word(request.wrapping_add(loop_offset)).filter(|&found| found == uv_loop)?;
            word(request.wrapping_add(REQUEST_TYPE)).map(|found| found as u32)
        };
        if request_type(0x150, 0x48) == Some(UV_FS) {
            return Self::Fs;
        }
        if matches!(request_type(0x48, 0x40), Some(UV_GETADDRINFO | UV_GETNAMEINFO)) {
            return Self::Dns;
        }
        if request_type(WORK_IN_REQUEST, 0x40) != Some(UV_WORK) {
            return Self::Other;
        }
        match word(work.wrapping_add(NODE_NAME)).and_then(&word) {
            Some(name) if name << 8 == u64::from_le_bytes(*b"\0crypto\0") => Self::Crypto,
            Some(name) if name << 24 == u64::from_le_bytes(*b"\0\0\0zlib\0") => Self::Zlib,
            _ => Self::Other,
        }
    }
}

/// One process's pool. Its threads write here at once, so every sum is added to atomically.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Pool {
    /// When the uprobes were last switched on; 0 while they are off.
    pub watched_since: u64,
    pub pid: u32,
    /// The number of threads, as of the last work to start.
    pub size: u32,
    /// From the uprobe at the start of work to libuv's count of threads.
    pub size_offset: u64,
    pub hits: u64,
    /// Work that was seen to be submitted, and not yet to start.
    pub queued: u64,
    pub kinds: [Tally; KINDS],
}

/// The work of one kind.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Tally {
    /// Counted when work starts.
    pub waits: Timings,
    /// Counted when it ends.
    pub runs: Timings,
    /// The watched part of the runs that have ended.
    pub busy_ns: u64,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Timings {
    pub histogram: Histogram,
    /// Since the agent last cleared it.
    pub longest_ns: u64,
    /// Those whose beginning was not seen.
    pub untimed: u64,
}

/// What a thread of a pool is doing, by the thread's slot. Written by that thread alone.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Worker {
    /// The pool's `watched_since` as of the thread's last hit. The rest holds only if they agree.
    pub watched_since: u64,
    /// 0 between two pieces of work.
    pub started: u64,
    pub kind: Kind,
    pub tid: u64,
}

pub const SUBMITTED: u8 = 0;
pub const STARTED: u8 = 1;
pub const ENDED: u8 = 2;

/// What a uprobe means, and where it finds the `struct uv__work`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie {
    pub pool: u16,
    pub step: u8,
    /// An offset in `Registers`.
    pub register: u8,
    pub displacement: i32,
}

impl Cookie {
    pub fn pack(self) -> u64 {
        u64::from(self.pool)
            | u64::from(self.step) << 16
            | u64::from(self.register) << 24
            | u64::from(self.displacement as u32) << 32
    }

    #[inline(always)]
    pub fn unpack(bits: u64) -> Self {
        Self {
            pool: bits as u16,
            step: (bits >> 16) as u8,
            register: (bits >> 24) as u8,
            displacement: (bits >> 32) as i32,
        }
    }
}
