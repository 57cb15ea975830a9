//! The table of calls that follows the instructions of optimised code.

use super::super::code::{Code, Tier};
use super::super::heap::Heap;
use super::super::positions::Numbers;
use crate::process::Memory;

// In the second word of a table of steps, above its size in bytes.
const HAS_REGISTERS: u32 = 1 << 30;
const HAS_DEOPTS: u32 = 1 << 31;
const HEADER_BYTES: u64 = 8;

/// A call at which optimised code can be deoptimised. Offsets are from the first instruction.
pub struct Safepoint {
    pub returns_to: u64,
    pub deopt_index: u64,
    /// What the return address is changed to once the code is deoptimised.
    pub trampoline: Option<u64>,
}

pub fn safepoints(heap: &Heap, code: &Code) -> Option<Vec<Safepoint>> {
    let (table, is_maglev) = (code.start + code.size, code.tier == Tier::Maglev);
    if is_maglev || !heap.layout.has_safepoint_steps {
        return in_columns(heap, table, is_maglev);
    }
    let word = heap.memory.u32(table + 4).filter(|it| it & HAS_DEOPTS != 0)?;
    let len = u64::from(word % HAS_REGISTERS).checked_sub(HEADER_BYTES)?;
    in_steps(&heap.table(table + HEADER_BYTES, len)?, word & HAS_REGISTERS != 0)
}

fn in_steps(entries: &[u8], has_registers: bool) -> Option<Vec<Safepoint>> {
    let (mut numbers, mut points) = (Numbers(entries), Vec::new());
    let (mut returns_to, mut deopts, mut trampoline) = (1_u64, 0_u64, 0_u64);
    while !numbers.0.is_empty() {
        returns_to = returns_to.checked_add(numbers.next()?)?;
        if let step @ 1.. = numbers.next()? {
            deopts = deopts.checked_add(step)?;
            trampoline = trampoline.checked_add(numbers.next()?)?;
            points.push(Safepoint {
                returns_to,
                deopt_index: deopts - 1,
                trampoline: Some(trampoline),
            });
        }
        if has_registers {
            numbers.next()?;
        }
        skip_slots(&mut numbers)?;
    }
    Some(points)
}

/// The lowest bits tell a count of bytes from a mask, and whether a number comes before the mask.
fn skip_slots(numbers: &mut Numbers) -> Option<()> {
    let tag = numbers.0.first()? & 3;
    if tag & 1 == 0 {
        let len = numbers.next()? / 2;
        return numbers.0.split_off(..len as usize).map(drop);
    } else if tag == 3 {
        numbers.next()?;
    }
    while numbers.byte()? >= 128 {}
    Some(())
}

/// The header gives the widths of the columns.
fn in_columns(heap: &Heap, table: u64, is_maglev: bool) -> Option<Vec<Safepoint>> {
    let count_at = table + if heap.layout.major >= 13 { 4 } else { 0 };
    let (count, widths) = (heap.memory.u32(count_at)?, heap.memory.u32(count_at + 4)?);
    let [registers, pc, index] = [1, 4, 7].map(|shift| (widths >> shift & 7) as usize);
    if widths & 1 == 0 || !(1..=4).contains(&pc) || index > 4 {
        return None;
    }
    let row = 2 * pc + index + usize::from(is_maglev) + registers;
    let first_row = if is_maglev { table + 16 } else { count_at + 8 };
    let rows = heap.table(first_row, u64::from(count) * row as u64)?;
    let points = rows.chunks_exact(row).filter_map(|row| {
        let column = |at: usize, width: usize| {
            row[at..at + width].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        Some(Safepoint {
            returns_to: column(0, pc),
            deopt_index: column(pc, index).checked_sub(1)?,
            trampoline: column(pc + index, pc).checked_sub(1),
        })
    });
    Some(points.collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn steps_add_up_past_each_form_of_slots() {
        let entries: [&[u8]; 4] = [
            &[0xeb, 0x03, 24, 0xba, 0x17, 0x91, 0xc2, 0x01],
            &[10, 0, 4, 0xff, 0xff],
            &[20, 1, 4, 0x13, 0x8d, 0x01],
            &[30, 2, 8, 0],
        ];
        let points = in_steps(&entries.concat(), false).unwrap();
        let found: Vec<_> =
            points.iter().map(|it| (it.returns_to, it.deopt_index, it.trampoline)).collect();
        assert_eq!(found, [(492, 23, Some(3002)), (522, 24, Some(3006)), (552, 26, Some(3014))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_give_points_in_order_or_none(bytes: Vec<u8>, has_registers: bool) {
            let points = in_steps(&bytes, has_registers).unwrap_or_default();
            prop_assert!(points.is_sorted_by_key(|it| (it.returns_to, it.deopt_index)));
        }
    }
}
