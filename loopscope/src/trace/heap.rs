//! Keeps the agent's resident memory near what it has in use.

/// glibc keeps what a burst of stacks or processes left free in the middle of its heap.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Each thread would get an arena of its own, whose free end is never given back.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
