//! Programs that are attached to nothing. The agent runs them itself, to learn where a thread is
//! without disturbing it.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::opaque;
use loopscope_common::wire::ANSWER_SIZE;

use crate::kernel::{current_task, now, user_registers_address};
use crate::maps;

/// Answers with the addresses of the caller's task and of its saved registers, and the time.
#[raw_tracepoint]
fn locate_self(_: RawTracePointContext) -> u32 {
    let Some(shared) = maps::shared() else { return 1 };
    // Older verifiers let a pointer be stored, but not be taken apart into bytes.
    let words = [current_task(), opaque(user_registers_address()), now()];
    shared.answer[..24].copy_from_slice(bytemuck::bytes_of(&words));
    0
}

/// Answers with the kernel memory at an address.
#[raw_tracepoint]
fn peek(ctx: RawTracePointContext) -> u32 {
    let Some(shared) = maps::shared() else { return 1 };
    let (address, len): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    if len > ANSWER_SIZE as u64 {
        return 1;
    }
    // SAFETY: `len` fits the answer, and the helper cannot fault.
    unsafe {
        bpf_probe_read_kernel(shared.answer.as_mut_ptr().cast(), len as u32, address as _) as u32
    }
}
