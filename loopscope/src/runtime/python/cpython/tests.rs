//! Damaged memory, against a small heap in each layout that is kept as a table.

use proptest::prelude::*;

use super::chain::{frames_of, thread_on};
use super::heap::{Heap, Roots};
use super::layout::{Calls, Layout};
use crate::process::Memory;

const ROOTS: Roots = Roots { runtime: 0x40, code_type: 0x11, string_type: 0x22, bytes_type: 0x33 };
const INTERPRETER: u64 = 0x100;
const THREAD: u64 = 0x180;
const CFRAME: u64 = 0x200;
const SHIM: u64 = 0x240;
const FRAME: u64 = 0x300;
const CODE: u64 = 0x480;
const NAME: u64 = 0x580;
const FILE: u64 = 0x600;
const TABLE: u64 = 0x680;
const END: u64 = 0x700;

struct Bytes(Vec<u8>);

impl Memory for Bytes {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.get(address as usize..)?.get(..into.len())?);
        Some(())
    }
}

impl Bytes {
    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn set(&mut self, words: &[(u64, u64)]) {
        words.iter().for_each(|(address, word)| self.put(*address, &word.to_le_bytes()));
    }
}

/// One thread, in the second instruction of `é` in `a.py`, on line 12.
fn planted(layout: &Layout) -> Bytes {
    let mut heap = Bytes(vec![0; END as usize]);
    heap.set(&[
        (ROOTS.runtime + layout.first_interpreter, INTERPRETER),
        (INTERPRETER + layout.first_thread, THREAD),
        (FRAME + layout.code, CODE),
        (CODE + 8, ROOTS.code_type),
        (CODE + 16, 2),
        (CODE + layout.first_line, 10),
        (CODE + layout.name, NAME),
        (CODE + layout.file, FILE),
        (CODE + layout.line_table, TABLE),
    ]);
    for (object, kind, len) in
        [(NAME, ROOTS.string_type, 1), (FILE, ROOTS.string_type, 4), (TABLE, ROOTS.bytes_type, 4)]
    {
        heap.set(&[(object + 8, kind), (object + 16, len)]);
    }
    heap.set(&[(NAME + 32, 0x24), (NAME + layout.wide_text(), 0xe9), (FILE + 32, 0x64)]);
    heap.put(FILE + layout.ascii_text, b"a.py");
    heap.set(&[(THREAD + layout.cframes().map_or(layout.frame, |(first, _)| first), CFRAME)]);
    if let Some(offset) = layout.frame_in_cframe {
        heap.set(&[(CFRAME + offset, FRAME)]);
        heap.set(&[(FRAME + layout.instruction, CODE + layout.bytecode + 2)]);
        heap.put(TABLE + 32, &[0xe8, 0, 0xe8, 4]);
    } else {
        heap.set(&[(THREAD + layout.frame, FRAME), (FRAME + layout.instruction, 1)]);
        heap.set(&[(CODE + layout.bytecode, TABLE)]);
        heap.put(TABLE + 32, &[2, 0, 2, 2]);
    }
    if layout.calls == Calls::Shimmed {
        heap.set(&[(FRAME + layout.previous, SHIM), (SHIM + layout.owner, 3)]);
    }
    heap
}

fn read(layout: &Layout, memory: &Bytes) -> Option<Vec<String>> {
    let heap = Heap { layout, roots: ROOTS, memory };
    let links = frames_of(&heap, thread_on(&heap, &(CFRAME..FRAME), &[])?)?;
    let text = |frame: crate::record::Frame| {
        format!("{} {}:{}", frame.function.unwrap(), frame.file.unwrap(), frame.line.unwrap_or(0))
    };
    Some(links.into_iter().map(|link| text(link.frame)).collect())
}

#[test]
fn a_chain_is_read_unless_it_loops_or_leaves_its_code() {
    for layout in &Layout::TABLES {
        assert_eq!(read(layout, &planted(layout)).unwrap(), ["é a.py:12"]);
        for damage in
            [(FRAME + layout.previous, FRAME), (FRAME + layout.instruction, 9), (CODE + 8, 0x22)]
        {
            let mut heap = planted(layout);
            heap.set(&[damage]);
            assert_eq!(read(layout, &heap), None, "{damage:x?} in {layout:?}");
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn damaged_memory_gives_the_planted_frame_or_none(
        layout in prop::sample::select(&Layout::TABLES[..]),
        damage in prop::collection::vec(
            (0..END / 8, prop_oneof![any::<u64>(), (0..END / 8).prop_map(|word| word * 8), Just(u64::MAX)]),
            1..12,
        ),
    ) {
        let mut heap = planted(&layout);
        damage.iter().for_each(|&(word, value)| heap.set(&[(word * 8, value)]));
        let frames = read(&layout, &heap).unwrap_or_default();
        prop_assert!(frames.len() <= 1);
        // Damage to the code object's own text and numbers cannot be told from the truth.
        if damage.iter().all(|&(word, _)| word * 8 < FRAME + layout.instruction) {
            prop_assert!(frames.iter().all(|frame| frame == "é a.py:12"), "{frames:?}");
        }
    }
}
