//! All that differs between CPUs on the kernel's side: saved registers, the numbers of system calls,
//! and the order of memory. Each CPU's file has the same items, and one of them is in use.

/// Defines each call's number under its name, and the two lookups by number. The calls that a CPU
/// lacks get numbers that no thread has.
macro_rules! calls {
    ($($family:ident: $($name:ident $number:literal)*;)* ! $($absent:ident $none:literal)*) => {
        #[allow(non_upper_case_globals)]
        pub mod number {
            $($(pub const $name: i64 = $number;)*)*
            $(pub const $absent: i64 = i32::MIN as i64 - $none;)*
        }

        #[inline(always)]
        pub fn family(call: i64) -> $crate::call::Family {
            match $crate::opaque(call as u64) as i64 {
                $($($number)|* => $crate::call::Family::$family,)*
                _ => $crate::call::Family::Other,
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

pub mod aarch64;
mod calls;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", all(target_arch = "bpf", feature = "aarch64-probes")))]
pub use aarch64::*;
pub use calls::{is_accept, needs_socket};
#[cfg(any(target_arch = "x86_64", all(target_arch = "bpf", not(feature = "aarch64-probes"))))]
pub use x86_64::*;
#[cfg(not(any(target_arch = "aarch64", target_arch = "bpf", target_arch = "x86_64")))]
compile_error!("loopscope runs on x86-64 and aarch64 only");

/// Reads and writes before it are seen by other CPUs before those after it, except that a write may
/// be passed by a read.
#[inline(always)]
pub fn barrier() {
    #[cfg(not(target_arch = "bpf"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::AcqRel);
    // SAFETY: there is no instruction. x86-64 keeps this order by itself.
    #[cfg(all(target_arch = "bpf", not(feature = "aarch64-probes")))]
    unsafe {
        core::arch::asm!("");
    }
    // BPF has no fence, but the kernel orders all else around an atomic operation that has a result.
    // SAFETY: the instruction touches only the local.
    #[cfg(all(target_arch = "bpf", feature = "aarch64-probes"))]
    unsafe {
        let mut word = 0_u64;
        core::arch::asm!(
            "{0} = xchg_64({1} + 0, {0})",
            inout(reg) 0_u64 => _,
            in(reg) &raw mut word
        );
    }
}
