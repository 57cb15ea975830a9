//! Rewrites JavaScript frames to the file, line, column and name that their author wrote. Maps
//! are found and decoded on a thread of their own, and the latest ones are kept.

mod align;
mod decode;
mod find;
#[cfg(any(fuzzing, test))]
#[path = "../../../../../fuzz/targets/internal/source_map.rs"]
pub mod fuzz;
mod map;
pub mod paths;
mod script;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::process::errand;
use crate::record::{Frame, Language, Pid};
use crate::stack::package::package_of;
use find::Finder;
use map::Map;

/// How long callers may be kept waiting for maps, in each `PATIENCE_PERIOD`.
const PATIENCE: Duration = Duration::from_millis(200);
/// How much of that packages may take. A test run loads hundreds that have maps, and a caller that
/// falls behind finds its process gone.
const PACKAGE_PATIENCE: Duration = Duration::from_millis(50);
const PATIENCE_PERIOD: Duration = Duration::from_secs(1);
const MOST_BYTES: usize = 96 << 20;
const MOST_SCRIPTS: usize = 2048;
const MOST_PENDING: usize = 256;
const MOST_LIMITS: usize = 8;

/// A script's map, if it has one, or the sentence that says why it cannot be used.
type Outcome = Result<Option<Map>, String>;
/// A script's path, and its `Frame::loaded`.
type Script = (String, Option<u64>);
/// Scripts go to the loader's thread, and come back with their maps.
type Loader = (Sender<String>, Receiver<(String, Outcome)>);

pub struct SourceMaps {
    /// Until the first script is asked for, when it moves to the loader's thread.
    finder: Option<Finder>,
    for_loaded: Finder,
    loader: Option<Loader>,
    pending: HashSet<String>,
    /// Each script's map, and the turn in which it was last used. Most scripts have none, so a map
    /// is boxed to keep their entries small.
    known: HashMap<Script, (Option<Box<Map>>, u64)>,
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
            for_loaded: Finder::new(pid, &[]),
            loader: None,
            pending: HashSet::new(),
            known: HashMap::new(),
            turn: 0,
            waited: (Instant::now(), Duration::ZERO),
            limits: BTreeSet::new(),
        }
    }

    /// Rewrites the frames that have a map. It returns false if a map was not ready in time, and
    /// the caller can try the same frames again. `text` gives what a frame's `loaded` names.
    pub fn apply<'a>(
        &mut self,
        frames: &mut [Frame],
        text: impl Fn(u64) -> Option<&'a str>,
    ) -> bool {
        self.turn += 1;
        let mut patience = Duration::ZERO;
        for frame in frames.iter_mut() {
            self.apply_loaded(frame, &text);
            let Some(script) = script_of(frame) else { continue };
            let wait = if package_of(&script).is_some() { PACKAGE_PATIENCE } else { PATIENCE };
            if let Some((_, used)) = self.known.get_mut(&(script.clone(), None)) {
                *used = self.turn;
            } else if self.ask_for(script) {
                patience = patience.max(wait);
            }
        }
        self.collect(patience);
        let mut is_complete = true;
        for frame in frames {
            let Some(script) = script_of(frame) else { continue };
            is_complete &= !self.pending.contains(&script);
            if let Some((Some(map), _)) = self.known.get(&(script, None)) {
                map.rewrite(frame);
            }
        }
        if !is_complete {
            let late = "Some stalls were reported with generated positions, as source maps were \
                        still being read.";
            self.note(late.into());
        }
        is_complete
    }

    /// A text from the heap is small and likely the user's, so it does not queue behind packages.
    fn apply_loaded<'a>(&mut self, frame: &mut Frame, text: impl Fn(u64) -> Option<&'a str>) {
        let Some((loaded, script)) = frame.loaded.take().zip(script_of(frame)) else { return };
        let key = (script, Some(loaded));
        if !self.known.contains_key(&key) {
            let map = self.for_loaded.map_of_loaded(&key.0, text(loaded));
            let map = map.map_err(|limit| self.note(limit));
            self.keep(key.clone(), map.ok().flatten());
        }
        if let Some((map, used)) = self.known.get_mut(&key) {
            *used = self.turn;
            if let Some(map) = map {
                map.rewrite(frame);
            }
        }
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
                let outcome = errand::catch(|| finder.map_of(&script)).unwrap_or_else(|| {
                    Err(format!("The source map of {script} ran into a fault in loopscope."))
                });
                answers.send((script, outcome)).ok()
            })
        })?;
        self.loader = Some((requests, outcomes));
        Ok(())
    }

    /// Takes what the loader has finished, and what it finishes while `patience` lasts.
    fn collect(&mut self, patience: Duration) {
        let began = Instant::now();
        if began - self.waited.0 >= PATIENCE_PERIOD {
            self.waited = (began, Duration::ZERO);
        }
        let patience = patience.saturating_sub(self.waited.1);
        while !self.pending.is_empty()
            && let Some((_, outcomes)) = &self.loader
            && let Ok((script, outcome)) =
                outcomes.recv_timeout(patience.saturating_sub(began.elapsed()))
        {
            self.pending.remove(&script);
            let map = outcome.map_err(|limit| self.note(limit)).ok().flatten();
            self.keep((script, None), map);
        }
        self.waited.1 += began.elapsed();
    }

    fn keep(&mut self, script: Script, map: Option<Map>) {
        let map = map.map(Box::new);
        let bytes = |map: &Option<Box<Map>>| map.as_deref().map_or(0, Map::bytes);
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
    let is_generated = frame.language == Language::Javascript && !frame.is_mapped;
    paths::of_script(frame.file.as_deref().filter(|_| is_generated)?)
}
