//! What the probes and the agent share: the types that lie in the maps, and the state machine that
//! turns edges into a loop's account. It is compiled into the probes and tested on the host. It
//! serves those two alone, and offers no API.
//!
//! Code here has to pass the kernel's verifier, so it cannot panic: arithmetic wraps or saturates,
//! and arrays are indexed through [`element`].

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod account;
pub mod activity;
pub mod call;
pub mod cpu;
pub mod edge;
pub mod histogram;
pub mod libuv;
pub mod own_wait;
pub mod pool;
pub mod profile;
pub mod recent_runs;
pub mod sync_io;
pub mod thread;
pub mod wire;

pub use cpu::barrier;

/// The same items as in [`cpu`], under the path that programs for x86-64 may use.
#[cfg(any(target_arch = "x86_64", all(target_arch = "bpf", not(feature = "aarch64-probes"))))]
pub mod x86_64 {
    pub use crate::cpu::number::poll as POLL;
    pub use crate::cpu::{
        EpollEvent, RED_ZONE, RETURN_ADDRESS_SIZE, Registers, call_name, family, is_accept,
        needs_socket,
    };
}

/// `value`, of which neither the compiler nor the verifier then knows anything. A verifier walks the
/// code after a branch once for each thing that it learnt from the branch, and gives up at a million
/// instructions. A test of this copy tells it nothing about the original.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut copy = value;
        // SAFETY: the second swap of the bytes undoes the first.
        unsafe {
            core::arch::asm!(
                "{0} = be64 {0}",
                "{0} = be64 {0}",
                inout(reg) copy,
                options(nomem, nostack)
            )
        };
        copy
    };
    value
}

/// `array.get_mut(index)`, with a bounds check that the optimiser cannot remove. The verifier
/// needs the check even where the index comes from an enum and cannot be out of range.
#[inline(always)]
pub fn element<T, const N: usize>(array: &mut [T; N], index: usize) -> Option<&mut T> {
    // SAFETY: `index` is a live, aligned local.
    array.get_mut(unsafe { core::ptr::read_volatile(&index) })
}
