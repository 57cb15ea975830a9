//! What passes between the probes and the agent, apart from threads and accounts.

use bytemuck::{Pod, Zeroable};

use crate::account::{Iteration, Stretch};
use crate::cpu::Registers;

/// Set once, before the probes load.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// Stretches at least this long are sent to the agent.
    pub threshold_ns: u64,
    /// Stacks are taken once a stretch is this old.
    pub sample_after_ns: u64,
    /// Of the clock that samples busy time.
    pub profile_period_ns: u64,
    pub iterations: u32,
    pub children: u32,
    pub own_stretches: u32,
    /// Copying user memory can deadlock this kernel, in the scheduler or in a tick that interrupted it.
    pub guards_ticks: u32,
    pub offsets: Offsets,
    /// Where a `struct tcp_sock` has the words that are copied of it.
    pub socket_words: [u32; SOCKET_WORDS],
}

/// Offsets into the kernel's structs, from its BTF. 0 marks a field that this kernel lacks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_state: u32,
    pub task_jobctl: u32,
    pub task_exit_code: u32,
    /// From a task to what its process shares, and there to what the OOM killer sets in its victim.
    pub task_signal: u32,
    pub signal_oom_mm: u32,
    pub task_thread_pid: u32,
    pub task_throttled: u32,
    pub task_cfs_rq: u32,
    pub cfs_rq_throttle_count: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    /// From a task to its table of open files, and from a file to its inode and file system.
    pub task_files: u32,
    pub files_table: u32,
    pub table_len: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub inode_system: u32,
    pub system_magic: u32,
    /// From a file to what its kind keeps for it; from a `struct socket` to its peer's port.
    pub file_private: u32,
    pub socket_sock: u32,
    pub sock_peer_port: u32,
    pub socket_file: u32,
    pub sock_protocol: u32,
}

/// Shared both ways while the probes run.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Shared {
    /// How deep the agent's PID namespace is nested.
    pub namespace_level: u64,
    /// Whether the system call probes are attached, and what they report is valid.
    pub sees_calls: u64,
    /// Processes come too fast for each exec to wake the agent.
    pub are_execs_quiet: u64,
    pub lost_events: u64,
    pub lost_iterations: u64,
    pub lost_samples: u64,
    pub lost_sync_calls: u64,
    pub lost_notices: u64,
    /// Threads and loops left untraced as there was no free slot.
    pub lost_slots: u64,
    /// The answer to the agent's last question about kernel memory.
    pub answer: [u8; ANSWER_SIZE],
    /// And to its last about a run of fds.
    pub sockets: Sockets,
}

pub const SOCKETS_AT_ONCE: usize = 32;
pub const SOCKET_WORDS: usize = 18;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sockets {
    pub jiffies: u64,
    /// The address of each fd's `struct sock`, or 0 unless its protocol has the number of TCP.
    pub socks: [u64; SOCKETS_AT_ONCE],
    pub words: [[u64; SOCKET_WORDS]; SOCKETS_AT_ONCE],
}

/// How often the host-wide probes have fired on one CPU, for any process.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Hits {
    pub calls: u64,
    pub switches: u64,
}

/// Room for the registers of any CPU.
pub const ANSWER_SIZE: usize = 320;

/// The cookie of a uprobe: where in libuv it sits. The phase is in the low byte.
pub mod cookie {
    /// At the entry of a phase's function.
    pub const ENTRY: u64 = 1 << 8;
    /// In `uv_run`'s own frame, where a phase was inlined.
    pub const INSIDE: u64 = 2 << 8;
    pub const RUN_RETURN: u64 = 3 << 8;
    pub const RUN_ENTRY: u64 = 4 << 8;
    /// At the entry of `uv__io_poll`, for when the phase uprobes are off.
    pub const MARKER: u64 = 5 << 8;
    pub const PHASE: u64 = 0xff;
}

/// The first word of each message in the event ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Tag {
    /// Look at the threads: one has execed, or has made its first synchronous call from a stack.
    WakeAgent,
    Stall,
    Iteration,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StallEnded {
    pub tag: Tag,
    pub loop_slot: u32,
    pub ended: u64,
    pub stretch: Stretch,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IterationEnded {
    pub tag: Tag,
    pub loop_slot: u32,
    pub ended: u64,
    pub iteration: Iteration,
}

/// Not a round number, so that it does not keep step with the target's timers.
pub const CLOCK_PERIOD_NS: u64 = 4_973_000;

pub const PAGE_SIZE: usize = 4096;
/// `uv__io_poll` alone has a frame of 15 KB.
pub const STACK_PAGES: usize = 6;
pub const SAVED_FRAMES: usize = 80;

/// The words around one frame pointer, saved because they do not last.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SavedFrame {
    pub fp: u64,
    /// From `fp - BELOW` up.
    pub words: [u64; 8],
    /// The SharedFunctionInfo of the frame's function, if it has one. A closure's address is soon
    /// reused; this one's is not.
    pub shared: u64,
}

impl SavedFrame {
    pub const BELOW: u64 = 40;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SampleHead {
    pub thread: u32,
    pub loop_slot: u32,
    pub time: u64,
    /// When the stretch began, which identifies it; 0 for a sample of waste.
    pub stretch: u64,
    /// Whether it may show where waste comes from.
    pub is_wasting: u64,
    /// See `Activity::spin_pass`.
    pub spin_pass: u64,
    pub frames_len: u32,
    pub stack_len: u32,
    /// The address of the first byte of the stack's copy.
    pub stack_base: u64,
    pub registers: Registers,
}

/// A running thread's stack. It is sent cut off after `stack_len` bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub head: SampleHead,
    pub frames: [SavedFrame; SAVED_FRAMES],
    pub stack: [[u8; PAGE_SIZE]; STACK_PAGES],
}

/// How long after a sample the next is due. A long stall needs no more than a few a second.
#[inline(always)]
pub fn sample_gap(age_ns: u64) -> u64 {
    (age_ns / 64).min(100_000_000)
}
