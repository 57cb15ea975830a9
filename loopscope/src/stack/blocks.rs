//! Reads a live process in blocks, for the length of one stack. That saves system calls and bounds
//! the work that damaged memory can cause. Nothing is kept for the next stack, as objects move.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use crate::process::Memory;

const MAX_KEPT_BYTES: usize = 1 << 20;
const MAX_READS: u32 = 16 << 10;
/// Reads of any kind. Objects that point to each other can hold a reader within the kept blocks.
/// A full stack of the longest names takes about a third of this.
const MAX_LOOKUPS: u32 = 1 << 22;
/// Enough to count the lines of the largest script once.
const MAX_READ_BYTES: usize = 160 << 20;

pub struct Blocks<'a> {
    live: &'a dyn Memory,
    /// A power of two, and at most a page, so that a block is all there or all missing.
    size: usize,
    /// By their number; `None` if it cannot be read. All are dropped when there are too many.
    kept: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
    reads_left: Cell<u32>,
    bytes_left: Cell<usize>,
    lookups_left: Cell<u32>,
}

impl<'a> Blocks<'a> {
    pub fn of_heap(live: &'a dyn Memory) -> Self {
        Self::new(live, 1024)
    }

    /// For small objects that lie far apart.
    pub fn of_objects(live: &'a dyn Memory) -> Self {
        Self::new(live, 512)
    }

    pub fn of_stack(live: &'a dyn Memory) -> Self {
        Self::new(live, 4096)
    }

    pub fn new(live: &'a dyn Memory, size: usize) -> Self {
        let (reads_left, bytes_left) = (MAX_READS.into(), MAX_READ_BYTES.into());
        let kept = RefCell::default();
        Self { live, size, kept, reads_left, bytes_left, lookups_left: MAX_LOOKUPS.into() }
    }

    /// Starts another try, on memory as it is now. All tries share the bounds on bytes and lookups.
    pub fn forget(&self) {
        self.kept.borrow_mut().clear();
        self.reads_left.set(MAX_READS);
    }

    /// Gives the next item of a list bounds of its own. Whoever reads the list bounds that.
    pub fn renew(&self) {
        self.reads_left.set(MAX_READS);
        self.bytes_left.set(MAX_READ_BYTES);
        self.lookups_left.set(MAX_LOOKUPS);
    }

    fn fetch(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.reads_left.set(self.reads_left.get().checked_sub(1)?);
        self.bytes_left.set(self.bytes_left.get().checked_sub(into.len())?);
        self.live.read(address, into)
    }
}

impl Memory for Blocks<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.lookups_left.set(self.lookups_left.get().checked_sub(1)?);
        let within = address as usize & (self.size - 1);
        if within + into.len() > self.size {
            return self.fetch(address, into);
        }
        let mut kept = self.kept.borrow_mut();
        let start = address - within as u64;
        if kept.len() * self.size > MAX_KEPT_BYTES {
            kept.clear();
        }
        let block = kept.entry(start >> self.size.ilog2()).or_insert_with(|| {
            let mut bytes = vec![0; self.size];
            self.fetch(start, &mut bytes).map(|()| bytes)
        });
        into.copy_from_slice(&block.as_ref()?[within..][..into.len()]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte holds the number of reads so far.
    #[derive(Default)]
    struct Counter(Cell<u8>);

    impl Memory for Counter {
        fn read(&self, _: u64, into: &mut [u8]) -> Option<()> {
            self.0.set(self.0.get().wrapping_add(1));
            into.fill(self.0.get());
            Some(())
        }
    }

    #[test]
    fn a_reader_that_circles_in_one_block_is_stopped() {
        let live = Counter::default();
        let blocks = Blocks::of_heap(&live);
        let answered = (0..2 * MAX_LOOKUPS).take_while(|_| blocks.word(64).is_some()).count();
        assert_eq!((answered, live.0.get()), (MAX_LOOKUPS as usize, 1));
        blocks.forget();
        assert_eq!(blocks.word(64), None);
    }

    #[test]
    fn blocks_that_fit_are_read_once_wherever_they_lie() {
        let live = Counter::default();
        let blocks = Blocks::of_heap(&live);
        let addresses = (1..=200_u64).map(|n| n.pow(6) << 10);
        addresses.cycle().take(2000).for_each(|address| _ = blocks.word(address));
        assert_eq!(live.0.get(), 200);
    }

    #[test]
    fn another_try_sees_new_memory_and_gets_no_more_bytes() {
        let live = Counter::default();
        let blocks = Blocks::of_heap(&live);
        assert_eq!([blocks.u32(0), blocks.u32(4)], [Some(0x0101_0101); 2]);
        blocks.forget();
        assert_eq!(blocks.u32(0), Some(0x0202_0202));

        let mut table = vec![0; 1 << 20];
        let tries = (0..200).take_while(|_| {
            blocks.forget();
            blocks.read(0, &mut table).is_some()
        });
        assert_eq!(tries.count(), (MAX_READ_BYTES >> 20) - 1);
    }
}
