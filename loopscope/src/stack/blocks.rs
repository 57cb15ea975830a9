//! Reads a live process in blocks, for the length of one stack. That saves system calls and bounds
//! the work that damaged memory can cause. Nothing is kept for the next stack, as objects move.

use std::cell::{Cell, RefCell};

use crate::process::Memory;

const MAX_KEPT_BYTES: usize = 1 << 20;
const MAX_READS: u32 = 16 << 10;
/// Enough to count the lines of the largest script once.
const MAX_READ_BYTES: usize = 160 << 20;

#[derive(Clone)]
struct Block {
    start: u64,
    /// `None` if it cannot be read.
    bytes: Option<Vec<u8>>,
}

pub struct Blocks<'a> {
    live: &'a dyn Memory,
    /// A power of two, and at most a page, so that a block is all there or all missing.
    size: usize,
    /// A block has one place here, and takes it from any other.
    kept: RefCell<Vec<Option<Block>>>,
    reads_left: Cell<u32>,
    bytes_left: Cell<usize>,
}

impl<'a> Blocks<'a> {
    pub fn of_heap(live: &'a dyn Memory) -> Self {
        Self::new(live, 1024)
    }

    pub fn of_stack(live: &'a dyn Memory) -> Self {
        Self::new(live, 4096)
    }

    fn new(live: &'a dyn Memory, size: usize) -> Self {
        let (reads_left, bytes_left) = (MAX_READS.into(), MAX_READ_BYTES.into());
        let kept = RefCell::new(vec![None; MAX_KEPT_BYTES / size]);
        Self { live, size, kept, reads_left, bytes_left }
    }

    fn fetch(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.reads_left.set(self.reads_left.get().checked_sub(1)?);
        self.bytes_left.set(self.bytes_left.get().checked_sub(into.len())?);
        self.live.read(address, into)
    }
}

impl Memory for Blocks<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let within = address as usize & (self.size - 1);
        if within + into.len() > self.size {
            return self.fetch(address, into);
        }
        let mut kept = self.kept.borrow_mut();
        let start = address - within as u64;
        // The heap's pages are aligned alike, so the high bits of an address must count too.
        let index = (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % kept.len();
        let block = match &mut kept[index] {
            Some(block) if block.start == start => block,
            place => {
                let mut bytes = vec![0; self.size];
                place.insert(Block { start, bytes: self.fetch(start, &mut bytes).map(|()| bytes) })
            }
        };
        into.copy_from_slice(&block.bytes.as_ref()?[within..][..into.len()]);
        Some(())
    }
}
