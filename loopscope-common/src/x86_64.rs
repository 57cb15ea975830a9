//! All that is specific to x86-64 on the kernel's side: saved registers and system call numbers.

use bytemuck::{Pod, Zeroable};

use crate::call::{Family, Site, Wait, WaitKind};
use crate::opaque;
use crate::sync_io::Access;

/// The kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub fp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    /// The system call being made; negative in an interrupt or a fault.
    pub call: i64,
    pub pc: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

/// `struct epoll_event`, which is packed on this architecture alone.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct EpollEvent {
    pub events: u32,
    pub data: u64,
}

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
/// What a call instruction pushes.
pub const RETURN_ADDRESS_SIZE: u64 = 8;

macro_rules! calls {
    ($($family:ident: $($name:ident $number:literal)*;)*) => {
        #[inline(always)]
        pub fn family(call: i64) -> Family {
            match opaque(call as u64) as i64 {
                $($($number)|* => Family::$family,)*
                _ => Family::Other,
            }
        }

        pub fn call_name(call: i64) -> Option<&'static str> {
            match call {
                $($($number => Some(stringify!($name)),)*)*
                _ => None,
            }
        }
    };
}

calls! {
    Wait: poll 7 select 23 epoll_wait 232 pselect6 270 ppoll 271 epoll_pwait 281 io_uring_enter 426
        epoll_pwait2 441;
    Receive: read 0 readv 19 accept 43 recvfrom 45 recvmsg 47 accept4 288 recvmmsg 299;
    Send: write 1 writev 20 sendfile 40 sendto 44 sendmsg 46 splice 275 sendmmsg 307;
    Close: close 3;
    Sleep: pause 34 nanosleep 35 rt_sigtimedwait 128 rt_sigsuspend 130 clock_nanosleep 230;
    Lock: semop 65 fcntl 72 flock 73 futex 202 semtimedop 220 futex_waitv 449;
    Child: clone 56 fork 57 vfork 58 wait4 61 waitid 247 clone3 435;
    Memory: mmap 9 mprotect 10 munmap 11 brk 12 mremap 25 madvise 28;
    OnFd: fstat 5 ioctl 16 pread64 17 pwrite64 18 connect 42 fsync 74 fdatasync 75 ftruncate 77
        getdents64 217 fallocate 285 preadv 295 pwritev 296 copy_file_range 326;
    OnPath: open 2 stat 4 lstat 6 access 21 execve 59 truncate 76 rename 82 mkdir 83 rmdir 84
        creat 85 link 86 unlink 87 symlink 88 readlink 89 chmod 90 chown 92 lchown 94 statfs 137;
    OnPathAt: openat 257 mkdirat 258 fchownat 260 newfstatat 262 unlinkat 263 renameat 264
        linkat 265 readlinkat 267 fchmodat 268 faccessat 269 utimensat 280 renameat2 316 statx 332
        openat2 437 faccessat2 439 fchmodat2 452;
    Restart: restart_syscall 219;
}

/// These return a new fd, which may be 0.
#[inline(always)]
pub fn is_accept(call: u32) -> bool {
    call == 43 || call == 288
}

/// Whether a receive works on sockets alone.
pub fn needs_socket(call: u32) -> bool {
    family(call.into()) == Family::Receive && call != 0 && call != 19
}

pub const POLL: i64 = 7;
const EXECVE: i64 = 59;
const IORING_ENTER_GETEVENTS: u64 = 1;

impl Registers {
    #[inline(always)]
    pub fn first_argument(&self) -> u64 {
        self.di
    }

    #[inline(always)]
    pub fn second_argument(&self) -> u64 {
        self.si
    }

    /// Whether the CPU was in user mode, given the code segment that it had.
    #[inline(always)]
    pub fn is_user_mode(cs: u64) -> bool {
        cs & 3 != 0
    }

    /// Whether a system call is under way and has no result yet.
    #[inline(always)]
    pub fn is_mid_call(&self) -> bool {
        const ENOSYS: i64 = 38;
        opaque(self.call as u64) as i64 >= 0 && opaque(self.ax) as i64 == -ENOSYS
    }

    /// How the call may be synchronous I/O. `fstat` is not, under any of its names: runtimes ask it
    /// of every stream.
    #[inline(always)]
    pub fn access(&self) -> Access {
        const AT_EMPTY_PATH: u64 = 0x1000;
        const WNOHANG: u64 = 1;
        let fd = self.di as u32;
        match opaque(self.call as u64) as i64 {
            262 if self.r10 & AT_EMPTY_PATH != 0 => Access::None,
            332 if self.dx & AT_EMPTY_PATH != 0 => Access::None,
            // Reads and writes, plain, positioned and vectored.
            0 | 1 | 17..=20 | 295 | 296 => Access::Fd(fd),
            // Syncs, `ftruncate`, `getdents64`, `fallocate` and `copy_file_range`.
            74 | 75 | 77 | 217 | 285 | 326 => Access::Fd(fd),
            61 if self.dx & WNOHANG == 0 => Access::Child,
            247 if self.r10 & WNOHANG == 0 => Access::Child,
            232 | 281 => Access::Wait(fd),
            EXECVE => Access::None,
            call => match family(call) {
                Family::OnPath => Access::Path(self.di),
                Family::OnPathAt => Access::Path(self.si),
                _ => Access::None,
            },
        }
    }

    /// Where the array that an epoll wait fills ends.
    #[inline(always)]
    pub fn events_end(&self) -> u64 {
        self.si.wrapping_add(u64::from(self.dx as u32) * size_of::<EpollEvent>() as u64)
    }

    /// The addresses of the read and write sets of `select`.
    #[inline(always)]
    pub fn select_sets(&self) -> [u64; 2] {
        [self.si, self.dx]
    }

    /// The wait that these registers ask for, if it is one: `select` and `poll` on no fds are
    /// sleeps, and an `io_uring_enter` that only submits cannot block. `is_zero` looks at a timeout
    /// in user memory.
    #[inline(always)]
    pub fn wait(&self, is_zero: impl FnOnce(u64) -> bool) -> Option<Wait> {
        let (first, second) = (self.di as u32, self.si as u32);
        // A timeout is either a count of which 0 means "do not block", or a pointer.
        let (kind, fd, nfds, count, pointer) = match opaque(self.call as u64) as i64 {
            232 | 281 => (WaitKind::Epoll, first, 0, self.r10 as u32, 0),
            441 => (WaitKind::Epoll, first, 0, 1, self.r10),
            POLL => (WaitKind::Poll, 0, second, self.dx as u32, 0),
            271 => (WaitKind::Poll, 0, second, 1, self.dx),
            23 | 270 => (WaitKind::Select, 0, first, 1, self.r8),
            426 if self.r10 & IORING_ENTER_GETEVENTS != 0 => {
                (WaitKind::IoUring, first, 0, self.dx as u32, 0)
            }
            426 => (WaitKind::IoUring, first, 0, 0, 0),
            _ => return None,
        };
        if !kind.has_fd() && nfds == 0 {
            return None;
        }
        let can_block = count != 0 && (pointer == 0 || !is_zero(pointer));
        Some(Wait { site: Site { kind, fd, sp: self.sp }, can_block, nfds })
    }
}
