//! Rewrites JavaScript frames to the file, line, column and name that their author wrote. Maps
//! are found and decoded on a thread of their own, and the latest ones are kept.

mod decode;
mod find;
mod map;
pub mod paths;
mod script;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::process::Pid;
use crate::record::{Frame, Language};
use find::Finder;
use map::Map;

/// How long callers may be kept waiting for maps, in each `PATIENCE_PERIOD`.
const PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE_PERIOD: Duration = Duration::from_secs(1);
const MOST_BYTES: usize = 96 << 20;
const MOST_SCRIPTS: usize = 2048;
const MOST_PENDING: usize = 256;
const MOST_LIMITS: usize = 8;

/// A script's map, if it has one, or the sentence that says why it cannot be used.
type Outcome = Result<Option<Map>, String>;
/// Scripts go to the loader's thread, and come back with their maps.
type Loader = (Sender<String>, Receiver<(String, Outcome)>);

pub struct SourceMaps {
    /// Until the first script is asked for, when it moves to the loader's thread.
    finder: Option<Finder>,
    loader: Option<Loader>,
    pending: HashSet<String>,
    /// Each script's map, and the turn in which it was last used.
    known: HashMap<String, (Option<Map>, u64)>,
    turn: u64,
    /// When the period began, and how much of it was spent waiting.
    waited: (Instant, Duration),
    limits: BTreeSet<String>,
}

impl SourceMaps {
    /// Takes hold of the process's root, and reads nothing yet.
    pub fn new(pid: Pid, directories: &[PathBuf]) -> Self {
        Self {
            finder: Some(Finder::new(pid, directories)),
            loader: None,
            pending: HashSet::new(),
            known: HashMap::new(),
            turn: 0,
            waited: (Instant::now(), Duration::ZERO),
            limits: BTreeSet::new(),
        }
    }

    /// Rewrites the frames that have a map. If a map is not ready in time, this changes none and
    /// returns false, so that the caller can try the same frames again.
    pub fn apply(&mut self, frames: &mut [Frame]) -> bool {
        self.turn += 1;
        let mut asked = false;
        for script in frames.iter().filter_map(script_of) {
            match self.known.get_mut(&script) {
                Some((_, used)) => *used = self.turn,
                None => asked |= self.ask_for(script),
            }
        }
        self.collect(asked);
        if frames.iter().filter_map(script_of).any(|script| self.pending.contains(&script)) {
            let late = "Some stalls were reported with generated positions, as source maps were \
                        still being read.";
            self.note(late.into());
            return false;
        }
        for frame in frames {
            if let Some((Some(map), _)) = script_of(frame).and_then(|it| self.known.get(&it)) {
                map.rewrite(frame);
            }
        }
        true
    }

    /// Which maps could not be used, and why: one sentence each.
    pub fn limits(&self) -> Vec<String> {
        self.limits.iter().cloned().collect()
    }

    fn note(&mut self, limit: String) {
        let fits = self.limits.len() < MOST_LIMITS || self.limits.contains(&limit);
        self.limits.insert(if fits { limit } else { "More source maps could not be used.".into() });
    }

    /// Returns whether the loader was given something new to do.
    fn ask_for(&mut self, script: String) -> bool {
        if let Some(finder) = self.finder.take()
            && let Err(error) = self.start_loader(finder)
        {
            self.note(format!("Source maps are not read, as no thread could start: {error}."));
        }
        let Some((requests, _)) = &self.loader else { return false };
        self.pending.len() < MOST_PENDING
            && !self.pending.contains(&script)
            && requests.send(script.clone()).is_ok()
            && self.pending.insert(script)
    }

    fn start_loader(&mut self, mut finder: Finder) -> io::Result<()> {
        let (requests, scripts) = mpsc::channel::<String>();
        // Few decoded maps may wait to be collected, as they do not count towards `MOST_BYTES`.
        let (answers, outcomes) = mpsc::sync_channel(1);
        thread::Builder::new().name("source-maps".into()).spawn(move || {
            scripts.into_iter().try_for_each(|script| {
                let outcome = finder.map_of(&script);
                answers.send((script, outcome)).ok()
            })
        })?;
        self.loader = Some((requests, outcomes));
        Ok(())
    }

    /// Takes what the loader has finished, and with `wait` what it finishes while patience lasts.
    fn collect(&mut self, wait: bool) {
        let began = Instant::now();
        if began - self.waited.0 >= PATIENCE_PERIOD {
            self.waited = (began, Duration::ZERO);
        }
        let patience = if wait { PATIENCE.saturating_sub(self.waited.1) } else { Duration::ZERO };
        while !self.pending.is_empty()
            && let Some((_, outcomes)) = &self.loader
            && let Ok((script, outcome)) =
                outcomes.recv_timeout(patience.saturating_sub(began.elapsed()))
        {
            self.pending.remove(&script);
            let map = outcome.map_err(|limit| self.note(limit)).ok().flatten();
            self.keep(script, map);
        }
        self.waited.1 += began.elapsed();
    }

    fn keep(&mut self, script: String, map: Option<Map>) {
        let bytes = |map: &Option<Map>| map.as_ref().map_or(0, Map::bytes);
        let mut total = bytes(&map) + self.known.values().map(|(it, _)| bytes(it)).sum::<usize>();
        while total > MOST_BYTES || self.known.len() >= MOST_SCRIPTS {
            let oldest = self.known.iter().min_by_key(|(_, (_, used))| used);
            let Some(oldest) = oldest.map(|(script, _)| script.clone()) else { break };
            total -= self.known.remove(&oldest).map_or(0, |(it, _)| bytes(&it));
        }
        self.known.insert(script, (map, self.turn));
    }
}

fn script_of(frame: &Frame) -> Option<String> {
    paths::of_script(frame.file.as_deref().filter(|_| frame.language == Language::Javascript)?)
}
