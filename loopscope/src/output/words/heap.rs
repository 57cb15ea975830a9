//! V8's heap, and a death for lack of memory, in words.

use super::{duration, percent};
use crate::record::{Exit, ExitReason, Heap};

/// As `--max-old-space-size` counts them.
const MEGABYTE: f64 = (1 << 20) as f64;
/// A smaller share of the time is not worth a word in a line.
const LEAST_GC_SHARE: f64 = 0.005;

const HEAP_ADVICE: &str = "If it keeps growing, something keeps what it no longer needs, such as a cache \
    without a bound; compare two heap snapshots of a copy. If not, raise --max-old-space-size.";
const OOM_ADVICE: &str = "It used more memory than its cgroup or the host had; raise that limit, or look \
    for growth, which may be in memory that no heap counts.";

fn megabytes(bytes: f64) -> String {
    let value = bytes / MEGABYTE;
    format!("{value:.*}", usize::from(value < 9.95))
}

fn of_limit(bytes: u64, heap: &Heap) -> String {
    format!("{} of {} MB", megabytes(bytes as f64), megabytes(heap.limit_bytes as f64))
}

/// `heap 120 of 256 MB, gc ~12%`
pub fn brief(heap: &Heap) -> String {
    let gc =
        heap.gc_share.filter(|&it| it >= LEAST_GC_SHARE).map(|it| format!(", gc ~{}", percent(it)));
    format!("heap {}{}", of_limit(heap.used_bytes, heap), gc.unwrap_or_default())
}

/// `growing ~12 MB/s`
fn growth(heap: &Heap) -> Option<String> {
    let rate = heap.growth_bytes_per_second? as f64;
    let units = [(1.0, "/s"), (60.0, " a minute"), (3600.0, " an hour")];
    let unit = units.into_iter().find(|(seconds, _)| rate * seconds >= MEGABYTE);
    Some(unit.map_or("not growing".into(), |(seconds, unit)| {
        format!("growing ~{} MB{unit}", megabytes(rate * seconds))
    }))
}

/// `231 of 256 MB after a major collection, growing ~12 MB/s`
fn live(heap: &Heap) -> Option<String> {
    let growth = growth(heap).map(|it| format!(", {it}")).unwrap_or_default();
    Some(format!("{} after a major collection{growth}", of_limit(heap.live_bytes?, heap)))
}

pub fn warning(heap: &Heap) -> Option<String> {
    let live = live(heap).filter(|_| heap.is_near_limit())?;
    let room = heap.limit_bytes.saturating_sub(heap.live_bytes?) as f64;
    let rate = heap.growth_bytes_per_second.filter(|&it| it as f64 * 3600.0 >= MEGABYTE);
    let left =
        rate.map(|rate| format!(" (full in ~{})", duration((room / rate as f64 * 1e9) as u64)));
    Some(format!("Heap near its limit: {live}{}", left.filter(|_| room > 0.0).unwrap_or_default()))
}

/// All that is known of it, in one line.
pub fn line(heap: &Heap) -> String {
    let used = format!("old generation {}", of_limit(heap.used_bytes, heap));
    let gc = heap
        .gc_share
        .filter(|&it| it >= LEAST_GC_SHARE)
        .map(|it| format!("collecting ~{} of the time", percent(it)));
    Vec::from_iter([used].into_iter().chain(live(heap)).chain(gc)).join("; ")
}

/// `heap` is the last that was read of the process.
pub fn death(exit: &Exit, heap: Option<&Heap>) -> Option<String> {
    let pid = exit.pid;
    match exit.reason? {
        ExitReason::HeapLimit => {
            let limit = heap.map(|it| format!(" of {} MB", megabytes(it.limit_bytes as f64)));
            let growth = heap.and_then(growth).map(|it| format!(", {it}")).unwrap_or_default();
            Some(format!(
                "Out of memory: process {pid} died at its heap limit{}{growth}",
                limit.unwrap_or_default()
            ))
        }
        ExitReason::OomKilled => {
            let heap = heap.map(|it| format!("; its heap had {}", of_limit(it.used_bytes, it)));
            Some(format!(
                "Out of memory: the kernel's OOM killer ended process {pid}{}",
                heap.unwrap_or_default()
            ))
        }
        ExitReason::Other => None,
    }
}

pub fn advice(reason: ExitReason) -> &'static str {
    if reason == ExitReason::OomKilled { OOM_ADVICE } else { HEAP_ADVICE }
}
