//! Where the thread pool is in one build of libuv, and what its memory says of the work in it.
//!
//! No name but the exported ones is needed. `uv_fs_stat` and `uv_getaddrinfo` both call
//! `uv__work_submit`, which refers to `init_once`, which refers to `worker`. A step that has no
//! answer, or more than one, ends the search.

use std::collections::BTreeSet;
use std::ops::Range;

use loopscope_common::pool::{ENDED, Kind, STARTED, SUBMITTED, WORK_IN_REQUEST, WORK_LINK};

use super::pool_code::{WorkCall, cheap_entry, pointers_stored, statics_set_to, work_call};
use crate::process::{Elf, Memory};
use crate::runtime::code::Function;

/// libuv's own bounds on the number of threads.
const DEFAULT_SIZE: u64 = 4;
const MAX_SIZE: u32 = 1024;
const MAX_FOLLOWED: usize = 64;
/// A longer queue is not walked.
const MAX_WALKED: usize = 512;
/// `worker`'s frame is this near the top of its thread's stack, and the frames that save its
/// registers are this near to it.
const ROOT_SIZE: u64 = 128 << 10;
const SAVED_WORDS: usize = 512;
/// On some CPUs a function saves them just above its return address.
const SAVED_ABOVE: usize = 11;

/// An instruction at which a register plus a displacement is a `struct uv__work`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolPoint {
    pub address: u64,
    pub step: u8,
    pub register: u8,
    pub displacement: i32,
}

/// Every address is a link-time one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolLayout {
    pub points: Vec<PoolPoint>,
    /// From the point at the start of work to the count of threads.
    pub size_offset: u64,
    size: u64,
    /// The heads of the main queue and of the one for slow I/O, in any order.
    queues: [u64; 2],
    /// On a pool thread's stack for as long as it runs work.
    work_return: u64,
}

impl PoolLayout {
    pub fn of(elf: &Elf) -> Option<Self> {
        elf.decoded(|| Self::find(elf))
    }

    fn find(elf: &Elf) -> Option<Self> {
        let exported = |name| Function::named(elf, name);
        let shared = &exported("uv_fs_stat")?.callees() & &exported("uv_getaddrinfo")?.callees();
        let (address, submit, (size, call)) =
            only(functions(elf, shared).filter_map(|(address, submit)| {
                pool_started_by(elf, &submit).map(|pool| (address, submit, pool))
            }))?;

        let point = |address, step, register, displacement| PoolPoint {
            address,
            step,
            register,
            displacement,
        };
        let cpu = submit.cpu;
        let (link, second) =
            ((cpu.saved_offset)(call.register.0)?, (cpu.saved_offset)(cpu.parameters[1].0)?);
        let from_link = -(WORK_LINK as i32);
        let mut points = vec![
            point(call.after, ENDED, link, from_link),
            point(call.before, STARTED, link, from_link),
            point(cheap_entry(&submit), SUBMITTED, second, 0),
        ];
        // It lies in the same file as `uv__work_submit`, and mostly has that inlined.
        let queue_work = exported("uv_queue_work")?;
        if !queue_work.callees().contains(&address) {
            pool_started_by(elf, &queue_work)?;
            let entry = cheap_entry(&queue_work);
            points.push(point(entry, SUBMITTED, second, WORK_IN_REQUEST as i32));
        }

        // Adding to a queue writes the second word of its head. That may be left to `post`.
        let tails = |function: &Function| Vec::from_iter(pointers_stored(function)).try_into().ok();
        let in_post = || only(functions(elf, submit.callees()).filter_map(|(_, it)| tails(&it)));
        let tails: [u64; 2] = tails(&submit).or_else(in_post)?;
        Some(Self {
            points,
            size_offset: size.wrapping_sub(call.before),
            size,
            queues: tails.map(|tail| tail.wrapping_sub(8)),
            work_return: call.return_address,
        })
    }

    /// The number of threads; `None` before the pool has started.
    pub fn size(&self, memory: &dyn Memory, bias: u64) -> Option<u32> {
        memory.u32(self.size.wrapping_add(bias)).filter(|&size| is_size(size))
    }

    /// The work that waits for a thread. If there is too much, or it moved meanwhile, the error is
    /// how much was seen.
    pub fn queued(&self, memory: &dyn Memory, bias: u64) -> Result<Vec<Kind>, usize> {
        let mut links = Vec::new();
        for head in self.queues.map(|head| head.wrapping_add(bias)) {
            let mut link = head;
            loop {
                let next = memory.word(link).ok_or(links.len())?;
                if memory.word(next.wrapping_add(8)) != Some(link) || links.len() > MAX_WALKED {
                    return Err(links.len());
                }
                if next == head {
                    break;
                }
                links.push(next);
                link = next;
            }
        }
        // libuv queues markers of its own, which lie beside the heads.
        let is_marker = |link: &u64| {
            let link = link.wrapping_sub(bias);
            self.queues.iter().any(|head| head.abs_diff(link) < 0x100)
        };
        Ok(links.into_iter().filter(|it| !is_marker(it)).map(|it| kind_at(memory, it)).collect())
    }

    /// The work that the thread with this stack is running, if it is a pool thread and is.
    pub fn running(&self, memory: &dyn Memory, bias: u64, stack: Range<u64>) -> Option<Kind> {
        let start = stack.end.saturating_sub(ROOT_SIZE).max(stack.start) & !7;
        let words = memory.words(start, stack.end.checked_sub(start)? as usize)?;
        let frame = words.iter().rposition(|&word| word == self.work_return.wrapping_add(bias))?;
        // libuv links running work to itself, and `worker` keeps that link in a saved register.
        let is_running = |link: &&u64| {
            [0, 8].iter().all(|&at| memory.word(link.wrapping_add(at)) == Some(**link))
        };
        let (inner, outer) = words.split_at(frame);
        let links = inner.iter().rev().take(SAVED_WORDS).chain(outer.iter().take(SAVED_ABOVE));
        let links = links.filter(is_running);
        let mut kinds = links.map(|&link| kind_at(memory, link));
        Some(kinds.find(|&kind| kind != Kind::Other).unwrap_or(Kind::Other))
    }
}

pub fn is_size(threads: u32) -> bool {
    (1..=MAX_SIZE).contains(&threads)
}

fn kind_at(memory: &dyn Memory, link: u64) -> Kind {
    Kind::of(link.wrapping_sub(WORK_LINK), |address| memory.word(address))
}

/// For a function that starts the pool: where the count of threads is, and how they call work.
fn pool_started_by(elf: &Elf, function: &Function) -> Option<(u64, WorkCall)> {
    let in_init_threads = |init: &Function| {
        let size = only(statics_set_to(init, DEFAULT_SIZE).into_iter())?;
        let calls = functions(elf, init.constants()).filter_map(|(_, it)| work_call(&it));
        Some((size, only(calls)?))
    };
    only(functions(elf, function.constants()).filter_map(|(_, init_once)| {
        let called = functions(elf, init_once.callees());
        in_init_threads(&init_once)
            .or_else(|| only(called.filter_map(|(_, init)| in_init_threads(&init))))
    }))
}

fn functions(elf: &Elf, addresses: BTreeSet<u64>) -> impl Iterator<Item = (u64, Function)> {
    let addresses = addresses.into_iter().take(MAX_FOLLOWED);
    addresses.filter_map(|address| Some((address, Function::at(elf, address)?)))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::process::fixtures::{arm_libuvs, fetched};

    #[test]
    fn the_pool_is_found_where_the_symbols_put_it() {
        let official = fetched(&["node"]).into_iter().chain(arm_libuvs());
        for path in official.filter(|it| !it.to_string_lossy().contains("node-debian")) {
            let elf = Elf::open(File::open(&path).unwrap()).unwrap();
            let layout = PoolLayout::of(&elf).unwrap_or_else(|| panic!("{path:?}"));
            // Debian's has no symbols.
            let Some(worker) = elf.symbol("uv__work_submit").and(elf.symbol_at(layout.work_return))
            else {
                assert!(path.ends_with("libuv.so.1"));
                continue;
            };
            let name = |address| elf.symbol_at(address).map(|it| it.0).unwrap_or_default();
            let mut queues = layout.queues.map(name);
            queues.sort();
            assert_eq!((&*worker.0, &*name(layout.size)), ("worker", "nthreads"), "{path:?}");
            assert_eq!(queues, ["slow_io_pending_wq", "wq"], "{path:?}");
        }
    }
}
