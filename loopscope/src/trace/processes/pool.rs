//! Follows one process's thread pool: holds its uprobes, and reads it each interval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use loopscope_common::pool::{Cookie, Kind};

use super::target::Target;
use super::threads::Threads;
use crate::analysis::pool::{PoolLedger, Queue, Reading};
use crate::probe::{Point, PoolCounts};
use crate::process::Handle;
use crate::reader::{Libuv, PoolState, Request};
use crate::record::{Body, LimitKind, Threadpool, Tid};
use crate::runtime::libuv::is_size;
use crate::trace::levels::Attachment;
use crate::trace::tracer::Context;

/// libuv does file work through io_uring only with a kernel thread of this name to poll the ring.
const RING_THREAD: &str = "iou-sqp";
const RING_LIMIT: &str = "File work that libuv does through io_uring bypasses the thread pool, \
    and is not in its figures.";
const POOL_PAUSE_NS: u64 = 10_000_000_000;
const POOL_GAPS: &str = "Thread pool figures have gaps: at this rate of work their uprobes cost \
                         more than --overhead allows.";

pub struct TracedPool {
    libuv: Arc<Libuv>,
    counts: Box<dyn PoolCounts>,
    uprobes: Attachment,
    /// `None` while the uprobes are off.
    counting: Option<Counting>,
    /// When the uprobes were found too dear.
    paused_at: Option<u64>,
    /// The hits as of the governor's last window.
    governed_hits: u64,
    request: Request<PoolState>,
    ledger: PoolLedger,
    /// The last that was read.
    size: Option<u32>,
    /// The threads whose names have been looked at.
    named: BTreeSet<Tid>,
}

struct Counting {
    since: u64,
    /// The threads whose work began before the uprobes; `None` until their stacks are read.
    already_running: Option<BTreeMap<Tid, Kind>>,
    /// The hits as of the last interval, and whether nothing had happened since the one before.
    hits: u64,
    was_still: bool,
    rest: Rest,
}

/// What each interval would find for as long as no uprobe fires.
enum Rest {
    Unknown,
    NotStarted,
    Idle(Box<Threadpool>),
}

impl TracedPool {
    /// The error is a sentence for the process's limits.
    pub fn start(cx: &mut Context, target: &Target, libuv: Arc<Libuv>) -> Result<Self, String> {
        let layout = (libuv.pool.as_ref())
            .ok_or("No thread pool figures: its code cannot be found in this libuv.")?;
        let counts = cx.backend.open_pool(target.pid, layout.size_offset).ok_or_else(|| {
            format!(
                "No thread pool figures: only {} pools can be watched at once.",
                cx.backend.room().pools
            )
        })?;
        let mut pool = Self {
            libuv,
            counts,
            uprobes: Attachment::Off,
            counting: None,
            paused_at: None,
            governed_hits: 0,
            request: Request::default(),
            ledger: PoolLedger::new(),
            size: None,
            named: BTreeSet::new(),
        };
        pool.attach(cx, target);
        Ok(pool)
    }

    fn attach(&mut self, cx: &Context, target: &Target) -> Option<()> {
        let points = self.libuv.pool.as_ref()?.points.iter().map(|it| {
            let (step, register, displacement) = (it.step, it.register, it.displacement);
            let cookie = Cookie { pool: self.counts.number(), step, register, displacement };
            Point { program: "libuv_pool", address: it.address, cookie: cookie.pack() }
        });
        let place = (self.libuv.elf.clone(), points.collect());
        self.uprobes =
            Attachment::start(cx, (target.handle.as_ref()?, &target.reader), |_| vec![place]);
        Some(())
    }

    pub fn retry(&mut self, cx: &Context, target: &mut Target) {
        if matches!(self.uprobes, Attachment::Refused(_)) && self.paused_at.is_none() {
            target.status.keep_limits(|kind| kind != LimitKind::NoPool);
            self.attach(cx, target);
        }
    }

    pub fn awaits_answers(&self) -> bool {
        self.uprobes.is_asked() || self.request.is_open()
    }

    pub fn take_answers(&mut self, cx: &mut Context, target: &mut Target, threads: &Threads) {
        if self.uprobes.take_answer() {
            // Counting begins once all are in place, so that no work is seen to start and never end.
            let since = cx.now();
            match &self.uprobes {
                Attachment::Refused(_) if self.paused_at.is_some() => self.paused_at = Some(since),
                Attachment::Refused(why) => {
                    let sentence =
                        format!("No thread pool figures: it could not be given uprobes ({why}).");
                    target.status.limit(LimitKind::NoPool, sentence);
                }
                _ => {
                    self.counts.watch(Some(since));
                    self.ledger.resume(since);
                    let counting = Counting {
                        since,
                        already_running: None,
                        hits: 0,
                        was_still: false,
                        rest: Rest::Unknown,
                    };
                    (self.counting, self.paused_at) = (Some(counting), None);
                }
            }
        }
        if let Some(state) = self.request.take_answer() {
            self.write(cx, target, threads, state.ok());
        }
    }

    /// How often the uprobes have fired since the last call.
    pub fn take_hits(&mut self) -> u64 {
        let hits = self.counts.hits();
        hits.saturating_sub(std::mem::replace(&mut self.governed_hits, hits))
    }

    /// Switches the uprobes off for a while if they are too dear, after a last Record. That leaves the
    /// kernel time to remove them before the next are attached.
    pub fn govern(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        threads: &mut Threads,
        is_dear: bool,
    ) {
        let now = cx.now();
        match self.paused_at {
            None if is_dear => {
                self.paused_at = Some(now);
                self.end_interval(cx, target, threads);
                target.state_limit(cx, LimitKind::PoolGaps, POOL_GAPS, now);
            }
            Some(at) if now >= at + POOL_PAUSE_NS && !self.awaits_answers() => {
                _ = self.attach(cx, target)
            }
            _ => {}
        }
        self.stop_if_paused();
    }

    fn stop_if_paused(&mut self) {
        if self.paused_at.is_some() && !self.request.is_open() && self.counting.take().is_some() {
            self.counts.watch(None);
            self.uprobes = Attachment::Off;
        }
    }

    /// Begins the Record of the interval that ends now. Most pools are idle, and are then not read again.
    pub fn end_interval(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        threads: &mut Threads,
    ) -> Option<()> {
        (target.status.is_announced() && !self.request.is_open()).then_some(())?;
        let (now, hits, have_changed) = (cx.now(), self.counts.hits(), threads.take_changed());
        if (have_changed || self.named.is_empty())
            && target.handle.as_ref().is_some_and(|it| self.finds_ring(it))
        {
            target.state_limit(cx, LimitKind::PoolBypassed, RING_LIMIT, now);
        }
        let counting = self.counting.as_mut()?;
        counting.was_still = std::mem::replace(&mut counting.hits, hits) == hits && !have_changed;
        match &counting.rest {
            Rest::NotStarted if counting.was_still => self.ledger.since = now,
            Rest::Idle(record) if counting.was_still => {
                let began = std::mem::replace(&mut self.ledger.since, now);
                let duration_ns = now.saturating_sub(began).max(1);
                cx.journal.write(
                    began,
                    Body::Threadpool(Box::new(Threadpool {
                        duration_ns,
                        ..Threadpool::clone(record)
                    })),
                );
            }
            _ if target.program.is_none() || threads.is_empty() => {
                _ = self.write(cx, target, threads, None)
            }
            _ => {
                let unread = threads.ids().filter(|_| counting.already_running.is_none());
                self.request =
                    target.reader.pool(self.libuv.clone(), unread.map(|(_, tid)| tid).collect());
            }
        }
        Some(())
    }

    fn write(
        &mut self,
        cx: &mut Context,
        target: &Target,
        threads: &Threads,
        state: Option<PoolState>,
    ) -> Option<()> {
        let (began, reading) = (self.ledger.since, self.read(cx, threads, state));
        let record = reading.map(|reading| Box::new(self.ledger.interval(target.pid, &reading)));
        let is_idle = |Threadpool { work, queued_estimated, .. }: &Threadpool| {
            (work.busy_now, work.queued, work.completed) == (Some(0), Some(0), 0)
                && work.busy == 0.0
                && !queued_estimated
        };
        let counting = self.counting.as_mut()?;
        counting.rest = match &record {
            None => Rest::NotStarted,
            Some(record) if counting.was_still && is_idle(record) => Rest::Idle(record.clone()),
            Some(_) => Rest::Unknown,
        };
        self.stop_if_paused();
        cx.journal.write(began, Body::Threadpool(record?));
        Some(())
    }

    /// `None` while the uprobes are off, or the pool has never started.
    fn read(
        &mut self,
        cx: &Context,
        threads: &Threads,
        state: Option<PoolState>,
    ) -> Option<Reading> {
        let counting = self.counting.as_mut()?;
        let queued = state.map(|state| {
            self.size = Some(state.size);
            counting.already_running.get_or_insert(state.running);
            state.queued
        });
        // In this order, work that ends in between is counted late and not twice.
        let pool = self.counts.take();
        let workers: Vec<_> = threads
            .ids()
            .filter_map(|(slot, _)| self.counts.worker(slot, counting.since))
            .collect();
        let at = cx.now();
        let running = workers.iter().filter(|it| it.started != 0);
        let mut running: Vec<_> = running.map(|it| (it.kind, it.started)).collect();
        if let Some(earlier) = &mut counting.already_running {
            earlier.retain(|tid, _| workers.iter().all(|it| it.tid != u64::from(tid.0)));
            running.extend(earlier.values().map(|&kind| (kind, counting.since)));
        }
        let Some(size) = self.size.or(Some(pool.size).filter(|&size| is_size(size))) else {
            self.ledger.since = at;
            return None;
        };
        let running = queued.is_some().then_some(running);
        let queue = match queued {
            Some(Ok(queue)) => Queue::Read(queue),
            Some(Err(seen)) => Queue::Estimated((pool.queued as i64).max(seen as i64) as u64),
            None => Queue::Gone,
        };
        Some(Reading { at, size, kinds: pool.kinds, running, queue })
    }

    /// Whether a thread has appeared that serves file work past the pool.
    fn finds_ring(&mut self, handle: &Handle) -> bool {
        let before = std::mem::replace(&mut self.named, handle.threads().into_iter().collect());
        let mut names = self.named.difference(&before).filter_map(|&tid| handle.thread_name(tid));
        names.any(|name| name.starts_with(RING_THREAD))
    }
}
