//! A binary, through its symbols, its unwind rules and the decoding of libuv's machine code.

use crate::process::Elf;
use crate::runtime::libuv::{Layout, PoolLayout};
use crate::{process, stack};

pub fn read(input: &[u8]) -> bool {
    let Ok(elf) = Elf::open(super::file_of(input)) else { return false };
    process::fuzz::read_needs(&elf);
    let _ = (elf.bss(), elf.imports("epoll_wait"), elf.has_text("libuv"), elf.version_after("v"));
    let symbols = [elf.symbols_with_prefix("uv_r"), elf.symbols_with_prefix("_")].concat();
    for (name, symbol) in symbols.iter().take(16) {
        let address = symbol.address.wrapping_add(symbol.size / 2);
        let holder = elf.symbol_at(address).map(|(_, holder)| holder);
        assert!(holder.is_none_or(|holder| address - holder.address < holder.size));
        assert!(elf.function_at(address).is_none_or(|function| function.contains(&address)));
        stack::fuzz::unwind(&elf, name, address);
    }
    let (layout, pool) = (Layout::of(&elf), PoolLayout::of(&elf));
    let points: Vec<_> = layout.iter().flat_map(|it| &it.points).map(|it| it.address).collect();
    let mut probed =
        pool.iter().flat_map(|it| &it.points).map(|it| it.address).chain(points.clone());
    assert!(probed.all(|address| elf.file_offset(address).is_some()));
    !points.is_empty()
}

/// A small likeness of libuv, where most mutations count, and a real one if it has been fetched.
#[cfg(test)]
pub fn seeds() -> Vec<Vec<u8>> {
    use std::fs;

    use crate::process::fixtures::{compile, fetched, output_of};

    const LIKENESS: &str = r#"#include <sys/epoll.h>
        #define PHASE(name, at) __attribute__((noinline)) static void name(long *loop) { \
            while (loop[at]) ((void (*)(long))loop[at + 1])(loop[at]); }
        PHASE(uv__run_timers, 65) PHASE(uv__run_idle, 52) PHASE(uv__run_check, 50)
        PHASE(uv__run_prepare, 48)
        __attribute__((noinline)) static void uv__io_poll(long *loop) { epoll_wait(loop[8], 0, 1, 0); }
        unsigned uv_version(void) { return 0x012e00; }
        int _ZN4node3RunIiEEvPKT_(int n) { _Alignas(64) volatile char a[n], b[64]; return *a = *b = 1; }
        const char *_RNvCs1_5tokio3run = "libuv v1.46.0";
        int uv_run(long *loop) {
            while (loop[1]) {
                uv__run_idle(loop); uv__run_prepare(loop); uv__io_poll(loop); uv__run_check(loop);
                while (loop[45]) ((void (*)(long))loop[3])(loop[45]);
                uv__run_timers(loop);
            }
            return 0;
        }"#;
    let small = ["-shared", "-fPIC", "-Wl,-z,noseparate-code,-z,norelro,-rpath,$ORIGIN"];
    let variants =
        [["-O2", "-Wl,--hash-style=gnu"], ["-O0", "-Wl,--no-eh-frame-hdr,--hash-style=sysv"]];
    let likenesses = variants.map(|flags| compile(LIKENESS, &[&small[..], &flags].concat()));
    let mut seeds = Vec::from_iter(likenesses.iter().map(|(_, path)| fs::read(path).unwrap()));
    if let Some(real) = fetched(&["lib/libuv.so.1"]).first() {
        let stripped = likenesses[0].0.path().join("libuv.so");
        output_of("strip", &[real.to_str().unwrap(), "-o", stripped.to_str().unwrap()]);
        seeds.push(fs::read(stripped).unwrap());
    }
    seeds
}
