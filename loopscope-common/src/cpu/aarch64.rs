//! 64-bit Arm.

use bytemuck::{Pod, Zeroable};

use crate::call::EINTR;
use crate::opaque;

/// The start of the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub x: [u64; 29],
    pub fp: u64,
    pub lr: u64,
    pub sp: u64,
    pub pc: u64,
    pub state: u64,
    /// A system call's first argument, as its result takes the place of that in `x[0]`.
    pub first: u64,
    pub call: i32,
    pub unused: u32,
}

/// `struct epoll_event`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EpollEvent {
    pub events: u32,
    padding: u32,
    pub data: u64,
}

pub const RED_ZONE: u64 = 0;
pub const RETURN_ADDRESS_SIZE: u64 = 0;
pub const V8_ENTRY_LAST_EXIT: u64 = 24;

calls! {
    Wait: epoll_pwait 22 pselect6 72 ppoll 73 io_uring_enter 426 epoll_pwait2 441;
    Receive: read 63 readv 65 accept 202 recvfrom 207 recvmsg 212 accept4 242 recvmmsg 243;
    Send: write 64 writev 66 sendfile 71 splice 76 sendto 206 sendmsg 211 sendmmsg 269;
    Close: close 57;
    Sleep: nanosleep 101 clock_nanosleep 115 rt_sigsuspend 133 rt_sigtimedwait 137;
    Lock: fcntl 25 flock 32 futex 98 semtimedop 192 semop 193 futex_waitv 449;
    Child: waitid 95 clone 220 wait4 260 clone3 435;
    Memory: brk 214 munmap 215 mremap 216 mmap 222 mprotect 226 madvise 233;
    OnFd: ioctl 29 ftruncate 46 fallocate 47 getdents64 61 pread64 67 pwrite64 68 preadv 69
        pwritev 70 fstat 80 fsync 82 fdatasync 83 connect 203 copy_file_range 285;
    OnPath: statfs 43 truncate 45 execve 221;
    OnPathAt: mkdirat 34 unlinkat 35 linkat 37 renameat 38 faccessat 48 fchmodat 53 fchownat 54
        openat 56 readlinkat 78 newfstatat 79 utimensat 88 renameat2 276 statx 291 openat2 437
        faccessat2 439 fchmodat2 452;
    Restart: restart_syscall 128;
    ! epoll_wait 1 poll 2 select 3
}

impl Registers {
    pub const MODE_OFFSET: usize = core::mem::offset_of!(Self, state);

    pub fn in_call(call: i64, arguments: [u64; 6]) -> Self {
        let mut registers = Self { call: call as i32, first: arguments[0], ..Self::zeroed() };
        registers.x[..6].copy_from_slice(&arguments);
        registers
    }

    #[inline(always)]
    pub fn is_user_mode(state: u64) -> bool {
        state & 0xf == 0
    }

    #[inline(always)]
    pub fn call(&self) -> i64 {
        self.call.into()
    }

    #[inline(always)]
    pub fn argument(&self, index: usize) -> u64 {
        if index == 0 { self.first } else { self.x[index] }
    }

    #[inline(always)]
    pub fn first_parameter(&self) -> u64 {
        self.x[0]
    }

    /// The kernel forgets the call's number before it stops or freezes a thread.
    #[inline(always)]
    pub fn is_mid_call(&self) -> bool {
        opaque(self.call() as u64) as i64 >= 0
    }

    /// The number is still where the program put it, and the call has either failed or been set to
    /// start again.
    #[inline(always)]
    pub fn broken_call(&self) -> i64 {
        let result = opaque(self.x[0]);
        if result as i64 == -EINTR || result == self.first { self.x[8] as i64 } else { -1 }
    }

    pub fn offset_of(number: u16) -> Option<u8> {
        (number < 32).then(|| 8 * number as u8)
    }
}
