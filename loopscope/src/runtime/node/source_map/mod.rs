//! Rewrites JavaScript frames to the file, line, column and name that their author wrote, and says
//! whose code each is. The maps that were used last are kept.

mod align;
mod bundlers;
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
use std::sync::Arc;

use crate::record::{Frame, Generated, Language, Limit, LimitKind, LoadedText, Pid};
use find::Finder;
use map::Map;

const MOST_BYTES: usize = 96 << 20;
const MOST_SCRIPTS: usize = 2048;
const MOST_LIMITS: usize = 8;
const MOST_NAMES: usize = 1024;

/// A script's map, if it has one, or why it has none that can be used.
type Outcome = Result<Option<Map>, Limit>;
/// A script's path, and its `Frame::loaded`.
type Script = (String, Option<LoadedText>);

pub struct SourceMaps {
    finder: Finder,
    /// Each script's map, and the turn in which it was last used. Most scripts have none, so a map
    /// is boxed to keep their entries small.
    known: HashMap<Script, (Option<Box<Map>>, u64)>,
    turn: u64,
    limits: BTreeSet<Limit>,
    /// The names that a minifier has dropped, by the original file and the place in it.
    dropped_names: HashMap<(Option<String>, Arc<Generated>), Option<String>>,
}

impl SourceMaps {
    /// Opens the process's root, and reads nothing yet.
    pub fn new(pid: Pid, directories: &[PathBuf]) -> Self {
        let finder = Finder::new(pid, directories);
        let (known, turn, limits, dropped_names) = Default::default();
        Self { finder, known, turn, limits, dropped_names }
    }

    /// Rewrites the frames that have a map: that of the loaded text, or else that of the file.
    pub fn apply(&mut self, frames: &mut [Frame]) {
        self.turn += 1;
        // One script after another, as its map may push the last one out.
        let mut frames = Vec::from_iter(frames);
        frames.sort_by(|a, b| a.file.cmp(&b.file));
        for frame in frames {
            self.place(frame);
            let enclosing = frame.enclosing.take().filter(|_| frame.package.is_none());
            if let Some(enclosing) = enclosing.filter(|_| frame.name.is_none()) {
                frame.name =
                    self.name_around(frame, &enclosing).map(|it| format!("callback in {it}"));
            }
        }
    }

    /// Which maps could not be used, and why.
    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter()
    }

    fn place(&mut self, frame: &mut Frame) {
        let of_loaded = frame.loaded.take().and_then(|loaded| self.rewrite(frame, Some(loaded)));
        let was_minified = of_loaded.or_else(|| self.rewrite(frame, None)) == Some(true);
        bundlers::unwrap_function_node(frame);
        frame.package = bundlers::package(frame);
        // A function that begins with its script is a module's wrapper.
        let may_have_name =
            frame.is_anonymous() && frame.package.is_none() && frame.defined_at != Some((1, 1));
        if let Some(generated) = frame.generated.clone().filter(|_| was_minified && may_have_name) {
            if self.dropped_names.len() >= MOST_NAMES {
                self.dropped_names.clear();
            }
            let known = self.dropped_names.entry((frame.file.clone(), generated));
            frame.name = known.or_insert_with(|| self.finder.declared_name(frame)).clone();
        }
    }

    /// A minifier moves a function into its only caller, so the original must have it there too.
    fn name_around(&mut self, frame: &Frame, enclosing: &[Frame]) -> Option<String> {
        let begins = |it: &Frame| it.generated.as_ref().map_or(it.defined_at, |it| it.begins);
        let (inner, line) = (begins(frame)?, frame.line.unwrap_or(0));
        enclosing.iter().cloned().find_map(|mut outer| {
            self.place(&mut outer);
            let holds_it = outer.file == frame.file
                && begins(&outer)? <= inner
                && inner.0.max(line) <= outer.line?;
            if outer.is_anonymous() { outer.name } else { outer.function }.filter(|_| holds_it)
        })
    }

    /// If there is a map, gives whether its script is minified.
    fn rewrite(&mut self, frame: &mut Frame, loaded: Option<LoadedText>) -> Option<bool> {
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
        let map = map.as_ref()?;
        map.rewrite(&script.0, frame);
        Some(map.is_minified)
    }

    fn note(&mut self, limit: Limit) {
        let fits = self.limits.len() < MOST_LIMITS || self.limits.contains(&limit);
        let more = || LimitKind::SourceMaps.because("More source maps could not be used.");
        self.limits.insert(if fits { limit } else { more() });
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
    let is_generated = frame.language == Language::Javascript && frame.generated.is_none();
    paths::of_script(frame.file.as_deref().filter(|_| is_generated)?)
}
