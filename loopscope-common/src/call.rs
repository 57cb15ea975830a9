//! System calls, in the terms of the model.

use bytemuck::Zeroable;

pub const EINTR: i64 = 4;
pub const EAGAIN: i64 = 11;
/// `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`: seen at the exit tracepoint, never by the program.
const RESTARTS: core::ops::RangeInclusive<i64> = -516..=-512;

#[inline(always)]
pub fn was_interrupted(result: i64) -> bool {
    result == -EINTR || RESTARTS.contains(&result)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum Family {
    Other = 0,
    Wait,
    Receive,
    Send,
    Close,
    Sleep,
    Lock,
    Child,
    /// Calls that sleep only for pages, or for the lock on the address space.
    Memory,
    /// Other I/O, by what it names: an fd, a path, or a path after a directory fd.
    OnFd,
    OnPath,
    OnPathAt,
    /// The kernel resumes a `poll` or a sleep under this name after a stop.
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u32)]
pub enum WaitKind {
    None = 0,
    Select,
    Poll,
    Epoll,
    IoUring,
}

impl WaitKind {
    /// Whether the wait is on a kernel object that only an event loop would make.
    #[inline(always)]
    pub fn has_fd(self) -> bool {
        self as u32 >= Self::Epoll as u32
    }
}

/// What tells one wait from another: what is waited on, and from how deep in the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Site {
    pub kind: WaitKind,
    /// 0 for `select` and `poll`.
    pub fd: u32,
    /// The user stack pointer; a smaller one is deeper. 0 if not known yet.
    pub sp: u64,
}

impl Site {
    #[inline(always)]
    pub fn same_object(&self, other: &Site) -> bool {
        self.kind == other.kind && self.fd == other.fd
    }
}

/// One call of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub site: Site,
    /// False for a zero timeout.
    pub can_block: bool,
    /// The `nfds` of `select` or `poll`.
    pub nfds: u32,
}

impl Wait {
    #[inline(always)]
    pub fn is_lone_poll(&self) -> bool {
        self.site.kind == WaitKind::Poll && self.nfds == 1
    }
}
