//! Reads the kernel's and the target's memory.

use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_probe_read_kernel,
    bpf_probe_read_user, bpf_task_pt_regs,
};
use bytemuck::Pod;
use loopscope_common::cpu::Registers;

use crate::maps::config;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_task() }
}

/// A task's id in its PID namespace at this depth.
#[inline(always)]
pub fn local_id(task: u64, level: u64) -> u32 {
    let number = (level as u32).wrapping_mul(config!(offsets.upid_size));
    let pid: u64 = read(task, config!(offsets.task_thread_pid));
    read(pid, config!(offsets.pid_numbers).wrapping_add(number))
}

/// The current thread's saved user registers, where the kernel keeps them. The verifier lets one
/// field be read at a time, so a copy of them all takes `copy_registers`.
#[inline(always)]
pub fn user_registers() -> &'static Registers {
    // SAFETY: the second helper is given the task that the first returned, whose registers stay as
    // they are while it is in the kernel.
    unsafe { &*(bpf_task_pt_regs(bpf_get_current_task_btf()) as *const Registers) }
}

#[inline(always)]
pub fn user_registers_address() -> u64 {
    core::ptr::from_ref(user_registers()) as u64
}

/// A value from kernel memory, or zeros if the address is bad.
#[inline(always)]
pub fn read<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros if it fails, and cannot fault. Any
    // bytes are a `T`.
    unsafe {
        let from = base.wrapping_add(offset.into());
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, from as _);
        value.assume_init()
    }
}

/// Fills `into` from the target's memory. It never brings in a page.
#[inline(always)]
pub fn read_user_into<T: Pod>(into: &mut T, address: u64) -> Option<()> {
    // SAFETY: the helper writes no more than the size of `into`, and cannot fault. Any bytes are a
    // `T`.
    let failed = unsafe {
        bpf_probe_read_user((into as *mut T).cast(), size_of::<T>() as u32, address as _)
    };
    (failed == 0).then_some(())
}

#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> Option<T> {
    let mut value = T::zeroed();
    read_user_into(&mut value, address).map(|()| value)
}

/// They are too large for a probe's stack on some CPUs.
#[inline(always)]
pub fn copy_registers(into: &mut Registers, address: u64) {
    let (into, len) = (core::ptr::from_mut(into).cast(), size_of::<Registers>() as u32);
    // SAFETY: the helper fills `into`, and cannot fault. Any bytes are registers.
    unsafe { bpf_probe_read_kernel(into, len, address as _) };
}
