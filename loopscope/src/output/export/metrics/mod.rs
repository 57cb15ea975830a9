//! Counters and histograms over all traced processes, from their Records. Processes with the same
//! identity add up, so a series goes on through a restart.

mod families;
mod heaviest;
mod histogram;
pub mod model;
pub mod prometheus;
mod sums;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::record::{Body, Heap, Identity, Interval, LoopId, LoopRef, Pid, Process, Record, Stall};
use model::{Family, Source};
use sums::Sums;

/// Any more share the service `other`.
const MOST_SOURCES: usize = 1000;
/// The length of a container's id in a label, as `docker ps` prints it.
const SHORT_ID: usize = 12;

#[derive(Default)]
pub struct Registry {
    sources: BTreeMap<Arc<Source>, Sums>,
    processes: BTreeMap<Pid, TracedProcess>,
    loops: HashMap<LoopId, LiveLoop>,
}

struct TracedProcess {
    source: Arc<Source>,
    has_exited: bool,
    /// Its unanswered requests, and whether they are stuck.
    waiting: (u32, bool),
}

/// What is known of a loop at present.
#[derive(Default)]
struct LiveLoop {
    pid: Pid,
    utilization: Option<f64>,
    heap: Option<Heap>,
    /// The stall that goes on, without its stacks, and when it was last reported.
    stall: Option<(Stall, Instant)>,
    last_ended: Option<u64>,
    /// Stretches less busy time: see `Sums::add_interval`.
    surplus_ns: i64,
}

impl Registry {
    /// Gives the source of the process that the Record is about.
    pub fn note(&mut self, record: &Record, now: Instant) -> Option<Arc<Source>> {
        if let Body::Process(process) = &record.body {
            self.add_process(process, record);
        }
        let traced = self.processes.get_mut(&record.body.pid()?)?;
        let sums = self.sources.get_mut(&traced.source)?;
        let new = |of: LoopRef| LiveLoop { pid: of.pid, ..LiveLoop::default() };
        match &record.body {
            Body::Interval(interval) => {
                let Interval { of, figures, .. } = &**interval;
                let live = self.loops.entry(of.id).or_insert(new(*of));
                sums.add_interval(figures, of.tid == of.pid.main_thread(), &mut live.surplus_ns);
                (live.utilization, live.heap) = (Some(figures.utilization), figures.heap);
            }
            Body::Stall(stall) => {
                let live = self.loops.entry(stall.of.id).or_insert(new(stall.of));
                if stall.ongoing {
                    let brief =
                        Stall { stack: None, stacks: None, source: None, ..(**stall).clone() };
                    live.stall = Some((brief, now));
                } else {
                    live.stall.take_if(|(open, _)| open.id <= stall.id);
                    if live.last_ended.replace(stall.id) != Some(stall.id) {
                        sums.add_stall(stall);
                    }
                }
            }
            Body::Summary(summary) => {
                let open = self.loops.remove(&summary.of.id).and_then(|live| live.stall);
                open.inspect(|(stall, _)| sums.add_stall(stall));
            }
            Body::Waste(waste) => *sums.waste_ns.entry(waste.kind).or_default() += waste.waste_ns,
            Body::Profile(profile) => sums.add_profile(profile),
            Body::Threadpool(pool) if pool.library.is_none() => sums.add_pool(pool),
            Body::Waiting(it) => {
                traced.waiting = (it.requests * u32::from(it.ongoing), it.is_stuck())
            }
            Body::Exit(exit) => {
                traced.has_exited = true;
                sums.add_exit(exit.reason);
            }
            _ => {}
        }
        Some(traced.source.clone())
    }

    fn add_process(&mut self, process: &Process, record: &Record) {
        let named = |service: &str| Identity { service: service.into(), ..Identity::default() };
        let identity = process.identity.clone().unwrap_or_else(|| named(&process.name));
        let mut source = Source { identity, runtime: process.runtime };
        // Two ids that begin alike would be one series twice, which fails a whole scrape.
        let short = |it: &Source| {
            let container_id =
                it.identity.container_id.as_ref().map(|id| id.chars().take(SHORT_ID).collect());
            (Identity { container_id, ..it.identity.clone() }, it.runtime)
        };
        let mut alike =
            self.sources.keys().filter(|it| it.identity.service == source.identity.service);
        if let Some(known) = alike.find(|known| short(known) == short(&source)) {
            source = Source::clone(known);
        }
        if self.sources.len() >= MOST_SOURCES && !self.sources.contains_key(&source) {
            // A service that runs matters more than one that is waiting to expire.
            let dead = self.sources.iter().filter_map(|(it, sums)| Some((sums.empty_since?, it)));
            match dead.min().map(|(_, oldest)| oldest.clone()) {
                Some(oldest) => _ = self.sources.remove(&oldest),
                None => source.identity = named("other"),
            }
        }
        let entry = self.sources.entry(Arc::new(source));
        let source = entry.key().clone();
        entry.or_insert_with(|| Sums::new(record.time)).empty_since = None;
        let earlier = self.processes.get(&process.pid).filter(|it| !it.has_exited);
        let waiting = earlier.map(|it| it.waiting).unwrap_or_default();
        self.processes.insert(process.pid, TracedProcess { source, has_exited: false, waiting });
    }

    /// Forgets the processes that are no longer `traced`, and sources that have long had none.
    pub fn expire(&mut self, is_traced: impl Fn(Pid) -> bool, after: Duration, now: Instant) {
        let before = self.processes.len();
        self.processes.retain(|&pid, _| is_traced(pid));
        if self.processes.len() < before {
            self.loops.retain(|_, live| self.processes.contains_key(&live.pid));
        }
        let used: HashSet<_> = self.processes.values().map(|it| Arc::as_ptr(&it.source)).collect();
        self.sources.retain(|source, sums| {
            used.contains(&Arc::as_ptr(source))
                || now < *sums.empty_since.get_or_insert(now) + after
        });
    }

    pub fn snapshot(&self, now: Instant) -> Vec<Family> {
        families::of(self, now)
    }
}
