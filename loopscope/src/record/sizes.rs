//! How large a line of a recording may be. The reader refuses more, and the writer stays within.

pub const LINE_BYTES: usize = 4 << 20;
pub const NESTING: usize = 100;
/// Objects and arrays in a line. An empty one takes three bytes there, and far more in memory.
pub const CONTAINERS: usize = 65_536;
/// Loops in a recording, and also processes.
pub const SUBJECTS: usize = 100_000;

pub fn too_long() -> String {
    format!("is longer than the limit of {} MiB", LINE_BYTES >> 20)
}

/// Which limit a line breaks, in words.
pub fn exceeded(line: &[u8]) -> Option<String> {
    if line.len() > LINE_BYTES {
        return Some(too_long());
    }
    let count = |byte| memchr::memchr_iter(byte, line).count();
    if count(b'{') + count(b'[') <= NESTING {
        return None;
    }
    let (mut depth, mut containers, mut in_string) = (0_usize, 0, false);
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) => {
                (depth, containers) = (depth + 1, containers + 1);
                if depth > NESTING {
                    return Some(format!("is nested deeper than the limit of {NESTING} levels"));
                }
            }
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    (containers > CONTAINERS)
        .then(|| format!("holds more than the limit of {CONTAINERS} objects and arrays"))
}
