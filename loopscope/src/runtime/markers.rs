//! Where to put the one uprobe that marks each pass of a loop: in libc's wrapper of its wait.

use std::sync::Arc;

use loopscope_common::call::WaitKind;

use crate::cpu::{Cpu, Flow};
use crate::process::{Elf, Modules};

pub const EPOLL_WAITS: [&str; 3] = ["epoll_wait", "epoll_pwait", "epoll_pwait2"];
/// A wrapper no longer than this only jumps to another.
const TRAMPOLINE_SIZE: u64 = 16;
const SEARCHED_BYTES: usize = 32;

/// Each binary and link-time address.
pub fn find(modules: &Modules, kind: WaitKind) -> Vec<(Arc<Elf>, u64)> {
    let names: &[&str] = match kind {
        WaitKind::Epoll => &EPOLL_WAITS,
        WaitKind::Poll => &["poll", "ppoll"],
        WaitKind::Select => &["select", "pselect"],
        WaitKind::IoUring | WaitKind::None => &[],
    };
    let place = |name: &&str| {
        let elf = &modules.find_symbol(name)?.0.elf;
        let symbol = elf.symbol(name).filter(|symbol| symbol.size > TRAMPOLINE_SIZE)?;
        let code = elf.read(symbol.address, SEARCHED_BYTES.min(symbol.size as usize))?;
        Some((elf.clone(), cheapest(elf.cpu()?, &code, symbol.address)?))
    };
    names.iter().filter_map(place).collect()
}

/// The first instruction that the kernel emulates, if it is reached with the fd and the stack pointer
/// as they came; or else the first of all.
fn cheapest(cpu: &Cpu, code: &[u8], address: u64) -> Option<u64> {
    let instructions = (cpu.decode)(code, address).take_while(|it| it.flow != Flow::Invalid);
    let instructions: Vec<_> = instructions.filter(|it| !it.is_padding).collect();
    let stop = instructions.iter().find(|it| {
        it.is_emulated || it.flow != Flow::Next || it.writes(cpu.parameters[0]) || it.writes(cpu.sp)
    });
    Some(stop.filter(|it| it.is_emulated).or(instructions.first())?.address)
}

#[cfg(test)]
mod tests {
    use object::elf::{EM_AARCH64, EM_X86_64};

    use super::*;

    #[test]
    fn the_marker_moves_on_to_a_jump_but_not_past_a_change_of_the_fd() {
        let [x86, arm] = [EM_X86_64, EM_AARCH64].map(|it| Cpu::of(it).unwrap());
        // endbr64; mov r10d, ecx; je +2
        let code = [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x89, 0xca, 0x74, 0x02];
        assert_eq!(cheapest(x86, &code, 0x100), Some(0x107));
        // mov edi, ecx; je +2
        assert_eq!(cheapest(x86, &[0x89, 0xcf, 0x74, 0x02], 0x100), Some(0x100));
        // paciasp; stp x29, x30, [sp, #-16]!; adrp x1, 0
        let code = [0xd503_233f_u32, 0xa9bf_7bfd, 0x9000_0001].map(u32::to_le_bytes).concat();
        assert_eq!(cheapest(arm, &code, 0x100), Some(0x104));
    }
}
