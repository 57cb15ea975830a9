//! Checks the reader against binutils, and against damaged files.

use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use super::symbols::Symbol;
use super::*;
use crate::process::fixtures::{compile, output_of};

const PROGRAM: &str = r#"#include <stdio.h>
    char probe_zeroes[64];
    int probe_constant = 0x01020304;
    static int probe_local(void) { return puts("x"); }
    int main(void) { return probe_local(); }"#;

#[test]
fn symbols_and_functions_agree_with_nm() {
    for flags in [&["-pie"][..], &["-no-pie"], &["-static", "-Wl,--no-eh-frame-hdr"]] {
        let (_directory, path) =
            compile(PROGRAM, &[flags, &["-Wl,--build-id=0xc0ffee42"]].concat());
        let elf = Elf::open(File::open(&path).unwrap()).unwrap();
        let listing = output_of("nm", &["--portability", path.to_str().unwrap()]);
        let listed = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            let hex = |index: usize| u64::from_str_radix(fields[index], 16).unwrap();
            (fields[0].to_owned(), Symbol { address: hex(2), size: hex(3) })
        };
        let expected: Vec<_> =
            listing.lines().filter(|line| line.starts_with("probe_")).map(listed).collect();
        assert_eq!(elf.symbols_with_prefix("probe_"), expected);
        for (name, symbol) in &expected {
            assert_eq!(elf.symbol(name), Some(*symbol));
            let end = symbol.address + symbol.size;
            assert_eq!(elf.symbol_at(end - 1), Some((name.clone(), *symbol)));
            assert_ne!(elf.symbol_at(end).map(|found| found.0).as_ref(), Some(name));
        }
        let [constant, local, zeroes] = [0, 1, 2].map(|index| expected[index].1);
        assert_eq!(elf.read(constant.address, 4), Some(vec![4, 3, 2, 1]));
        let extent = local.address..local.address + local.size;
        assert_eq!(elf.function_at(local.address + 1), Some(extent));
        assert_eq!(elf.function_at(constant.address), None);
        assert!(elf.bss().contains(&zeroes.address));
        assert_eq!(elf.file_offset(zeroes.address), None);
        assert_eq!(elf.build_id, Some(vec![0xc0, 0xff, 0xee, 0x42]));
        let is_static = flags[0] == "-static";
        assert_eq!((elf.imports("puts"), elf.symbol("puts").is_some()), (!is_static, is_static));
    }
}

#[test]
fn a_file_truncated_while_open_has_no_answers() {
    let (_directory, path) = compile(PROGRAM, &[]);
    let elf = Elf::open(File::open(&path).unwrap()).unwrap();
    let main = elf.symbol("main").unwrap().address;
    File::create(&path).unwrap();
    let answers = (elf.symbol("main"), elf.symbol_at(main), elf.function_at(main));
    assert_eq!(answers, (None, None, None));
}

#[test]
fn a_damaged_file_never_gives_an_answer_that_misses_the_address() {
    let (_directory, path) = compile(PROGRAM, &["-Wl,-z,noseparate-code"]);
    let intact = std::fs::read(&path).unwrap();
    let main = Elf::open(File::open(&path).unwrap()).unwrap().symbol("main").unwrap().address;
    let word = prop_oneof![Just(u64::MAX), Just(0), any::<u64>(), 0..8192_u64];
    let damage = prop::collection::vec((1..intact.len() / 8, word), 1..40);
    let config = Config { cases: 1000, ..crate::seeded() };
    let outcome = TestRunner::new(config).run(&damage, |damage| {
        let mut bytes = intact.clone();
        for (index, word) in damage {
            bytes[index * 8..][..8].copy_from_slice(&word.to_le_bytes());
        }
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        let Ok(elf) = Elf::open(file) else { return Ok(()) };
        let _ =
            (elf.symbol("main"), elf.imports("puts"), elf.needs(), elf.bss(), elf.read(main, 16));
        let probes = elf.symbols_with_prefix("probe_");
        prop_assert!(probes.iter().all(|(name, _)| name.starts_with("probe_")));
        prop_assert!(elf.symbol_at(main).is_none_or(|(_, it)| main - it.address < it.size));
        prop_assert!(elf.function_at(main).is_none_or(|function| function.contains(&main)));
        Ok(())
    });
    outcome.unwrap();
}
