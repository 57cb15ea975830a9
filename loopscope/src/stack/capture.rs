//! A thread's registers and the top of its stack at one instant.

use loopscope_common::wire::{PAGE_SIZE, STACK_PAGES, Sample, SavedFrame};

use super::Registers;
use crate::process::Memory;

/// How much of a sleeping thread's stack is copied.
const ASLEEP_PAGES: usize = 4 * STACK_PAGES;

#[derive(Clone)]
pub struct Capture {
    pub saved: Registers,
    /// The frames that the probe walked by their frame pointers, innermost first.
    pub frames: Vec<SavedFrame>,
    /// The thread was asleep, and not interrupted by the clock.
    pub is_asleep: bool,
    /// The address of the first byte of `stack`.
    base: u64,
    stack: Vec<u8>,
}

impl Capture {
    pub fn from_sample(sample: &Sample) -> Self {
        let head = &sample.head;
        let stack = sample.stack.as_flattened();
        Self {
            saved: head.registers,
            is_asleep: false,
            frames: sample.frames.iter().take(head.frames_len as usize).copied().collect(),
            base: head.stack_base,
            stack: stack.get(..head.stack_len as usize).unwrap_or(stack).to_vec(),
        }
    }

    pub fn from_memory(saved: Registers, memory: &dyn Memory) -> Option<Self> {
        let base = saved.sp & !(PAGE_SIZE as u64 - 1);
        let pages = (0..ASLEEP_PAGES).map_while(|page| {
            memory.bytes(base.checked_add((page * PAGE_SIZE) as u64)?, PAGE_SIZE)
        });
        let stack = pages.collect::<Vec<_>>().concat();
        let capture = Self { saved, is_asleep: true, frames: Vec::new(), base, stack };
        (!capture.stack.is_empty()).then_some(capture)
    }

    /// As if the probe had saved the frames but could copy no page.
    #[cfg(test)]
    pub fn without_stack(self) -> Self {
        Self { stack: Vec::new(), ..self }
    }

    /// The process's memory with the captured parts as they were.
    pub fn over<'a>(&'a self, live: &'a dyn Memory) -> Overlay<'a> {
        Overlay { capture: self, live }
    }

    /// The bytes at an address, if they were captured.
    pub fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        fn part(bytes: &[u8], base: u64, address: u64, len: usize) -> Option<&[u8]> {
            bytes.get(usize::try_from(address.checked_sub(base)?).ok()?..)?.get(..len)
        }
        part(&self.stack, self.base, address, len).or_else(|| {
            self.frames.iter().find_map(|frame| {
                let base = frame.fp.wrapping_sub(SavedFrame::BELOW);
                part(bytemuck::bytes_of(&frame.words), base, address, len)
            })
        })
    }
}

impl Memory for Capture {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.get(address, into.len())?);
        Some(())
    }
}

pub struct Overlay<'a> {
    capture: &'a Capture,
    live: &'a dyn Memory,
}

impl Memory for Overlay<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.capture.read(address, into).or_else(|| self.live.read(address, into))
    }
}
