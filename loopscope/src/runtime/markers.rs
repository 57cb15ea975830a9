//! Where to put the one uprobe that marks each pass of a loop: in libc's wrapper of its wait.

use std::sync::Arc;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess,
    Register,
};
use loopscope_common::call::WaitKind;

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
        Some((elf.clone(), cheapest(&code, symbol.address)?))
    };
    names.iter().filter_map(place).collect()
}

/// The kernel emulates a push, a jump or a call, and single-steps anything else at twice the cost.
/// This is the first of those that is reached with the fd and the stack pointer as they came, or
/// else the first instruction.
fn cheapest(code: &[u8], address: u64) -> Option<u64> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let instructions: Vec<_> = (decoder.into_iter())
        .take_while(|instruction| !instruction.is_invalid())
        .filter(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)
        .collect();
    let mut info = InstructionInfoFactory::new();
    for instruction in &instructions {
        let is_branch = matches!(
            instruction.flow_control(),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        if is_branch || instruction.is_call_near() || instruction.code() == Code::Push_r64 {
            return Some(instruction.ip());
        }
        let clobbers = info.info(instruction).used_registers().iter().any(|used| {
            matches!(used.register().full_register(), Register::RDI | Register::RSP)
                && used.access() != OpAccess::Read
        });
        if clobbers || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    Some(instructions.first()?.ip())
}

#[cfg(test)]
mod tests {
    use super::cheapest;

    #[test]
    fn the_marker_moves_on_to_a_jump_but_not_past_a_change_of_the_fd() {
        // endbr64; mov r10d, ecx; je +2
        let code = [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x89, 0xca, 0x74, 0x02];
        assert_eq!(cheapest(&code, 0x100), Some(0x107));
        // mov edi, ecx; je +2
        assert_eq!(cheapest(&[0x89, 0xcf, 0x74, 0x02], 0x100), Some(0x100));
    }
}
