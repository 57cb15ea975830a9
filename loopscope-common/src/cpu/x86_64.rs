//! x86-64. The comments here hold for every CPU's file.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::call::was_interrupted;
use crate::opaque;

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
/// How far below its frame pointer an entry frame of V8 keeps that of the script further out.
pub const V8_ENTRY_LAST_EXIT: u64 = 64;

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
    !
}

/// The offsets of the general registers, by their numbers in DWARF.
const GENERAL: [usize; 16] = {
    macro_rules! offsets {
        ($($name:ident)*) => { [$(offset_of!(Registers, $name)),*] };
    }
    offsets!(ax dx cx bx si di fp sp r8 r9 r10 r11 r12 r13 r14 r15)
};

impl Registers {
    /// Of the word that `is_user_mode` is given.
    pub const MODE_OFFSET: usize = offset_of!(Self, cs);

    /// All else is 0.
    pub fn in_call(call: i64, [di, si, dx, r10, r8, r9]: [u64; 6]) -> Self {
        Self { call, di, si, dx, r10, r8, r9, ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn is_user_mode(cs: u64) -> bool {
        cs & 3 != 0
    }

    /// The system call being made; negative in an interrupt or a fault.
    #[inline(always)]
    pub fn call(&self) -> i64 {
        self.call
    }

    /// Of the system call.
    #[inline(always)]
    pub fn argument(&self, index: usize) -> u64 {
        match index {
            0 => self.di,
            1 => self.si,
            2 => self.dx,
            3 => self.r10,
            4 => self.r8,
            _ => self.r9,
        }
    }

    /// Of a function that has just been called.
    #[inline(always)]
    pub fn first_parameter(&self) -> u64 {
        self.di
    }

    /// Whether a system call is under way and has no result yet.
    #[inline(always)]
    pub fn is_mid_call(&self) -> bool {
        const ENOSYS: i64 = 38;
        opaque(self.call as u64) as i64 >= 0 && opaque(self.ax) as i64 == -ENOSYS
    }

    /// For a stopped thread: the call that the signal broke, or else a negative number.
    #[inline(always)]
    pub fn broken_call(&self) -> i64 {
        if was_interrupted(self.ax as i64) { self.call } else { -1 }
    }

    /// Where a register is in this struct, by its number in DWARF.
    pub fn offset_of(number: u16) -> Option<u8> {
        GENERAL.get(usize::from(number)).map(|&offset| offset as u8)
    }
}
