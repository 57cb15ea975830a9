//! Changes that keep an input's form. Random bytes seldom make a pointer that leads anywhere, or a
//! number of twenty digits in valid JSON.

use std::ops::Range;

use fastrand::Rng;

const WORDS: [u64; 12] = [
    0,
    1,
    u64::MAX,
    u64::MAX - 7,
    1 << 63,
    (1 << 63) - 1,
    0xffff_ffff,
    0x7fff_ffff << 32,
    0x8000_0000 << 32,
    0xffff_ffff << 32,
    1 << 20,
    1 << 52,
];
const NUMBERS: &str = "0 1 2 255 65535 65536 2147483647 4294967295 4294967294 1000000000000 \
    999999999999999 9223372036854775807 9223372036854775808 18446744073709551615 \
    18446744073709551614 ffffffffffffffff -1 -0.0 0.5 1e308 -1e308 1e-320";
const STRINGS: [&str; 12] = [
    "",
    "/",
    "é日本😀",
    r"\u001b[2J\u009b\r\n\t\u0000",
    "</script><hostile>&",
    r"`|\\*[a](b)",
    "file://%ff/../node_modules/@",
    "node:internal/modules/cjs/loader",
    "(anonymous)",
    "-009999-01-03T00:00:00Z",
    "9999-12-30T00:00:00Z",
    "1970-01-01T00:00:00Z",
];

#[derive(Clone, Copy)]
pub enum Shape {
    /// See `Image`.
    Image,
    /// Words and bytes at fixed places.
    Binary,
    Text,
}

impl Shape {
    pub fn mutate(self, input: &mut Vec<u8>, rng: &mut Rng) {
        for _ in 0..1 << rng.u8(..3) {
            match self {
                Self::Image => change_word(input, 2, rng),
                Self::Binary => change_word(input, 1, rng),
                Self::Text => change_text(input, rng),
            };
        }
    }
}

/// Changes the last word of a group of `stride`, or in an image moves a copy of a word nearby.
fn change_word(input: &mut Vec<u8>, stride: usize, rng: &mut Rng) -> Option<()> {
    let words = input.as_chunks_mut::<8>().0;
    let at = rng.choice(0..words.len() / stride)? * stride + stride - 1;
    let [word, other] = [at, rng.usize(..words.len())].map(|at| u64::from_le_bytes(words[at]));
    let near = u64::from_le_bytes(words[at.saturating_sub(rng.usize(..16))]);
    let changed = match rng.u8(..9) {
        0 => rng.choice(WORDS)?,
        1 => other,
        2 => near | u64::from(rng.bool()),
        3 => word.wrapping_add_signed(rng.i64(-16..=16)),
        4 => word.wrapping_add_signed(rng.i64(-16..=16) << 32),
        5 => word ^ 1 << rng.u8(..64),
        6 => word & 0xffff_ffff | rng.u64(..) >> rng.u8(32..64) << 32,
        7 if stride == 2 => {
            let address = u64::from_le_bytes(words[at - 1]).wrapping_add_signed(8 * rng.i64(-8..8));
            let value = rng.choice([word, other, near, near & !7])?;
            input.extend([address, value].map(u64::to_le_bytes).as_flattened());
            return Some(());
        }
        _ => word ^ rng.u64(..256) << (8 * rng.u8(..8)),
    };
    words[at] = changed.to_le_bytes();
    Some(())
}

fn change_text(text: &mut Vec<u8>, rng: &mut Rng) -> Option<()> {
    let is_number = |byte: u8| byte.is_ascii_digit() || byte == b'.';
    let (places, new): (Vec<_>, Vec<u8>) = match rng.u8(..12) {
        0..5 => {
            let mut numbers = runs(text, is_number);
            numbers.retain(|it| !text[..it.start].last().is_some_and(u8::is_ascii_alphabetic));
            let (chosen, other) = (rng.choice(&numbers)?.clone(), rng.choice(&numbers)?.clone());
            let extreme = rng.choice(Vec::from_iter(NUMBERS.split(' ')))?;
            let new = if rng.u8(..5) == 0 { &text[other] } else { extreme.as_bytes() };
            // Sums overflow when a field is large wherever it occurs.
            let key = |it: &Range<usize>| &text[it.start.saturating_sub(7)..it.start];
            let is_everywhere = rng.bool();
            numbers.retain(|it| *it == chosen || is_everywhere && key(it) == key(&chosen));
            (numbers, new.into())
        }
        5 | 6 => {
            let mut strings = runs(text, |byte| byte != b'"');
            strings.retain(|it| {
                [b":\"", b" \"", b"[\""].iter().any(|start| text[..it.start].ends_with(*start))
            });
            let new = match rng.u8(..8) {
                0..3 => text[rng.choice(&strings)?.clone()].into(),
                3 => rng.choice(STRINGS)?.repeat(100).into(),
                _ => rng.choice(STRINGS)?.into(),
            };
            (vec![rng.choice(strings)?], new)
        }
        7 | 8 => {
            let separator = rng.choice(*b",\n")?;
            let parts = runs(text, |byte| byte != separator);
            let (part, other) = (rng.choice(&parts)?.clone(), rng.choice(&parts)?.clone());
            let (place, new) = match rng.bool() {
                true => (part.start.saturating_sub(1)..part.end, Vec::new()),
                false => (part.start..part.start, [&text[other], &[separator]].concat()),
            };
            (vec![place], new)
        }
        // A number this long is 64 bits wide, so that any share of them can change at once.
        9 | 10 => {
            let (mut numbers, share) = (runs(text, is_number), rng.f32());
            numbers.retain(|it| {
                it.len() > 4 && !text[it.clone()].contains(&b'.') && rng.f32() < share
            });
            (numbers, rng.choice(WORDS)?.to_string().into())
        }
        _ => {
            let words = runs(text, |byte| byte.is_ascii_alphabetic());
            let word = rng.choice(words)?;
            let new = match &text[word.clone()] {
                b"true" => b"false".into(),
                b"false" => b"true".into(),
                _ => rng.char(..).to_string().into(),
            };
            (vec![word], new)
        }
    };
    for place in places.into_iter().rev() {
        text.splice(place, new.iter().copied());
    }
    Some(())
}

/// The longest stretches of bytes that all belong.
fn runs(text: &[u8], belongs: impl Fn(u8) -> bool) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for part in text.split(|&byte| !belongs(byte)) {
        runs.extend((!part.is_empty()).then_some(start..start + part.len()));
        start += part.len() + 1;
    }
    runs
}
