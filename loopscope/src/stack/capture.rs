//! A thread's registers and the top of its stack at one instant.

use loopscope_common::profile::{self, LinkedFrame, ProfileHead};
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
    /// Those that it copied from an interpreter's list, if it knew of one.
    pub linked: Option<Vec<LinkedFrame>>,
    /// The thread was asleep, and not interrupted by the clock.
    pub is_asleep: bool,
    /// The address of the first byte of `stack`.
    base: u64,
    stack: Vec<u8>,
}

impl Capture {
    /// On some kernels a probe may not always read the target's memory.
    pub fn has_stack(&self) -> bool {
        !self.stack.is_empty()
    }

    pub fn from_sample(sample: &Sample) -> Self {
        let head = &sample.head;
        let stack = sample.stack.as_flattened();
        Self {
            saved: head.registers,
            is_asleep: false,
            linked: None,
            frames: sample.frames.iter().take(head.frames_len as usize).copied().collect(),
            base: head.stack_base,
            stack: stack.get(..head.stack_len as usize).unwrap_or(stack).to_vec(),
        }
    }

    /// `bytes` are those that follow the head in a `ProfileSample`.
    pub fn from_profile(head: &ProfileHead, bytes: &[u8]) -> Self {
        fn all<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
            bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
        }
        let (frames, stack) = bytes.split_at(bytes.len().min(head.frames_bytes as usize));
        let linked = (head.is_linked != 0).then(|| all(frames));
        Self {
            saved: head.registers,
            is_asleep: head.weight_ns == 0,
            frames: if linked.is_some() { Vec::new() } else { all(frames) },
            linked,
            base: head.stack_base,
            stack: stack.to_vec(),
        }
    }

    pub fn from_memory(saved: Registers, memory: &dyn Memory) -> Option<Self> {
        let base = saved.sp & !(PAGE_SIZE as u64 - 1);
        let pages = (0..ASLEEP_PAGES).map_while(|page| {
            memory.bytes(base.checked_add((page * PAGE_SIZE) as u64)?, PAGE_SIZE)
        });
        let stack = pages.collect::<Vec<_>>().concat();
        let capture =
            Self { saved, is_asleep: true, frames: Vec::new(), linked: None, base, stack };
        (!capture.stack.is_empty()).then_some(capture)
    }

    /// Whether the stack has taken all the room of a profile's sample.
    pub fn fills_sample(&self) -> bool {
        self.stack.len() == profile::STACK_PAGES * PAGE_SIZE
    }

    /// A longer copy, if the thread is still in the sleep that was captured.
    pub fn longer(&self, live: &dyn Memory) -> Option<Self> {
        let in_use = self.stack.get(self.saved.sp.checked_sub(self.base)? as usize..)?;
        let longer = Self::from_memory(self.saved, live)?;
        (longer.get(self.saved.sp, in_use.len())? == in_use).then_some(longer)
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

    pub fn saved_frame(&self, fp: u64) -> Option<&SavedFrame> {
        self.frames.get(self.frames.binary_search_by_key(&fp, |frame| frame.fp).ok()?)
    }

    /// The bytes at an address, if they were captured.
    pub fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        fn part(bytes: &[u8], base: u64, address: u64, len: usize) -> Option<&[u8]> {
            bytes.get(usize::try_from(address.checked_sub(base)?).ok()?..)?.get(..len)
        }
        part(&self.stack, self.base, address, len).or_else(|| {
            // Each frame lies higher than the last, so the one that begins last reaches furthest.
            let base = |frame: &SavedFrame| frame.fp.wrapping_sub(SavedFrame::BELOW);
            let frame =
                self.frames[..self.frames.partition_point(|it| base(it) <= address)].last()?;
            part(bytemuck::bytes_of(&frame.words), base(frame), address, len)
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
