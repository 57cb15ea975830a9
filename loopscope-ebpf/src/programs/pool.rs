//! Uprobes on libuv's thread pool: work is submitted, starts, and ends.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{Array, LruHashMap};
use aya_ebpf::programs::ProbeContext;
use loopscope_common::cpu::Registers;
use loopscope_common::pool::{
    Cookie, Kind, MOST_POOLS, MOST_QUEUED, Pool, STARTED, SUBMITTED, Timings, Worker,
};
use loopscope_common::{barrier, element, histogram};

use crate::kernel::{now, read, read_user};
use crate::maps::{self, Lookup, add, count};

#[map]
static POOLS: Array<Pool> = Array::with_max_entries(MOST_POOLS, BPF_F_MMAPABLE);
#[map]
static WORKERS: Array<Worker> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// A pool and a `struct uv__work` to the time of its submission.
#[map]
static QUEUED: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(MOST_QUEUED, 0);

#[uprobe]
fn libuv_pool(ctx: ProbeContext) -> u32 {
    // SAFETY: the helper is given the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(ctx.regs.cast()) };
    hit(Cookie::unpack(cookie), ctx.regs as u64);
    0
}

#[inline(always)]
fn hit(cookie: Cookie, registers: u64) -> Option<()> {
    let thread = maps::current()?;
    let pool = POOLS.value(cookie.pool.into())?;
    let since = pool.watched_since;
    if since == 0 || pool.pid != thread.pid {
        return None;
    }
    count(&mut pool.hits);
    let work =
        read::<u64>(registers, cookie.register.into()).wrapping_add(cookie.displacement as u64);
    let (key, now) = ([cookie.pool.into(), work], now());
    if cookie.step == SUBMITTED {
        QUEUED.insert(key, now, 0).ok()?;
        count(&mut pool.queued);
        return Some(());
    }

    let worker = WORKERS.value(thread.slot)?;
    let is_timed = cookie.step != STARTED && worker.watched_since == since && worker.started != 0;
    let kind = if is_timed { worker.kind } else { Kind::of(work, read_user::<u64>) };
    let tally = element(&mut pool.kinds, kind as usize)?;
    if cookie.step == STARTED {
        (worker.kind, worker.started) = (kind, now);
        match QUEUED.value(key).map(|at| *at).filter(|&at| at >= since) {
            Some(submitted) => {
                let _ = QUEUED.remove(key);
                add(&mut pool.queued, u64::MAX);
                time(&mut tally.waits, now.saturating_sub(submitted));
            }
            None => count(&mut tally.waits.untimed),
        }
        let pc: u64 = read(registers, core::mem::offset_of!(Registers, pc) as u32);
        pool.size = read_user(pc.wrapping_add(pool.size_offset)).unwrap_or(pool.size);
    } else {
        let ran = now.saturating_sub(if is_timed { worker.started } else { since });
        worker.started = 0;
        add(&mut tally.busy_ns, ran);
        if is_timed { time(&mut tally.runs, ran) } else { count(&mut tally.runs.untimed) }
    }
    worker.tid = thread.tid.into();
    barrier();
    worker.watched_since = since;
    Some(())
}

#[inline(always)]
fn time(timings: &mut Timings, ns: u64) {
    // Two threads may race here. The agent holds the result to the histogram's last bucket.
    if ns > timings.longest_ns {
        timings.longest_ns = ns;
    }
    if let Some(bucket) = element(&mut timings.histogram.0, histogram::index(ns)) {
        add(&mut bucket.sum_ns, ns);
        count(&mut bucket.count);
    }
}
