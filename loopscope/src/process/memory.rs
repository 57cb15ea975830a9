//! Reads a target's memory without stopping it or writing to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Pid;

/// Lengths often come from the target, so none may size an allocation unchecked.
const MAX_BYTES: usize = 64 << 20;

/// An address space, live or copied. Any read may fail, and a live one may change between reads.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Some(u64::from_ne_bytes(bytes))
    }

    fn u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes)?;
        Some(u32::from_ne_bytes(bytes))
    }

    /// Fails for a `len` above 64 MB.
    fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = (len <= MAX_BYTES).then(|| vec![0; len])?;
        self.read(address, &mut bytes)?;
        Some(bytes)
    }
}

/// The address space that a process had when this was opened. Reads fail once the process has
/// exited or called `exec`, so a reused pid is never read by mistake.
#[derive(Clone, Debug)]
pub struct LiveMemory(Arc<File>);

impl LiveMemory {
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self(Arc::new(File::open(format!("/proc/{pid}/mem"))?)))
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_is_mapped_and_nothing_else() {
        let memory = LiveMemory::open(Pid(std::process::id())).unwrap();
        let value = std::hint::black_box(Box::new(0x0123_4567_89ab_cdef_u64));
        let address = &raw const *value as u64;
        assert_eq!(memory.word(address), Some(*value));
        assert_eq!(memory.bytes(address, usize::MAX), None);
        assert_eq!(memory.word(0), None);
        assert_eq!(memory.word(u64::MAX), None);
    }
}
