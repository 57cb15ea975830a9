//! Finds the line of an instruction in a code object's `co_linetable`.

/// The table of 3.10: pairs of a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], first_line: u32, instruction: u64) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[length, change] in table.as_chunks().0 {
        let has_line = change as i8 != NO_LINE;
        if has_line {
            line = line.checked_add_signed((change as i8).into())?;
        }
        end += u64::from(length);
        if instruction < end / 2 {
            return has_line.then_some(line);
        }
    }
    None
}

/// The table from 3.11. Only the first byte of an entry has its top bit set; it holds the entry's
/// form and the number of instructions.
pub fn in_locations(table: &[u8], first_line: u32, instruction: u64) -> Option<u32> {
    const NO_LINE: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (head, rest) = entry.split_first()?;
        let form = head >> 3 & 15;
        line = line.checked_add_signed(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed(rest)?,
            _ => 0,
        })?;
        end += u64::from(head & 7) + 1;
        if instruction < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, the lowest first, with the sign in the lowest bit.
fn signed(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let value =
        bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i32::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}
