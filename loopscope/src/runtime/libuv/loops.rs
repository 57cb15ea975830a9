//! Finds the `uv_loop_t` that runs a thread's JavaScript, from memory alone.

use std::ops::Range;

use loopscope_common::libuv::UV_METRICS_IDLE_TIME;

use super::fields;
use crate::process::Memory;

const MAX_SCAN: u64 = 16 << 20;
const PAGE: u64 = 4096;
const UV_ASYNC: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UvLoop {
    pub address: u64,
    /// The epoll fd of the loop's own wait.
    pub backend_fd: i32,
    pub has_polled: bool,
}

/// Scans the first 16 MB of a range of runtime addresses: libuv's `.bss` for the main thread's
/// loop, or the top of a worker's stack for its own.
///
/// A loop is recognised by the handle inside it that points back to it. Node turns on idle-time
/// metrics for the loops that run JavaScript, and not for those of `spawnSync` or helper threads.
pub fn find_loop(memory: &dyn Memory, range: Range<u64>) -> Option<UvLoop> {
    let start = range.start.checked_next_multiple_of(8)?;
    let end = range.end.min(start.saturating_add(MAX_SCAN));
    let mut buffer = [0; PAGE as usize];
    (start - start % PAGE..end).step_by(PAGE as usize).find_map(|page| {
        let part = page.max(start)..page.saturating_add(PAGE).min(end);
        let bytes = &mut buffer[..part.end.checked_sub(part.start)? as usize];
        memory.read(part.start, bytes)?;
        let words = bytes.as_chunks::<8>().0.iter().map(|&word| u64::from_ne_bytes(word));
        part.step_by(8)
            .zip(words)
            .filter(|&(at, word)| {
                fields::GROWTHS.contains(&at.wrapping_sub(word).wrapping_sub(fields::WQ_ASYNC_LOOP))
            })
            .find_map(|(_, address)| measured_loop(memory, address))
    })
}

/// The loop at this address, if there is one.
pub fn loop_at(memory: &dyn Memory, address: u64) -> Option<UvLoop> {
    let growth = mutex_growth(memory, address)?;
    let number = |offset| memory.u32(address.checked_add(offset + growth)?);
    number(fields::WQ_ASYNC_TYPE).filter(|&kind| kind == UV_ASYNC)?;
    let backend_fd = memory.u32(address + fields::BACKEND_FD)? as i32;
    Some(UvLoop { address, backend_fd, has_polled: number(fields::ASYNC_EVENTS)? != 0 })
}

/// How much longer a mutex is in the loop's process than on x86-64.
pub fn mutex_growth(memory: &dyn Memory, uv_loop: u64) -> Option<u64> {
    let owner = |growth| memory.word(uv_loop.checked_add(fields::WQ_ASYNC_LOOP + growth)?);
    fields::GROWTHS.into_iter().find(|&it| owner(it) == Some(uv_loop))
}

/// The address of one of the fields that this moves.
fn past_mutex(memory: &dyn Memory, uv_loop: u64, offset: u64) -> Option<u64> {
    uv_loop.checked_add(offset + mutex_growth(memory, uv_loop)?)
}

/// When the loop's next timer is due, on the monotonic clock.
pub fn next_timer_ns(memory: &dyn Memory, uv_loop: u64) -> Option<u64> {
    let earliest = memory.word(past_mutex(memory, uv_loop, fields::TIMER_HEAP)?)?;
    memory.word(earliest.checked_add(fields::TIMER_DUE)?)?.checked_mul(1_000_000)
}

/// When the loop last read the monotonic clock, which it does after each poll.
pub fn time_ns(memory: &dyn Memory, uv_loop: u64) -> Option<u64> {
    memory.word(past_mutex(memory, uv_loop, fields::TIME)?)?.checked_mul(1_000_000)
}

/// Only libuv 1.45 and later count them.
pub fn passes(memory: &dyn Memory, uv_loop: u64) -> Option<u64> {
    let internal = memory.word(uv_loop.checked_add(fields::INTERNAL_FIELDS)?)?;
    memory.word(internal.checked_add(fields::PASS_COUNT)?)
}

/// Work for the pool, connects, writes and shutdowns.
pub fn active_requests(memory: &dyn Memory, uv_loop: u64) -> Option<u32> {
    memory.u32(uv_loop.checked_add(fields::ACTIVE_REQUESTS)?)
}

fn measured_loop(memory: &dyn Memory, address: u64) -> Option<UvLoop> {
    let found = loop_at(memory, address).filter(|found| found.backend_fd >= 0)?;
    let flags = memory.u32(memory.word(address + fields::INTERNAL_FIELDS)?)?;
    (flags & UV_METRICS_IDLE_TIME != 0).then_some(found)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;
    use std::{fs, thread};

    use loopscope_common::cpu::number;

    use super::*;
    use crate::process::fixtures::{Running, node_builds};
    use crate::process::{ElfCache, LiveMemory, Modules};
    use crate::record::Pid;

    /// The fd and stack pointer of a thread, once it sleeps in `epoll_pwait`.
    fn epoll_wait_of(pid: Pid, tid: &str) -> (i32, u64) {
        for _ in 0..2000 {
            let call = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).unwrap();
            let fields: Vec<_> = call.split_whitespace().collect();
            let hex = |index: usize| u64::from_str_radix(&fields[index][2..], 16).unwrap();
            if let Ok(number::epoll_pwait | number::epoll_wait) = fields[0].parse() {
                return (hex(1) as i32, hex(7));
            }
            thread::sleep(Duration::from_millis(5));
        }
        panic!("thread {tid} never waited in epoll");
    }

    /// Prints the id of the thread that runs it.
    const PRINT_TID: &str =
        "fs.writeSync(1, fs.readlinkSync('/proc/thread-self').split('/')[2] + '\\n')";

    #[test]
    fn finds_the_loops_that_the_main_thread_and_a_worker_wait_on() {
        let worker = format!("const fs = require('fs'); setInterval(() => {{}}, 1e6); {PRINT_TID}");
        let script = format!("new worker_threads.Worker({worker:?}, {{ eval: true }})");
        for node in node_builds() {
            let mut process = Running::start(Command::new(&node).args(["-e", &script]));
            let (worker, pid) = (process.line(), process.pid());
            let (modules, memory) =
                (Modules::read(pid, &ElfCache::default()).unwrap(), LiveMemory::open(pid).unwrap());

            let libuv = modules.find_symbol("uv_run").unwrap().0;
            let bss = libuv.elf.bss();
            let main = find_loop(&memory, bss.start + libuv.bias..bss.end + libuv.bias).unwrap();
            assert_eq!(main.backend_fd, epoll_wait_of(pid, &pid.to_string()).0, "{node:?}");

            let (fd, sp) = epoll_wait_of(pid, &worker);
            let top = modules.mapping_at(sp).unwrap().end;
            let found = find_loop(&memory, top - (64 << 10)..top);
            assert_eq!(found.map(|found| found.backend_fd), Some(fd), "{node:?}");
        }
    }

    #[test]
    fn the_loop_of_spawn_sync_is_passed_over() {
        let script = "child_process.execSync('echo waiting; read line', { stdio: 'inherit' })";
        for node in node_builds() {
            let mut process = Running::start(Command::new(&node).args(["-e", script]));
            process.line();
            let pid = process.pid();
            let (nested_fd, _) = epoll_wait_of(pid, &pid.to_string());
            let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
            let heap = maps.lines().find(|line| line.ends_with("[heap]")).unwrap();
            let mut bounds =
                heap.split([' ', '-']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let heap = bounds.next().unwrap()..bounds.next().unwrap();
            let memory = LiveMemory::open(pid).unwrap();
            let is_nested_loop = |address: u64| {
                loop_at(&memory, address).is_some()
                    && memory.u32(address + fields::BACKEND_FD) == Some(nested_fd.cast_unsigned())
            };
            let nested = heap.step_by(16).find(|&address| is_nested_loop(address)).unwrap();
            assert_eq!(find_loop(&memory, nested..nested + PAGE), None, "{node:?}");
        }
    }
}
