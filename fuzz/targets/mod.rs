//! The parsers as a fuzzer sees them. `cargo xtask fuzz` drives these targets with libFuzzer, and
//! the unit tests with a few hundred mutations each.
//!
//! This folder is compiled into the `loopscope` library as its module `fuzz`. A target that needs a
//! reader's private parts is in `internal/`, and is compiled as that reader's module `fuzz`.

mod config;
mod elf;
pub(crate) mod image;
mod mutation;
pub(crate) mod recordings;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Write;

use rustix::fs::{MemfdFlags, memfd_create};

use self::mutation::Shape;
use crate::runtime::node::{source_map, v8};
use crate::runtime::python::cpython;
use crate::{output, process, stack};

pub struct Target {
    name: &'static str,
    shape: Shape,
    /// Panics on a wrong outcome. Gives whether the input got past the parser's checks.
    pub read: fn(&[u8]) -> bool,
}

const TARGETS: [Target; 11] = [
    Target { name: "v8", shape: Shape::Image, read: v8::fuzz::read },
    Target { name: "cpython", shape: Shape::Image, read: cpython::fuzz::read },
    Target { name: "report", shape: Shape::Text, read: recordings::report },
    Target { name: "replay", shape: Shape::Text, read: output::fuzz::replay },
    Target { name: "check", shape: Shape::Text, read: recordings::check },
    Target { name: "baseline", shape: Shape::Text, read: recordings::baseline },
    Target { name: "config", shape: Shape::Text, read: config::read },
    Target { name: "procfs", shape: Shape::Text, read: process::fuzz::read },
    Target { name: "source-map", shape: Shape::Text, read: source_map::fuzz::read },
    Target { name: "perf-map", shape: Shape::Text, read: stack::fuzz::perf_map },
    Target { name: "elf", shape: Shape::Binary, read: elf::read },
];

impl Target {
    pub fn named(name: &str) -> Option<Self> {
        TARGETS.into_iter().find(|target| target.name == name)
    }

    /// Makes a few changes that keep the input's form. The same `seed` gives the same changes.
    pub fn mutate(&self, input: &mut Vec<u8>, seed: u64) {
        self.shape.mutate(input, &mut fastrand::Rng::with_seed(seed));
    }
}

/// Where `cargo xtask fuzz` wants the seeds written, if it is what runs the tests.
#[cfg(test)]
pub(crate) fn corpus() -> Option<std::path::PathBuf> {
    std::env::var_os("LOOPSCOPE_CORPUS").map(Into::into)
}

/// For the readers that take nothing but a file.
fn file_of(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}
