//! Keeps the traced processes in step with the selection. The probes report each process that
//! forks, execs, is renamed or changes its cgroup; a sweep finds those that make a loop much later.

use std::collections::{BTreeMap, BTreeSet};

use super::candidates::{Candidate, Candidates, Names};
use super::cgroups::View;
use super::log::Log;
use super::selection::Facts;
use super::settings::Settings;
use crate::process::procfs::{discovery, status};
use crate::process::{Handle, identity};
use crate::record::{Identity, Pid};
use crate::trace::Control;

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
    candidates: Candidates,
    traced: BTreeMap<Pid, Facts>,
    /// Selected, but past a limit.
    untraced: BTreeMap<Pid, Facts>,
    /// Those that the probes have had no room for, each of which is said once.
    refused: BTreeSet<Pid>,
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
            candidates: Candidates::default(),
            traced: BTreeMap::new(),
            untraced: BTreeMap::new(),
            refused: BTreeSet::new(),
            named: 0,
            swept_at: None,
            lost_notices: 0,
            must_check: true,
        }
    }

    /// The settings have changed.
    pub fn start_over(&mut self) {
        (self.swept_at, self.must_check) = (None, true);
        self.candidates.forget();
    }

    /// How many processes are traced, and how many more would be but for a limit.
    pub fn counts(&self, trace: &Control<'_>) -> (usize, usize) {
        let is_retried = |pid: &&Pid| self.traced.contains_key(pid) && trace.is_adopting(**pid);
        let retried = self.refused.iter().filter(is_retried).count();
        (self.traced.len() - retried, self.untraced.len() + retried)
    }

    pub fn unmatched<'a>(&self, settings: &'a Settings) -> Vec<(String, Option<&'a str>)> {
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

    pub fn step(&mut self, trace: &mut Control<'_>, settings: &Settings) {
        let now = trace.now();
        let (notices, lost_notices) = trace.notices();
        notices.into_iter().for_each(|pid| self.schedule(pid, now + PAUSES_NS[0], 1));
        for (candidate, names) in self.candidates.take_answers(settings) {
            let (pid, pauses) = (candidate.handle.pid(), candidate.pauses);
            let next = self.decide(candidate, names, trace, settings);
            self.plan(pid, next, pauses, now);
        }
        for pid in trace.take_refused() {
            if let Some(facts) = self.traced.remove(&pid).filter(|_| Handle::open(pid).is_ok()) {
                let why = "the probes have no room for its threads; narrow the selection";
                if self.refused.insert(pid) {
                    self.say_untraced(pid, &identity::describe::by_procfs(pid), why);
                }
                self.untraced.insert(pid, facts);
                self.schedule(pid, now + LEAST_SWEEP_GAP_NS, PAUSES_NS.len());
            }
        }
        let gap_ns =
            if lost_notices > self.lost_notices { LEAST_SWEEP_GAP_NS } else { SWEEP_GAP_NS };
        if self.swept_at.is_none_or(|at| now >= at + gap_ns) {
            // After a start or a loss, a process may be only just starting.
            let is_routine = self.swept_at.is_some() && gap_ns == SWEEP_GAP_NS;
            for pid in status::all_pids().filter(|&pid| !is_routine || !trace.traces(pid)) {
                self.schedule(pid, now, if is_routine { PAUSES_NS.len() } else { 0 });
            }
            (self.swept_at, self.lost_notices, self.named) = (Some(now), lost_notices, 0);
        }
        while let Some(&(due, pid)) = self.queue.first().filter(|(due, _)| *due <= now) {
            if trace.now() >= now + WORK_NS {
                return;
            }
            self.queue.remove(&(due, pid));
            let pauses = self.waiting.remove(&pid).map_or(0, |(_, pauses)| pauses);
            let next = self.look(pid, pauses, trace, settings);
            self.plan(pid, next, pauses, now);
        }
        if self.candidates.is_empty() && std::mem::take(&mut self.must_check) {
            if let Some(limit) = self.cgroups.limit.as_ref().filter(|_| settings.has_cgroups()) {
                self.log.say(format!("warning: {limit}"));
            }
            for (selector, name) in self.unmatched(settings) {
                let why = match name {
                    Some(name) => settings.selection.explain_miss(name, &self.cgroups),
                    None => "a process needs a loop, and a match for each kind of selector".into(),
                };
                self.log.say(format!(
                    "warning: {selector} matches no process that is selected at present; {why}. `loopscope list` shows those that run"
                ));
            }
        }
    }

    fn plan(&mut self, pid: Pid, next: Recheck, pauses: usize, now: u64) {
        if let (Recheck::Later, Some(pause_ns)) = (next, PAUSES_NS.get(pauses)) {
            self.schedule(pid, now + pause_ns, pauses + 1);
        }
    }

    /// Has the process read, if procfs says that it may be selected.
    fn look(
        &mut self,
        pid: Pid,
        pauses: usize,
        trace: &mut Control<'_>,
        settings: &Settings,
    ) -> Recheck {
        if self.candidates.contains(pid) {
            return Recheck::Later;
        }
        let Some((handle, facts)) = candidate(pid, settings, &self.cgroups) else {
            self.untraced.remove(&pid);
            return self.release(pid, trace);
        };
        if !trace.traces(pid) && !discovery::has_loop(pid) {
            self.untraced.remove(&pid);
            return Recheck::Later;
        }
        self.candidates.ask(Candidate { handle, facts, pauses }, trace.readers(), settings);
        Recheck::Never
    }

    fn decide(
        &mut self,
        candidate: Candidate,
        names: Option<Names>,
        trace: &mut Control<'_>,
        settings: &Settings,
    ) -> Recheck {
        let Candidate { handle, facts, .. } = candidate;
        let (pid, was_untraced) = (handle.pid(), self.untraced.remove(&handle.pid()).is_some());
        let Some(Names { program, identity }) = names.filter(|_| handle.is_alive()) else {
            return self.release(pid, trace);
        };
        if !trace.traces(pid) {
            self.traced.remove(&pid);
            let count = self.traced.len();
            if count >= settings.max_processes {
                if !was_untraced {
                    let why =
                        format!("{count} processes are traced already; raise --max-processes");
                    self.say_untraced(pid, &program, &why);
                }
                self.untraced.insert(pid, facts);
                return Recheck::Never;
            } else if trace.holds(pid) {
                // Its last Records are still to come.
                return Recheck::Later;
            }
            trace.adopt(handle);
        }
        let next = identify(pid, identity, settings.service_of(&facts), trace);
        self.traced.insert(pid, facts);
        next
    }

    /// A process that is exiting stays traced, so that its exit is recorded.
    fn release(&mut self, pid: Pid, trace: &mut Control<'_>) -> Recheck {
        if trace.traces(pid)
            && status::Status::read(pid).is_ok_and(|it| it.field("VmSize").is_some())
        {
            self.traced.remove(&pid);
            trace.release(pid);
        }
        Recheck::Never
    }

    fn say_untraced(&mut self, pid: Pid, program: &str, why: &str) {
        self.named += 1;
        if self.named <= MOST_NAMED {
            self.log.say(format!("process {pid} ({program}) is left untraced: {why}"));
        } else if self.named == MOST_NAMED + 1 {
            self.log.say("more are left untraced; loopscope_untraced_processes counts them".into());
        }
    }

    /// Forgets what has ended, and gives its room to what is waiting.
    pub fn reconcile(&mut self, trace: &mut Control<'_>, settings: &Settings) {
        let before = self.traced.len();
        self.traced.retain(|&pid, _| trace.traces(pid));
        // A thread that starts just as its process is released makes the probes trace it again.
        let unselected: Vec<_> =
            trace.traced().filter(|pid| !self.traced.contains_key(pid)).collect();
        unselected.into_iter().for_each(|pid| trace.release(pid));
        let exists = |pid: &Pid| std::path::Path::new(&format!("/proc/{pid}")).exists();
        self.untraced.retain(|pid, _| exists(pid));
        self.refused.retain(exists);
        let room = settings.max_processes.saturating_sub(self.traced.len());
        let is_due = |pid: &&Pid| self.traced.len() < before || !self.waiting.contains_key(pid);
        let next = self.untraced.keys().filter(is_due);
        for pid in next.take(room).copied().collect::<Vec<_>>() {
            self.schedule(pid, trace.now(), 0);
        }
    }
}

/// Names a traced process. A `service` from the settings wins over what the process shows.
fn identify(
    pid: Pid,
    mut identity: Identity,
    service: Option<&str>,
    trace: &mut Control<'_>,
) -> Recheck {
    // At a reload of an app, a new worker takes over the old one's pid file.
    let app = trace.identity(pid).and_then(|known| known.pm2_app.clone());
    if let Some(app) = app.filter(|_| identity.pm2_app.is_none()) {
        (identity.service, identity.pm2_app) = (app.clone(), Some(app));
    }
    if let Some(service) = service {
        identity.service = service.into();
    }
    let next =
        if identity::may_yet_change(pid, &identity) { Recheck::Later } else { Recheck::Never };
    trace.identify(pid, identity);
    next
}

/// The facts are read again once the pid is held, as it may have gone to another process.
fn candidate(pid: Pid, settings: &Settings, cgroups: &View) -> Option<(Handle, Facts)> {
    settings.selection.look_at(pid, cgroups)?;
    let handle = Handle::open(pid).ok()?;
    let facts = settings.selection.look_at(pid, cgroups)?;
    handle.is_alive().then_some((handle, facts))
}
