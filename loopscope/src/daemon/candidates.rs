//! Reads the processes that may be selected, on the readers' threads, as any of them may hang.

use std::collections::BTreeMap;

use super::selection::Facts;
use super::settings::Settings;
use crate::process::Handle;
use crate::process::identity::{self, describe};
use crate::reader::{Lane, Readers, Request};
use crate::record::{Identity, Pid};
use crate::runtime;

#[derive(Clone)]
pub struct Candidate {
    pub handle: Handle,
    pub facts: Facts,
    /// How many pauses it has had since it last changed.
    pub pauses: usize,
}

/// What a selected process is called.
pub struct Names {
    pub program: String,
    pub identity: Identity,
}

type Answer = (Facts, Option<Names>);

#[derive(Default)]
pub struct Candidates {
    /// One that is stuck stays for as long as its process lives, so that this holds no second thread.
    lanes: BTreeMap<Pid, (Handle, Lane<()>)>,
    asked: BTreeMap<Pid, (Candidate, Request<Answer>)>,
}

impl Candidates {
    pub fn is_empty(&self) -> bool {
        self.asked.is_empty()
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.asked.contains_key(&pid)
    }

    /// Drops the answers that are still to come.
    pub fn forget(&mut self) {
        self.asked.clear();
    }

    pub fn ask(&mut self, candidate: Candidate, readers: &Readers, settings: &Settings) {
        let (pid, mut facts) = (candidate.handle.pid(), candidate.facts.clone());
        let selection = settings.selection.clone();
        let binaries = settings.needs_runtime().then(|| readers.binaries.clone());
        let new = || (candidate.handle.clone(), Lane::new((), readers.wake.clone()));
        let request = self.lanes.entry(pid).or_insert_with(new).1.ask(move |()| {
            facts.runtime = binaries.and_then(|binaries| runtime::name_of(pid, &binaries));
            let names = || Names { program: describe::describe(pid), identity: identity::of(pid) };
            let names = selection.matches(&facts).then(names);
            Some((facts, names))
        });
        self.asked.insert(pid, (candidate, request));
    }

    /// Those that have been read or given up on. Only the selected ones have names.
    pub fn take_answers(&mut self, settings: &Settings) -> Vec<(Candidate, Option<Names>)> {
        self.lanes.retain(|_, (handle, lane)| {
            lane.check();
            !lane.is_idle() && (handle.is_alive() || self.asked.contains_key(&handle.pid()))
        });
        let mut answers = Vec::new();
        self.asked.retain(|&pid, (candidate, request)| {
            let Some(answer) = request.take_answer() else { return true };
            let by_procfs =
                || Names { program: describe::by_procfs(pid), identity: identity::by_procfs(pid) };
            let (facts, names) = answer.unwrap_or_else(|_| {
                let facts = &candidate.facts;
                (facts.clone(), settings.selection.matches(facts).then(by_procfs))
            });
            answers.push((Candidate { facts, ..candidate.clone() }, names));
            false
        });
        answers
    }
}
