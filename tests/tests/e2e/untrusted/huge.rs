//! Binaries of any size and number cost bounded time and memory, and what is left out is stated.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use loopscope_tests::*;

use super::{assert_named, has_limit, untrusted};
use crate::culprits::hostile::assert_modest_memory;

const GB: u64 = 1 << 30;
const SECTIONS_AT: u64 = 4096;
const SYMBOLS_AT: u64 = GB;
const NAMES_AT: u64 = 8 * GB;

/// Little-endian fields, each a value and its size.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

/// A sparse library of 12 GB that claims 65,000 sections and 268 million symbols, of which the
/// first `symbols` are real.
fn write_library(path: &Path, symbols: u64) -> File {
    let file = File::create(path).unwrap();
    file.set_len(12 * GB).unwrap();
    let write = |at, bytes: &[u8]| file.write_all_at(bytes, at).unwrap();
    write(0, b"\x7fELF\x02\x01\x01");
    write(16, &fields(&[(3, 2), (62, 2), (1, 4), (0, 8), (64, 8), (SECTIONS_AT, 8), (0, 4)]));
    write(52, &fields(&[(64, 2), (56, 2), (1, 2), (64, 2), (65_000, 2), (0, 2)]));
    write(64, &fields(&[(1, 4), (5, 4), (0, 8), (0, 8), (0, 8), (12 * GB, 8), (12 * GB, 8)]));
    let section =
        |kind, at, size| fields(&[(0, 4), (kind, 4), (0, 8), (0, 8), (at, 8), (size, 8), (2, 4)]);
    write(SECTIONS_AT + 64, &section(2, SYMBOLS_AT, 6 * GB));
    write(SECTIONS_AT + 128, &section(3, NAMES_AT, 4 * GB));
    let symbol = |at: u64| fields(&[(at * 4, 4), (0x12, 2), (1, 2), (at * 16, 8), (16, 8)]);
    write(SYMBOLS_AT, &(0..symbols).flat_map(symbol).collect::<Vec<_>>());
    write(NAMES_AT, &b"abc\0".repeat(symbols as usize));
    file
}

#[test]
fn a_huge_library_is_read_in_part_and_may_shrink() {
    let folder = tempfile::tempdir().unwrap();
    let library = write_library(&folder.path().join("huge.so"), 1_100_000);
    let mut workload = Workload::start(untrusted(folder.path()));
    workload.ask("map huge.so");
    let (pid, mut trace) = (workload.pid, Trace::attach(&workload));
    trace.wait_for("a limit", |it| has_limit(it, pid, "huge.so is too large to be read in full"));
    library.set_len(0).unwrap();
    assert_named(&mut trace, &mut workload, "block");
    assert_modest_memory(&trace);
    trace.finish();
}

#[test]
fn of_hundreds_of_huge_libraries_among_many_mappings_most_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut workload = Workload::start(untrusted(folder.path()));
    for count in 0..600 {
        write_library(&folder.path().join(format!("{count}.so")), 1);
        workload.ask(&format!("map {count}.so"));
    }
    workload.ask("scatter");
    let (pid, mut trace) = (workload.pid, Trace::attach(&workload));
    trace.wait_for("a limit", |it| has_limit(it, pid, "more binaries, symbols or mappings"));
    assert_named(&mut trace, &mut workload, "block");
    assert_modest_memory(&trace);
    assert!(!trace.finish().all.iter().any(|it| has_limit(it, pid, "did not answer")));
}
