//! Each target on its seeds, and on mutations of them.

use std::{fs, panic};

use super::{Target, config, elf, recordings};
use crate::runtime::node::{source_map, v8};
use crate::runtime::python::cpython;
use crate::{process, stack};

fn survives(name: &str, seeds: &[Vec<u8>], cases: usize) {
    let target = Target::named(name).unwrap();
    if let Some(corpus) = super::corpus() {
        let folder = corpus.join(name);
        fs::create_dir_all(&folder).unwrap();
        for (index, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
        }
    }
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.read)(seed), "seed {index} of {name} is refused");
    }
    let accepted = seeds.iter().cycle().take(cases).zip(0..).filter(|&(seed, case)| {
        let mut input = seed.clone();
        target.mutate(&mut input, case);
        panic::catch_unwind(|| (target.read)(&input)).unwrap_or_else(|_| {
            let (_, path) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
            fs::write(&path, &input).unwrap();
            panic!("case {case} of {name} failed; its input is in {}", path.display())
        })
    });
    let accepted = accepted.count();
    assert!(accepted > cases / 20, "only {accepted} of {cases} mutations got past the checks");
}

#[test]
fn a_hostile_v8_heap_gives_bounded_frames() {
    survives("v8", &v8::fuzz::seeds(), 400);
}

#[test]
fn a_hostile_cpython_heap_gives_bounded_frames() {
    survives("cpython", &cpython::fuzz::seeds(), 400);
}

#[test]
fn a_hostile_recording_stays_text_in_every_report() {
    survives("report", &recordings::seeds(), 240);
}

#[test]
fn a_hostile_recording_is_drawn_in_every_view() {
    survives("replay", &recordings::seeds(), 96);
}

#[test]
fn a_hostile_recording_gets_a_verdict_that_stays_text() {
    survives("check", &recordings::seeds(), 240);
}

#[test]
fn a_hostile_baseline_is_refused_or_compared() {
    survives("baseline", &recordings::baseline_seeds(), 300);
}

#[test]
fn hostile_settings_are_refused_or_within_bounds() {
    survives("config", &config::seeds(), 1000);
}

#[test]
fn hostile_procfs_text_gives_only_what_it_holds() {
    survives("procfs", &process::fuzz::seeds(), 1000);
}

#[test]
fn a_hostile_source_map_is_refused_or_in_order() {
    survives("source-map", &source_map::fuzz::seeds(), 600);
}

#[test]
fn a_hostile_perf_map_names_only_the_addresses_that_it_covers() {
    survives("perf-map", &stack::fuzz::perf_map_seeds(), 1000);
}

#[test]
fn a_hostile_binary_gives_only_answers_that_hold_their_address() {
    survives("elf", &elf::seeds(), 240);
}
