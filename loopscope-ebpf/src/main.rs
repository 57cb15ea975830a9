//! The probes. Each turns what it sees into edges for the state machine in `loopscope-common`, does
//! a bounded amount of work, and leaves at once for a thread that is not traced. None writes to
//! the target or signals it.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod fd_sets;
mod files;
mod kernel;
mod maps;
mod membership;
mod programs;
mod report;
mod stacks;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a probe that could panic does not load.
    loop {}
}
