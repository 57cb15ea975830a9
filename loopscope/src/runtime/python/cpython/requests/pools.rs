//! Finds a full pool of worker threads by what its threads and its callers are doing.

use std::collections::BTreeMap;

use super::super::heap::{Heap, SIZE};
use super::stacks::{Group, Stacks};
use crate::stack::survey::FullPool;

const FUTURES: &str = "/concurrent/futures/thread.py";
const ANYIO: &str = "/anyio/_backends/_asyncio.py";
const WEAK_TARGET: u64 = 16;
// In a `SimpleQueue`: until 3.12 a list and how much of that was taken, and later a count.
const QUEUE_LIST: u64 = 32;
const QUEUE_TAKEN: u64 = 40;
const QUEUE_COUNT: u64 = 56;

/// The one with the most work waiting.
pub fn full(stacks: &mut Stacks) -> Option<FullPool> {
    let threads = stacks.threads();
    let executors = executors(stacks.namer.heap, &threads);
    executors.chain(anyio(stacks, &threads)).max_by_key(|it| it.queued)
}

/// Each worker of a `ThreadPoolExecutor` has a weak reference to that as its first argument.
fn executors<'a>(heap: &'a Heap, threads: &[Group]) -> impl Iterator<Item = FullPool> + use<'a> {
    let mut busy = BTreeMap::<u64, u32>::new();
    for group in threads.iter().filter(|it| it.has("run", FUTURES)) {
        let depth = group.calls.iter().position(|it| it.is_in("_worker", FUTURES));
        for frames in &group.members {
            let executor = || heap.pointer(heap.local(frames.get(depth?)?, 0)?, WEAK_TARGET);
            executor().inspect(|&it| *busy.entry(it).or_default() += 1);
        }
    }
    busy.into_iter().filter_map(move |(executor, busy)| {
        let size = heap.number(heap.attribute(executor, &["_max_workers"])?)?;
        let queued = queue_length(heap, heap.attribute(executor, &["_work_queue"])?)?;
        (busy >= size && queued > 0).then_some(FullPool {
            library: "concurrent.futures",
            size,
            queued,
        })
    })
}

fn queue_length(heap: &Heap, queue: u64) -> Option<u64> {
    heap.is(queue, "_queue.SimpleQueue").then_some(())?;
    match heap.layout.minor {
        ..=12 => heap
            .word(heap.word(queue, QUEUE_LIST)?, SIZE)?
            .checked_sub(heap.word(queue, QUEUE_TAKEN)?),
        _ => heap.word(queue, QUEUE_COUNT),
    }
}

/// AnyIO, and so Starlette and FastAPI, keep no queue: tasks wait for a token. Those are many, so they
/// are read only if most workers are busy. Some may be idle beside a full pool, as FastAPI ends a
/// dependency without a token.
fn anyio(stacks: &mut Stacks, threads: &[Group]) -> Option<FullPool> {
    let (mut size, mut idle) = (0, 0);
    for group in threads {
        let depth = group.calls.iter().rposition(|it| it.is_in("run", ANYIO));
        let Some(callees) = depth.map(|it| &group.calls[..it]) else { continue };
        let is_idle = callees.last().is_none_or(|it| it.is_in("get", "/queue.py"));
        *(if is_idle { &mut idle } else { &mut size }) += group.members.len() as u32;
    }
    let is_queued = |it: &&Group| {
        it.has("run_sync_in_worker_thread", ANYIO)
            && it.has("acquire_on_behalf_of", ANYIO)
            && it.has("wait", "/asyncio/locks.py")
    };
    let tasks = (size > idle).then(|| stacks.tasks(threads))??;
    let queued = tasks.iter().filter(is_queued).map(|it| it.members.len() as u64).sum();
    (queued > 0).then_some(FullPool { library: "anyio", size, queued })
}
