//! Keeps the traced processes in step with the selection. The probes report each process that
//! forks, execs, is renamed or changes its cgroup; a sweep finds those that make a loop much later.

use std::collections::{BTreeMap, BTreeSet};

use super::cgroups::View;
use super::log::Log;
use super::selection::Facts;
use super::settings::Settings;
use crate::process::identity::describe::describe;
use crate::process::procfs::{discovery, status};
use crate::process::{Handle, errand, identity};
use crate::record::Pid;
use crate::trace::Helm;

const MS: u64 = 1_000_000;
/// The pauses before each look at a process that has no loop yet. Most are gone before the first.
const PAUSES_NS: [u64; 8] =
    [150 * MS, 150 * MS, 200 * MS, 250 * MS, 500 * MS, 1000 * MS, 3000 * MS, 10_000 * MS];
const SWEEP_GAP_NS: u64 = 60_000 * MS;
const LEAST_SWEEP_GAP_NS: u64 = 1000 * MS;
/// How long one tick may look at processes, as stalls are waiting to be followed.
const WORK_NS: u64 = 20 * MS;
const MOST_WAITING: usize = 65_536;
/// How many untraced processes are named between two sweeps.
const MOST_NAMED: usize = 20;

pub struct Discovery {
    log: Log,
    cgroups: View,
    /// By when they are due; and for each, that time and the pauses that it has had.
    queue: BTreeSet<(u64, Pid)>,
    waiting: BTreeMap<Pid, (u64, usize)>,
    traced: BTreeMap<Pid, Facts>,
    /// Selected, but past a limit.
    untraced: BTreeMap<Pid, Facts>,
    named: usize,
    swept_at: Option<u64>,
    lost_notices: u64,
    /// Selectors are checked once the sweep that followed a start or a reload is through.
    must_check: bool,
}

enum Recheck {
    Never,
    Later,
}

impl Discovery {
    pub fn new(log: Log, cgroups: View) -> Self {
        Self {
            log,
            cgroups,
            queue: BTreeSet::new(),
            waiting: BTreeMap::new(),
            traced: BTreeMap::new(),
            untraced: BTreeMap::new(),
            named: 0,
            swept_at: None,
            lost_notices: 0,
            must_check: true,
        }
    }

    /// The settings have changed.
    pub fn start_over(&mut self) {
        (self.swept_at, self.must_check) = (None, true);
    }

    /// How many processes are traced, and how many more would be but for a limit.
    pub fn counts(&self) -> (usize, usize) {
        (self.traced.len(), self.untraced.len())
    }

    pub fn unmatched(&self, settings: &Settings) -> Vec<String> {
        settings.selection.unmatched(self.traced.values().chain(self.untraced.values()))
    }

    fn schedule(&mut self, pid: Pid, due: u64, pauses: usize) {
        let known = self.waiting.get(&pid).copied();
        if known.is_some() || self.waiting.len() < MOST_WAITING {
            let (earlier, had) = known.unwrap_or((due, pauses));
            self.queue.remove(&(earlier, pid));
            self.queue.insert((due.min(earlier), pid));
            self.waiting.insert(pid, (due.min(earlier), pauses.min(had)));
        }
    }

    pub fn step(&mut self, helm: &mut Helm<'_>, settings: &Settings) {
        let now = helm.now();
        for pid in helm.notices() {
            self.schedule(pid, now + PAUSES_NS[0], 1);
        }
        let lost_notices = helm.gauges().lost_notices;
        let gap_ns =
            if lost_notices > self.lost_notices { LEAST_SWEEP_GAP_NS } else { SWEEP_GAP_NS };
        if self.swept_at.is_none_or(|at| now >= at + gap_ns) {
            // After a start or a loss, a process may be only just starting.
            let is_routine = self.swept_at.is_some() && gap_ns == SWEEP_GAP_NS;
            for pid in status::all_pids().filter(|&pid| !is_routine || !helm.traces(pid)) {
                self.schedule(pid, now, if is_routine { PAUSES_NS.len() } else { 0 });
            }
            (self.swept_at, self.lost_notices, self.named) = (Some(now), lost_notices, 0);
        }
        while let Some(&(due, pid)) = self.queue.first().filter(|(due, _)| *due <= now) {
            if helm.now() >= now + WORK_NS {
                return;
            }
            self.queue.remove(&(due, pid));
            let pauses = self.waiting.remove(&pid).map_or(0, |(_, pauses)| pauses);
            if let (Recheck::Later, Some(pause_ns)) =
                (self.look(pid, helm, settings), PAUSES_NS.get(pauses))
            {
                self.schedule(pid, now + pause_ns, pauses + 1);
            }
        }
        if std::mem::take(&mut self.must_check) {
            if let Some(limit) = self.cgroups.limit.as_ref().filter(|_| settings.has_cgroups()) {
                self.log.say(format!("warning: {limit}"));
            }
            for selector in self.unmatched(settings) {
                self.log.say(format!(
                    "warning: {selector} matches no process that is selected at present; a process needs a loop, and a match for each kind of selector. `loopscope list` shows those that run"
                ));
            }
        }
    }

    fn look(&mut self, pid: Pid, helm: &mut Helm<'_>, settings: &Settings) -> Recheck {
        let was_untraced = self.untraced.remove(&pid).is_some();
        let Some((handle, mut facts)) = candidate(pid, settings, &self.cgroups) else {
            return self.release(pid, helm);
        };
        if !helm.traces(pid) && !discovery::has_loop(pid) {
            return Recheck::Later;
        }
        if settings.needs_runtime() {
            facts.runtime = helm.runtime_of(pid);
        }
        if !settings.selection.matches(&facts) {
            return self.release(pid, helm);
        }
        if !helm.traces(pid) {
            self.traced.remove(&pid);
            if self.traced.len() >= settings.max_processes {
                let why = format!(
                    "{} processes are traced already; raise --max-processes",
                    self.traced.len()
                );
                self.leave_untraced(pid, facts, (!was_untraced).then_some(why));
                return Recheck::Never;
            }
            if !helm.adopt(handle) {
                if !helm.holds(pid) && Handle::open(pid).is_ok() {
                    let why =
                        "the probes have no room for its threads; narrow the selection".into();
                    self.leave_untraced(pid, facts, (!was_untraced).then_some(why));
                }
                return Recheck::Later;
            }
        }
        let next = identify(pid, settings.service_of(&facts), helm);
        self.traced.insert(pid, facts);
        next
    }

    /// A process that is exiting stays traced, so that its exit is recorded.
    fn release(&mut self, pid: Pid, helm: &mut Helm<'_>) -> Recheck {
        if helm.traces(pid)
            && status::Status::read(pid).is_ok_and(|it| it.field("VmSize").is_some())
        {
            self.traced.remove(&pid);
            helm.release(pid);
        }
        Recheck::Never
    }

    fn leave_untraced(&mut self, pid: Pid, facts: Facts, why: Option<String>) {
        self.untraced.insert(pid, facts);
        let Some(why) = why else { return };
        self.named += 1;
        if self.named <= MOST_NAMED {
            self.log.say(format!("process {pid} ({}) is left untraced: {why}", describe(pid)));
        } else if self.named == MOST_NAMED + 1 {
            self.log.say("more are left untraced; loopscope_untraced_processes counts them".into());
        }
    }

    /// Forgets what has ended, and gives its room to what is waiting.
    pub fn reconcile(&mut self, helm: &mut Helm<'_>, settings: &Settings) {
        let before = self.traced.len();
        self.traced.retain(|&pid, _| helm.traces(pid));
        // A thread that starts just as its process is released makes the probes trace it again.
        let unselected: Vec<_> =
            helm.traced().filter(|pid| !self.traced.contains_key(pid)).collect();
        unselected.into_iter().for_each(|pid| helm.release(pid));
        self.untraced.retain(|pid, _| std::path::Path::new(&format!("/proc/{pid}")).exists());
        let room = settings.max_processes.saturating_sub(self.traced.len());
        let next = self
            .untraced
            .keys()
            .filter(|pid| self.traced.len() < before || !self.waiting.contains_key(pid));
        for pid in next.take(room).copied().collect::<Vec<_>>() {
            self.schedule(pid, helm.now(), 0);
        }
    }
}

/// Names a traced process. A `service` from the settings wins over what the process shows.
fn identify(pid: Pid, service: Option<&str>, helm: &mut Helm<'_>) -> Recheck {
    let Some(mut identity) = errand::catch(|| identity::of(pid)) else { return Recheck::Never };
    // At a reload of an app, a new worker takes over the old one's pid file.
    let app = helm.identity(pid).and_then(|known| known.pm2_app.clone());
    if let Some(app) = app.filter(|_| identity.pm2_app.is_none()) {
        (identity.service, identity.pm2_app) = (app.clone(), Some(app));
    }
    if let Some(service) = service {
        identity.service = service.into();
    }
    let next =
        if identity::may_yet_change(pid, &identity) { Recheck::Later } else { Recheck::Never };
    helm.identify(pid, identity);
    next
}

/// The facts are read again once the pid is held, as it may have gone to another process.
fn candidate(pid: Pid, settings: &Settings, cgroups: &View) -> Option<(Handle, Facts)> {
    settings.selection.look_at(pid, cgroups)?;
    let handle = Handle::open(pid).ok()?;
    let facts = settings.selection.look_at(pid, cgroups)?;
    handle.is_alive().then_some((handle, facts))
}
