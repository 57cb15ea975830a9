//! Finds a script's map: in the script, where its last comment says, beside it, or under a
//! `--source-maps` directory, in that order. No URL is ever fetched.

use std::path::{Path, PathBuf};

use data_encoding::BASE64_NOPAD;
use percent_encoding::percent_decode_str;

use super::align::align;
use super::map::Map;
use super::{Outcome, bundlers, decode, paths, script};
use crate::process::files::{Files, Unread};
use crate::record::{Frame, LimitKind, LoadedText, Pid};
use crate::stack::package::is_own;

/// For a map, and for a script, which may hold one.
const LARGEST_FILE: u64 = 64 << 20;
/// For a file that a loaded text is compared with.
const LARGEST_ORIGINAL: u64 = 2 << 20;

pub struct Finder {
    target: Result<Files, String>,
    directories: Vec<Files>,
}

impl Finder {
    pub fn new(pid: Pid, directories: &[PathBuf]) -> Self {
        Self {
            target: Files::of(pid).map_err(|error| error.to_string()),
            directories: directories.iter().flat_map(|it| Files::under(it)).collect(),
        }
    }

    /// The map for the text that a script was loaded with, which its file may not have.
    pub fn map_of_loaded(&mut self, script: &str, loaded: &LoadedText) -> Outcome {
        let unusable = |why: String| {
            LimitKind::SourceMaps.because(format!("{script} is shown as it was loaded, as {why}."))
        };
        let text = &*loaded.text().ok_or_else(|| unusable("its text was not kept".into()))?;
        if let Some(url) =
            script::map_url(script::unwrapped(text)).filter(|it| it.starts_with("data:"))
        {
            let map = inline(url).map_err(|why| why.to_string());
            let map = map.and_then(|bytes| Ok(decode::decode(&bytes, script, Some(text))?));
            return map.map(Some).map_err(|why| unusable(format!("its inline map {why}")));
        }
        match self.read(script, LARGEST_ORIGINAL) {
            Ok(file) if text.as_bytes().starts_with(&file) => Ok(None),
            Ok(file) => Ok(Some(align(script, text, &crate::text::decode(&file).text))),
            // Its lines are not those of the file that it is named after.
            Err(_) if paths::needs_compiling(script) => Ok(Some(align(script, text, ""))),
            Err(Unread::Missing) => Ok(None),
            Err(why) => Err(unusable(format!("the file {why}"))),
        }
    }

    pub fn map_of(&mut self, script: &str) -> Outcome {
        let mut search = Search { script, text: None, obstacle: None };
        match self.read(script, LARGEST_FILE) {
            Ok(bytes) => search.text = Some(crate::text::decode(&bytes).text.into()),
            Err(Unread::Missing) => {}
            Err(why) => search.obstacle = Some(format!("the script {why}")),
        }
        let map = self.search(&mut search);
        let is_built = |text: &str| script::is_minified(text) || bundlers::loads_chunks(text);
        let minified = search.text.filter(|text| is_own(script) && is_built(text));
        match (map, search.obstacle, minified) {
            (None, Some(obstacle), _) => Err(LimitKind::SourceMaps.because(format!(
                "{script} is shown without a source map, as {obstacle}; \
                 give a directory with its map to --source-maps."
            ))),
            (None, None, Some(text)) => {
                Err(LimitKind::Minified.because(bundlers::hint(script, &text)))
            }
            (map, ..) => Ok(map),
        }
    }

    /// The name that a mapped frame's function has in its original file.
    pub fn declared_name(&mut self, frame: &Frame) -> Option<String> {
        let (line, column) = frame.generated.as_ref()?.begins?;
        let file =
            paths::of_original(frame).iter().find_map(|it| self.read(it, LARGEST_ORIGINAL).ok())?;
        let text = crate::text::decode(&file).text;
        script::declared_name(text.lines().nth(line.checked_sub(1)? as usize)?, column)
            .map(Into::into)
    }

    fn search(&mut self, search: &mut Search) -> Option<Map> {
        let script = search.script;
        let mut places = vec![format!("{script}.map")];
        match search.text.as_deref().and_then(script::map_url) {
            Some(url) if url.starts_with("data:") => {
                let bytes = inline(url);
                if let Some(map) = search.attempt("its inline map", script, bytes) {
                    return Some(map);
                }
            }
            Some(url) if url.len() <= paths::LONGEST => match paths::of_map(script, url) {
                Some(path) => places.insert(0, path),
                None => {
                    let path = paths::url_path(url);
                    let name = path.rsplit('/').next().unwrap_or_default();
                    places.insert(0, paths::beside(script, name));
                    search.obstacle = Some("its map is at a URL, and none is fetched".into());
                }
            },
            _ => {}
        }
        places.dedup();
        for place in &places {
            if let Some(map) = search.attempt(place, place, self.read(place, LARGEST_FILE)) {
                return Some(map);
            }
        }
        for place in &places {
            for tail in paths::tails(place) {
                for directory in &mut self.directories {
                    let bytes = directory.read(Path::new(&tail), LARGEST_FILE);
                    if let Some(map) = search.attempt(&tail, place, bytes) {
                        return Some(map);
                    }
                }
            }
        }
        None
    }

    fn read(&mut self, path: &str, limit: u64) -> Result<Vec<u8>, Unread> {
        let files = self.target.as_mut().map_err(|why| Unread::Failed(why.clone()))?;
        files.read(Path::new(path), limit)
    }
}

struct Search<'a> {
    script: &'a str,
    text: Option<String>,
    /// Why the last map that exists could not be used. A missing one is no obstacle: many
    /// packages name a map that they do not ship.
    obstacle: Option<String>,
}

impl Search<'_> {
    /// `place` is where the map was when it was built, which its sources are relative to.
    fn attempt(&mut self, name: &str, place: &str, bytes: Result<Vec<u8>, Unread>) -> Option<Map> {
        let map = match bytes {
            Ok(bytes) => decode::decode(&bytes, place, self.text.as_deref()).map_err(String::from),
            Err(Unread::Missing) => return None,
            Err(why) => Err(why.to_string()),
        };
        map.map_err(|why| self.obstacle = Some(format!("{name} {why}"))).ok()
    }
}

pub fn inline(url: &str) -> Result<Vec<u8>, Unread> {
    let bytes = url.split_once(',').and_then(|(kind, data)| match kind.ends_with(";base64") {
        true => BASE64_NOPAD.decode(data.trim_end_matches('=').as_bytes()).ok(),
        false => Some(percent_decode_str(data).collect()),
    });
    bytes.ok_or_else(|| Unread::Failed("a broken data URL".into()))
}
