//! Programs that are attached to nothing. The agent runs them itself, to learn of a thread and its
//! sockets without disturbing it.

use aya_ebpf::helpers::generated::{bpf_jiffies64, bpf_probe_read_kernel};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::opaque;
use loopscope_common::wire::ANSWER_SIZE;

use crate::kernel::{current_task, now, read, user_registers_address};
use crate::maps::{self, config, read_setting, settings};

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

/// Answers with some words of each TCP socket in a part of a table of open files.
#[raw_tracepoint]
fn sockets(ctx: RawTracePointContext) -> u32 {
    const TCP: u16 = 6;
    let Some(shared) = maps::shared() else { return 1 };
    let (answer, mut entry) = (&mut shared.sockets, ctx.arg::<u64>(0));
    for (found, words) in answer.socks.iter_mut().zip(&mut answer.words) {
        let file: u64 = read(entry, 0);
        (entry, *found) = (entry.wrapping_add(8), 0);
        // A read that fails takes long.
        let socket = if file == 0 { 0 } else { read(file, config!(offsets.file_private)) };
        if socket == 0 || read::<u64>(socket, config!(offsets.socket_file)) != file {
            continue;
        }
        let sock = read(socket, config!(offsets.socket_sock));
        if read::<u16>(sock, config!(offsets.sock_protocol)) == TCP {
            *found = sock;
            for (word, offset) in words.iter_mut().zip(&settings().socket_words) {
                *word = read(sock, read_setting(offset));
            }
        }
    }
    // SAFETY: the helper takes no arguments.
    answer.jiffies = unsafe { bpf_jiffies64() };
    0
}
