//! An address space made from a fuzzer's input, which is pairs of an address and a word. The words
//! that are not listed are 0, so a small input can hold huge objects, as a hostile process can.

use std::collections::BTreeMap;

use bytemuck::Pod;

use crate::process::Memory;

/// Reads fail from here on, where the kernel's half begins.
const END: u64 = 1 << 47;

#[derive(Default)]
pub struct Image(BTreeMap<u64, [u8; 8]>);

impl Image {
    pub fn of(input: &[u8]) -> Self {
        let pairs = input.as_chunks().0.as_chunks().0.iter();
        Self(pairs.map(|&[address, word]| (u64::from_le_bytes(address) & !7, word)).collect())
    }

    pub fn get<T: Pod>(&self, address: u64) -> T {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value));
        value
    }
}

impl Memory for Image {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let end = address.checked_add(into.len() as u64).filter(|&end| end <= END)?;
        into.fill(0);
        for (&at, word) in self.0.range(address & !7..end) {
            let (from, to) = (at.max(address), end.min(at + 8));
            into[(from - address) as usize..(to - address) as usize]
                .copy_from_slice(&word[(from - at) as usize..(to - at) as usize]);
        }
        Some(())
    }
}

/// Makes an input of the words that a reader asks of a real process.
#[cfg(test)]
pub struct Recorder<'a> {
    live: &'a dyn Memory,
    image: std::cell::RefCell<Image>,
}

#[cfg(test)]
impl<'a> Recorder<'a> {
    /// A longer read is the text of a script, where a mutation would be wasted.
    const LONGEST_READ: usize = 2048;

    pub fn new(live: &'a dyn Memory) -> Self {
        Self { live, image: Default::default() }
    }

    pub fn put<T: Pod>(&self, address: u64, value: &T) {
        self.put_bytes(address, bytemuck::bytes_of(value));
    }

    pub fn put_bytes(&self, address: u64, bytes: &[u8]) {
        let words = &mut self.image.borrow_mut().0;
        for (at, &byte) in (address..).zip(bytes) {
            words.entry(at & !7).or_default()[at as usize & 7] = byte;
        }
    }

    pub fn input(&self) -> Vec<u8> {
        let words = &self.image.borrow().0;
        let listed = words.iter().filter(|(_, word)| **word != [0; 8]);
        listed.flat_map(|(address, word)| [address.to_le_bytes(), *word]).flatten().collect()
    }
}

#[cfg(test)]
impl Memory for Recorder<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.live.read(address, into)?;
        if into.len() <= Self::LONGEST_READ {
            self.put_bytes(address, into);
        }
        Some(())
    }
}
