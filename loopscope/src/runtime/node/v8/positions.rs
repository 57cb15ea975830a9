//! V8's tables from an offset in bytecode or machine code to a position in a script.

use super::heap::{Heap, Tagged};
use super::layout::Kind;

/// Reads numbers of seven bits a byte, the low bits first.
pub struct Numbers<'a>(pub &'a [u8]);

impl Numbers<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn zigzag(&mut self) -> Option<i64> {
        self.next().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }
}

impl Iterator for Numbers<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Some(number);
            }
        }
        None
    }
}

#[derive(Clone, Copy)]
pub struct Position(pub u64);

impl Position {
    /// In UTF-16 units. The lowest bit marks a position in V8's own source.
    pub fn in_script(self) -> Option<u64> {
        (self.0 >> 1 & 0x3fff_ffff).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    /// Which inlined call it belongs to, if any.
    pub fn inlining(self) -> Option<usize> {
        ((self.0 >> 31 & 0xffff) as usize).checked_sub(1)
    }
}

/// The last position at or before `offset`. A function's entry is at -1.
pub fn look_up(heap: &Heap, table: Tagged, offset: i64) -> Option<Position> {
    let bytes = heap.bytes(table)?;
    let mut numbers = Numbers(&bytes);
    let (mut code, mut position, mut found) = (-1_i64, 0_i64, None);
    while let Some((step, shift)) = numbers.zigzag().zip(numbers.zigzag()) {
        // The sign is a flag, and so may the lowest bits be.
        let step = if step < 0 { !step } else { step } >> heap.layout.position_flags;
        code = code.checked_add(step)?;
        if code > offset {
            break;
        }
        position = position.checked_add(shift)?;
        found = Some(Position(position.cast_unsigned()));
    }
    found
}

pub fn in_bytecode(heap: &Heap, bytecode: Tagged, offset: i64) -> Option<u64> {
    let length = heap.length(heap.expect(bytecode, Kind::Bytecode)?)?.cast_signed();
    let table = heap.field(bytecode, heap.layout.bytecode_positions)?;
    (-1..length).contains(&offset).then(|| look_up(heap, table, offset))??.in_script()
}
