//! What a system call's number and arguments mean, on any CPU.

#![allow(non_upper_case_globals)]

use super::number::*;
use super::{EpollEvent, Registers, family};
use crate::call::{Family, Site, Wait, WaitKind};
use crate::opaque;
use crate::sync_io::Access;

const IORING_ENTER_GETEVENTS: u64 = 1;

/// These return a new fd, which may be 0.
#[inline(always)]
pub fn is_accept(call: u32) -> bool {
    call == accept as u32 || call == accept4 as u32
}

/// Whether a receive works on sockets alone.
pub fn needs_socket(call: u32) -> bool {
    family(call.into()) == Family::Receive && !matches!(call.into(), read | readv)
}

impl Registers {
    /// All are 0.
    pub fn outside_call() -> Self {
        Self::in_call(-1, [0; 6])
    }

    /// With another value in a register, which is given by its number in DWARF.
    pub fn with(mut self, number: u16, value: u64) -> Option<Self> {
        let words: &mut [u64] = bytemuck::cast_slice_mut(core::slice::from_mut(&mut self));
        *words.get_mut(usize::from(Self::offset_of(number)?) / 8)? = value;
        Some(self)
    }

    /// A register, by its number in DWARF.
    pub fn general(&self, number: u16) -> Option<u64> {
        let words: &[u64] = bytemuck::cast_slice(core::slice::from_ref(self));
        words.get(usize::from(Self::offset_of(number)?) / 8).copied()
    }

    #[inline(always)]
    pub fn first_argument(&self) -> u64 {
        self.argument(0)
    }

    #[inline(always)]
    pub fn second_argument(&self) -> u64 {
        self.argument(1)
    }

    /// How the call may be synchronous I/O. `fstat` is not, under any of its names: runtimes ask it
    /// of every stream.
    #[inline(always)]
    pub fn access(&self) -> Access {
        const AT_EMPTY_PATH: u64 = 0x1000;
        const WNOHANG: u64 = 1;
        let fd = self.argument(0) as u32;
        match opaque(self.call() as u64) as i64 {
            newfstatat if self.argument(3) & AT_EMPTY_PATH != 0 => Access::None,
            statx if self.argument(2) & AT_EMPTY_PATH != 0 => Access::None,
            read | write | pread64 | pwrite64 | readv | writev | preadv | pwritev => Access::Fd(fd),
            fsync | fdatasync | ftruncate | getdents64 | fallocate | copy_file_range => {
                Access::Fd(fd)
            }
            wait4 if self.argument(2) & WNOHANG == 0 => Access::Child,
            waitid if self.argument(3) & WNOHANG == 0 => Access::Child,
            epoll_wait | epoll_pwait => Access::Wait(fd),
            execve => Access::None,
            call => match family(call) {
                Family::OnPath => Access::Path(self.argument(0)),
                Family::OnPathAt => Access::Path(self.argument(1)),
                _ => Access::None,
            },
        }
    }

    /// Where the array that an epoll wait fills ends.
    #[inline(always)]
    pub fn events_end(&self) -> u64 {
        let len = u64::from(self.argument(2) as u32) * size_of::<EpollEvent>() as u64;
        self.argument(1).wrapping_add(len)
    }

    /// The addresses of the read and write sets of `select`.
    #[inline(always)]
    pub fn select_sets(&self) -> [u64; 2] {
        [self.argument(1), self.argument(2)]
    }

    /// The wait that these registers ask for, if it is one: `select` and `poll` on no fds are
    /// sleeps, and an `io_uring_enter` that only submits cannot block. `is_zero` looks at a timeout
    /// in user memory.
    #[inline(always)]
    pub fn wait(&self, is_zero: impl FnOnce(u64) -> bool) -> Option<Wait> {
        self.wait_as(self.call(), is_zero)
    }

    /// The same, with the arguments taken as those of `call`.
    #[inline(always)]
    pub fn wait_as(&self, call: i64, is_zero: impl FnOnce(u64) -> bool) -> Option<Wait> {
        let (first, second) = (self.argument(0) as u32, self.argument(1) as u32);
        // A timeout is either a count of which 0 means "do not block", or a pointer.
        let (kind, fd, nfds, count, pointer) = match opaque(call as u64) as i64 {
            epoll_wait | epoll_pwait => (WaitKind::Epoll, first, 0, self.argument(3) as u32, 0),
            epoll_pwait2 => (WaitKind::Epoll, first, 0, 1, self.argument(3)),
            poll => (WaitKind::Poll, 0, second, self.argument(2) as u32, 0),
            ppoll => (WaitKind::Poll, 0, second, 1, self.argument(2)),
            select | pselect6 => (WaitKind::Select, 0, first, 1, self.argument(4)),
            io_uring_enter if self.argument(3) & IORING_ENTER_GETEVENTS != 0 => {
                (WaitKind::IoUring, first, 0, self.argument(2) as u32, 0)
            }
            io_uring_enter => (WaitKind::IoUring, first, 0, 0, 0),
            _ => return None,
        };
        if !kind.has_fd() && nfds == 0 {
            return None;
        }
        let can_block = count != 0 && (pointer == 0 || !is_zero(pointer));
        Some(Wait { site: Site { kind, fd, sp: self.sp }, can_block, nfds })
    }
}
