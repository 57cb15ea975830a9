//! Follows one process's thread pool: holds its uprobes, and reads it each interval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use loopscope_common::pool::{Cookie, Kind};

use super::image::Image;
use super::journal::Journal;
use super::members::Threads;
use super::target::Target;
use crate::analysis::pool::{PoolLedger, Queue, Reading};
use crate::probe::{Links, Point, PoolSlot, Probes};
use crate::process::{Elf, ElfCache, Handle, Modules};
use crate::record::{Body, LimitKind, Pid, Threadpool, Tid};
use crate::runtime::libuv::{PoolLayout, is_size};

/// libuv does file work through io_uring only with a kernel thread of this name to poll the ring.
const RING_THREAD: &str = "iou-sqp";
const RING_LIMIT: &str = "File work that libuv does through io_uring bypasses the thread pool, \
    and is not in its figures.";

pub struct PoolWatch {
    pid: Pid,
    elf: Arc<Elf>,
    layout: PoolLayout,
    slot: PoolSlot,
    ledger: PoolLedger,
    /// The last that was read.
    size: Option<u32>,
    attached: Option<Attached>,
    /// The threads whose names have been looked at.
    named: BTreeSet<Tid>,
}

struct Attached {
    _uprobes: Links,
    since: u64,
    /// The threads whose work began before the uprobes; `None` until their stacks are read.
    already_running: Option<BTreeMap<Tid, Kind>>,
    /// The hits as of the last interval.
    hits: u64,
    rest: Rest,
}

/// What each interval would find for as long as no uprobe fires.
enum Rest {
    Unknown,
    NotStarted,
    Idle(Box<Threadpool>),
}

impl PoolWatch {
    /// Finds the pool and attaches to it. The error is a sentence for the process's limits.
    pub fn start(probes: &mut Probes, pid: Pid, elf: &Arc<Elf>) -> Result<Self, String> {
        let layout = PoolLayout::of(elf)
            .ok_or("No thread pool figures: its code cannot be found in this libuv.")?;
        let slot = probes.pools.claim(pid, layout.size_offset).ok_or_else(|| {
            format!(
                "No thread pool figures: only {} pools can be watched at once.",
                probes.room.pools
            )
        })?;
        let mut watch = Self {
            pid,
            elf: elf.clone(),
            layout,
            slot,
            ledger: PoolLedger::new(),
            size: None,
            attached: None,
            named: BTreeSet::new(),
        };
        watch.attach(probes).map(|()| watch)
    }

    /// Switches the uprobes on. Work that is under way is counted as untimed.
    pub fn attach(&mut self, probes: &mut Probes) -> Result<(), String> {
        if self.attached.is_some() {
            return Ok(());
        }
        let points = self.layout.points.iter().map(|it| {
            let (step, register, displacement) = (it.step, it.register, it.displacement);
            let cookie = Cookie { pool: self.slot.number(), step, register, displacement };
            Point { program: "libuv_pool", address: it.address, cookie: cookie.pack() }
        });
        let uprobes = probes.attach_uprobes(self.pid, &self.elf, &points.collect::<Vec<_>>());
        let _uprobes = uprobes.map_err(|error| {
            format!("No thread pool figures: the kernel refused uprobes ({error:#}).")
        })?;
        // Counting begins once all are in place, so that no work is seen to start and never end.
        let since = probes.now();
        probes.pools.watch(&self.slot, Some(since));
        self.ledger.resume(since);
        self.attached =
            Some(Attached { _uprobes, since, already_running: None, hits: 0, rest: Rest::Unknown });
        Ok(())
    }

    /// Switches them off, best right after an interval. There are no Records until they are on
    /// again, which should be no sooner than the kernel has removed these.
    pub fn detach(&mut self, probes: &Probes) {
        probes.pools.watch(&self.slot, None);
        self.attached = None;
    }

    /// How often the uprobes have fired.
    pub fn hits(&self, probes: &Probes) -> u64 {
        probes.pools.hits(&self.slot)
    }

    /// The Record of the interval that ends now. Most pools are idle, and are then not read again.
    fn interval(
        &mut self,
        probes: &Probes,
        threads: &Threads,
        live: Option<(&Handle, &Image)>,
    ) -> Option<Box<Threadpool>> {
        let (at, hits) = (probes.now(), self.hits(probes));
        let attached = self.attached.as_mut()?;
        let is_still = std::mem::replace(&mut attached.hits, hits) == hits && !threads.have_changed;
        match &attached.rest {
            Rest::NotStarted if is_still => {
                self.ledger.since = at;
                return None;
            }
            Rest::Idle(record) if is_still => {
                let duration_ns = at.saturating_sub(self.ledger.since).max(1);
                self.ledger.since = at;
                return Some(Box::new(Threadpool { duration_ns, ..Threadpool::clone(record) }));
            }
            _ => {}
        }
        let reading = self.read(probes, threads, live);
        let record = reading.map(|reading| Box::new(self.ledger.interval(self.pid, &reading)));
        let is_idle = |Threadpool { work, .. }: &Threadpool| {
            (work.busy_now, work.queued, work.completed) == (Some(0), Some(0), 0)
                && work.busy == 0.0
        };
        self.attached.as_mut()?.rest = match &record {
            None => Rest::NotStarted,
            Some(record) if is_still && is_idle(record) && !record.queued_estimated => {
                Rest::Idle(record.clone())
            }
            Some(_) => Rest::Unknown,
        };
        record
    }

    /// `None` while the uprobes are off, or the pool has never started.
    fn read(
        &mut self,
        probes: &Probes,
        threads: &Threads,
        live: Option<(&Handle, &Image)>,
    ) -> Option<Reading> {
        let attached = self.attached.as_mut()?;
        let live = live.and_then(|(handle, image)| {
            let module = image.modules.iter().find(|it| Arc::ptr_eq(&it.elf, &self.elf))?;
            let (layout, bias) = (self.layout.clone(), module.bias);
            let read = image.ask(move |_, memory| {
                Some((layout.size(memory, bias)?, layout.queued(memory, bias)))
            });
            Some((handle, image, bias, read??))
        });
        let (mut queue, is_live) = (None, live.is_some());
        if let Some((handle, image, bias, (size, queued))) = live {
            self.size = Some(size);
            // Threads may have started since the process was last looked at.
            if attached.already_running.is_none()
                && let Ok(mapped) = Modules::read(self.pid, &mut ElfCache::default())
            {
                let running = |tid| {
                    let sp = probes.task(tid)?.registers.sp;
                    let stack = sp..mapped.mapping_at(sp)?.end;
                    Some((tid, self.layout.running(&image.memory, bias, stack)?))
                };
                let threads = handle.threads().into_iter();
                attached.already_running = Some(threads.filter_map(running).collect());
            }
            queue = Some(queued);
        }

        // In this order, work that ends in between is counted late and not twice.
        let pool = probes.pools.drain(&self.slot);
        let workers = probes.workers(threads.slots().copied(), attached.since);
        let at = probes.now();
        let running = workers.iter().filter(|it| it.started != 0);
        let mut running: Vec<_> = running.map(|it| (it.kind, it.started)).collect();
        if let Some(earlier) = &mut attached.already_running {
            earlier.retain(|tid, _| workers.iter().all(|it| it.tid != u64::from(tid.0)));
            running.extend(earlier.values().map(|&kind| (kind, attached.since)));
        }
        let Some(size) = self.size.or(Some(pool.size).filter(|&size| is_size(size))) else {
            self.ledger.since = at;
            return None;
        };
        let queue = match queue {
            Some(Ok(queue)) => Queue::Read(queue),
            Some(Err(seen)) => Queue::Estimated((pool.queued as i64).max(seen as i64) as u64),
            None => Queue::Gone,
        };
        Some(Reading { at, size, kinds: pool.kinds, running: is_live.then_some(running), queue })
    }

    /// Whether a thread has appeared that serves file work past the pool.
    fn finds_ring(&mut self, handle: &Handle) -> bool {
        let before = std::mem::replace(&mut self.named, handle.threads().into_iter().collect());
        let mut names = self.named.difference(&before).filter_map(|&tid| handle.thread_name(tid));
        names.any(|name| name.starts_with(RING_THREAD))
    }
}

impl Target {
    /// Writes the `threadpool` Record of the interval that ends now, if there is a pool.
    pub fn write_pool(&mut self, probes: &Probes, journal: &mut Journal) -> Option<()> {
        self.announced.as_ref()?;
        let watch = self.libuv.as_mut()?.pool.as_mut().ok()?;
        let began = watch.ledger.since;
        let live = self.handle.as_ref().zip(self.image.as_ref());
        if let Some(record) = watch.interval(probes, &self.threads, live) {
            journal.write(began, Body::Threadpool(record));
        }
        let has_changed = std::mem::take(&mut self.threads.have_changed);
        if (has_changed || watch.named.is_empty()) && watch.finds_ring(self.handle.as_ref()?) {
            self.limit(LimitKind::PoolBypassed, RING_LIMIT);
            self.announce(journal, probes.now());
        }
        Some(())
    }
}
