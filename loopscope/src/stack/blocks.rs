//! Reads a live process in blocks, for the length of one stack. That saves system calls and bounds
//! the work that damaged memory can cause. Nothing is kept for the next stack, as objects move.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::process::Memory;

const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_READS: u32 = 16 << 10;
/// Enough to count the lines of the largest script once.
const MAX_READ_BYTES: usize = 160 << 20;

pub struct Blocks<'a> {
    live: &'a dyn Memory,
    /// A power of two, and at most a page, so that a block is all there or all missing.
    size: usize,
    kept: RefCell<HashMap<u64, Option<Vec<u8>>>>,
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
        Self { live, size, kept: RefCell::default(), reads_left, bytes_left }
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
        if kept.len() * self.size > MAX_KEPT_BYTES {
            kept.clear();
        }
        let block = kept.entry(address - within as u64).or_insert_with_key(|&start| {
            let mut block = vec![0; self.size];
            self.fetch(start, &mut block).map(|()| block)
        });
        into.copy_from_slice(&block.as_ref()?[within..][..into.len()]);
        Some(())
    }
}
