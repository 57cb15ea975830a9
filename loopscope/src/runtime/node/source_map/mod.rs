//! Rewrites JavaScript frames to the file, line, column and name that their author wrote. The maps
//! that were used last are kept.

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

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use crate::record::{Frame, Language, LoadedText, Pid};
use find::Finder;
use map::Map;

const MOST_BYTES: usize = 96 << 20;
const MOST_SCRIPTS: usize = 2048;
const MOST_LIMITS: usize = 8;

/// A script's map, if it has one, or the sentence that says why it cannot be used.
type Outcome = Result<Option<Map>, String>;
/// A script's path, and its `Frame::loaded`.
type Script = (String, Option<LoadedText>);

pub struct SourceMaps {
    finder: Finder,
    /// Each script's map, and the turn in which it was last used. Most scripts have none, so a map
    /// is boxed to keep their entries small.
    known: HashMap<Script, (Option<Box<Map>>, u64)>,
    turn: u64,
    limits: BTreeSet<String>,
}

impl SourceMaps {
    /// Opens the process's root, and reads nothing yet.
    pub fn new(pid: Pid, directories: &[PathBuf]) -> Self {
        let finder = Finder::new(pid, directories);
        Self { finder, known: HashMap::new(), turn: 0, limits: BTreeSet::new() }
    }

    /// Rewrites the frames that have a map: that of the loaded text, or else that of the file.
    pub fn apply(&mut self, frames: &mut [Frame]) {
        self.turn += 1;
        // One script after another, as its map may push the last one out.
        let mut frames = Vec::from_iter(frames);
        frames.sort_by(|a, b| a.file.cmp(&b.file));
        for frame in &mut frames {
            frame.loaded.take().and_then(|loaded| self.rewrite(frame, Some(loaded)));
        }
        for frame in frames {
            self.rewrite(frame, None);
        }
    }

    /// Which maps could not be used, and why: one sentence each.
    pub fn limits(&self) -> impl Iterator<Item = &String> {
        self.limits.iter()
    }

    fn rewrite(&mut self, frame: &mut Frame, loaded: Option<LoadedText>) -> Option<()> {
        let script = (script_of(frame)?, loaded);
        if !self.known.contains_key(&script) {
            let outcome = match &script {
                (path, Some(loaded)) => self.finder.map_of_loaded(path, loaded),
                (path, None) => self.finder.map_of(path),
            };
            let map = outcome.map_err(|limit| self.note(limit)).ok().flatten();
            self.keep(script.clone(), map);
        }
        let (map, used) = self.known.get_mut(&script)?;
        *used = self.turn;
        map.as_ref()?.rewrite(frame);
        Some(())
    }

    fn note(&mut self, limit: String) {
        let fits = self.limits.len() < MOST_LIMITS || self.limits.contains(&limit);
        self.limits.insert(if fits { limit } else { "More source maps could not be used.".into() });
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
