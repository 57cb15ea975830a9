//! The uprobes of one process that come and go with what they cost.

use loopscope_common::account::Phase;
use loopscope_common::activity::Counts;
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Rules;
use loopscope_common::wire::cookie;

use super::journal::Journal;
use super::target::Target;
use crate::probe::{Links, Point, Probes, prices};
use crate::process::Handle;
use crate::record::{self, LimitKind};
use crate::runtime::libuv::{Layout, PointKind};
use crate::runtime::markers;

/// The share of the budget over which the marker goes, where libuv's count can stand in for it and
/// where nothing can. It comes back at a third of that.
const MARKER_SHARES: [f64; 2] = [0.2, 0.6];
/// How long it must have been affordable before it comes back, and how long it stays once a stretch
/// has needed it.
const CALM_NS: u64 = 1_000_000_000;
const HOLD_NS: u64 = 250_000_000;
const POOL_SHARE: f64 = 0.3;
const POOL_PAUSE_NS: u64 = 10_000_000_000;
const POOL_GAPS: &str = "Thread pool figures have gaps: at this rate of work their uprobes cost \
                         more than --overhead allows.";
/// A marker that misses this many of the loop's waits is in a function that the loop does not use.
const MISSES: u64 = 8;

#[derive(Default)]
pub struct Gear {
    /// What the process's threads have done in the governor's current window.
    pub usage: Counts,
    /// The passes of its loops in that window.
    pub passes: u64,
    /// The CPU time that it has used since its last turn at the phase uprobes.
    pub unsampled_ns: u64,
    /// How many other traced processes have their uprobes in the same file.
    pub others: u64,
    phases: Option<Links>,
    marker: Option<Marker>,
    /// When the marker was last found too dear, for as long as it is off for that.
    dear_at: Option<u64>,
    demanded_at: u64,
    marker_misses: u64,
    has_marker_hit: bool,
    pool_hits: u64,
    pool_paused_at: Option<u64>,
}

struct Marker {
    /// The waits of the loops that libuv does not run, and whether each could be marked.
    waits: Vec<(WaitKind, bool)>,
    in_libuv: bool,
    _links: Vec<Links>,
}

/// The points of a libuv layout that are of use, each with its cookie.
fn points(layout: &Layout, cookie: impl Fn(PointKind) -> Option<u64>) -> Vec<Point> {
    let point = |it: &crate::runtime::libuv::Point| {
        Some(Point { program: "libuv_phase", address: it.address, cookie: cookie(it.kind)? })
    };
    layout.points.iter().filter_map(point).collect()
}

/// The uprobes that stay on: they fire when a loop starts and when it ends.
pub fn anchors(layout: &Layout) -> Vec<Point> {
    points(layout, |kind| match kind {
        PointKind::RunEntry => Some(cookie::RUN_ENTRY),
        PointKind::RunReturn => Some(cookie::RUN_RETURN | Phase::Outside as u64),
        _ => None,
    })
}

impl Gear {
    /// Drops what was attached to a libuv or a libc that the process no longer has.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    pub fn flags(&self) -> u32 {
        (if self.phases.is_none() { Rules::NO_PHASES } else { 0 })
            | (if self.marker.is_none() { Rules::NO_MARKER } else { 0 })
    }

    /// Whether the marker sees every pass of a loop: libuv's, or one with this wait.
    pub fn marks(&self, is_libuv: bool, wait: WaitKind) -> bool {
        self.marker.as_ref().is_some_and(|marker| match is_libuv {
            true => marker.in_libuv,
            false => marker.waits.contains(&(wait, true)) && !self.is_marker_astray(),
        })
    }

    fn is_marker_astray(&self) -> bool {
        !self.has_marker_hit && self.marker_misses >= MISSES
    }

    /// What `Target::settle_costs` has decided that bears on the marker.
    pub fn verdicts(&self) -> [bool; 2] {
        [self.dear_at.is_some(), self.is_marker_astray()]
    }

    /// A long stretch needs the marker, whatever it costs. Returns whether it was off.
    pub fn demand_marker(&mut self, now: u64) -> bool {
        self.demanded_at = now;
        self.dear_at.take().is_some()
    }
}

impl Target {
    pub fn counts_passes(&self) -> bool {
        self.libuv.as_ref().is_some_and(|libuv| libuv.counts_passes)
    }

    /// Names the file that has its uprobes. Processes that run one program have one libc as well.
    pub fn probed_file(&self) -> Option<usize> {
        let program = || Some(&self.image.as_ref()?.modules.executable()?.elf);
        let elf = self.libuv.as_ref().map(|libuv| &libuv.elf).or_else(program)?;
        Some(std::sync::Arc::as_ptr(elf).addr())
    }

    /// Attaches and detaches to suit the level. `waits` are those of the loops that libuv does not
    /// run; `None` means that no marker is wanted. Returns whether anything changed.
    pub fn equip(
        &mut self,
        probes: &mut Probes,
        has_phases: bool,
        waits: Option<&[WaitKind]>,
    ) -> bool {
        let before = self.gear.flags();
        let libuv = self.libuv.as_ref().filter(|libuv| libuv.uprobes.is_ok());
        // Uprobes are scoped by pid, which may have gone to another process.
        let is_alive = || self.handle.as_ref().is_some_and(Handle::is_alive);
        let mut attach = |cookie: fn(PointKind) -> Option<u64>| {
            let points = points(&libuv.filter(|_| is_alive())?.layout, cookie);
            probes
                .attach_uprobes(self.pid, &libuv?.elf, &points)
                .ok()
                .filter(|_| !points.is_empty())
        };
        if !has_phases {
            self.gear.phases = None;
        } else if self.gear.phases.is_none() {
            self.gear.phases = attach(|kind| match kind {
                PointKind::Entry(phase) => Some(cookie::ENTRY | Phase::from(phase) as u64),
                PointKind::Inside(phase) => Some(cookie::INSIDE | Phase::from(phase) as u64),
                _ => None,
            });
        }
        let waits = waits
            .filter(|waits| self.gear.dear_at.is_none() && (libuv.is_some() || !waits.is_empty()));
        let Some(waits) = waits else {
            self.gear.marker = None;
            return self.gear.flags() != before;
        };
        let marker = self.gear.marker.get_or_insert_with(|| {
            let links = attach(|kind| {
                (kind == PointKind::Entry(record::Phase::Poll)).then_some(cookie::MARKER)
            });
            Marker {
                waits: Vec::new(),
                in_libuv: links.is_some(),
                _links: links.into_iter().collect(),
            }
        });
        for &wait in waits {
            if let Some(image) =
                self.image.as_ref().filter(|_| marker.waits.iter().all(|&(known, _)| known != wait))
                && is_alive()
            {
                let places = image.ask(move |modules, _| markers::find(modules, wait));
                let places = places.unwrap_or_default();
                let count = marker._links.len();
                for places in places.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.0, &b.0)) {
                    let point = |&(_, address): &_| Point {
                        program: "wait_marker",
                        address,
                        cookie: wait as u64,
                    };
                    let points: Vec<_> = places.iter().map(point).collect();
                    marker._links.extend(probes.attach_uprobes(self.pid, &places[0].0, &points));
                }
                marker.waits.push((wait, marker._links.len() > count));
            }
        }
        self.gear.flags() != before
    }

    /// Ends a window of the governor's, and returns the share of the process's time that tracing
    /// took. Given a budget, it gives up what does not fit.
    pub fn settle_costs(
        &mut self,
        probes: &mut Probes,
        journal: &mut Journal,
        window_ns: u64,
        budget: Option<f64>,
    ) -> f64 {
        let (now, usage) = (probes.now(), std::mem::take(&mut self.gear.usage));
        let (passes, others) = (std::mem::take(&mut self.gear.passes), self.gear.others);
        self.gear.unsampled_ns += usage.cpu_ns;
        let share = |hits: u64| prices::share(hits * prices::uprobe(others), &usage, window_ns);
        let pool = self.libuv.as_ref().and_then(|libuv| libuv.pool.as_ref().ok());
        let all_pool_hits = pool.map_or(0, |pool| pool.hits(probes));
        let pool_hits = all_pool_hits
            .saturating_sub(std::mem::replace(&mut self.gear.pool_hits, all_pool_hits));

        let limit = budget.map(|budget| budget * MARKER_SHARES[usize::from(!self.counts_passes())]);
        let gear = &mut self.gear;
        gear.has_marker_hit |= usage.marker_hits > 0;
        if gear.marker.is_some() {
            gear.marker_misses += usage.unseen_waits + usage.waiting_ticks;
        }
        // Without a marker, sleeps are the passes that are known of.
        let cost = share(passes.max(usage.unseen_waits));
        let is_dear = limit
            .is_some_and(|limit| cost > if gear.dear_at.is_some() { limit / 3.0 } else { limit });
        if is_dear && now >= gear.demanded_at + HOLD_NS {
            gear.dear_at = Some(now);
        }
        gear.dear_at.take_if(|at| now >= *at + CALM_NS);

        let is_pool_dear = budget.is_some_and(|budget| share(pool_hits) > budget * POOL_SHARE);
        if is_pool_dear && self.gear.pool_paused_at.is_none() {
            self.write_pool(probes, journal);
            self.limit(LimitKind::PoolGaps, POOL_GAPS);
            self.announce(journal, now);
            self.gear.pool_paused_at = Some(now);
        }
        if let Some(pool) = self.libuv.as_mut().and_then(|libuv| libuv.pool.as_mut().ok()) {
            match self.gear.pool_paused_at {
                Some(at) if now < at + POOL_PAUSE_NS => pool.detach(probes),
                Some(_) if !self.handle.as_ref().is_some_and(Handle::is_alive) => {}
                Some(_) => self.gear.pool_paused_at = pool.attach(probes).err().map(|_| now),
                None => {}
            }
        }
        // In the daemon no other process has phase uprobes while this one has.
        let others = [if probes.takes_turns() { 0 } else { others }, others];
        prices::share(prices::target_ns(&usage, pool_hits, others), &usage, window_ns)
    }
}
