//! A stack in words: a line for each of the user's frames, and one for each run of the others.

use super::frames::{NATIVE_CODE, culprit, function, in_full};
use crate::output::words::count;
use crate::record::Frame;
use crate::stack::package::is_runtime;
use crate::stack::telling::{self, Telling};

/// A stack that is cut after this many of the runtime's frames in a row has lost only the loop's.
const LOOP_FRAMES: usize = 4;

#[derive(PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Owner<'a> {
    User,
    Package(&'a str),
    /// Native code, and the runtime's own scripts.
    Runtime,
}

pub fn owner(frame: &Frame) -> Owner<'_> {
    match (&frame.package, &frame.file) {
        (Some(package), _) => Owner::Package(package),
        (None, Some(file)) if !is_runtime(file) => Owner::User,
        _ => Owner::Runtime,
    }
}

/// `hash (bcrypt.node)`
pub fn called(Telling { called, is_named, .. }: &Telling) -> String {
    match *is_named || called.file.is_some() {
        true => culprit(called),
        false => culprit(&Frame { function: Some(NATIVE_CODE.into()), ..Frame::clone(called) }),
    }
}

fn folded(run: &[Frame]) -> Option<String> {
    let found = telling::of(run)?;
    let running = found.running.map(|it| format!(", in {}", function(it))).unwrap_or_default();
    let size = (run.len() > 1).then(|| format!(" [{} frames{running}]", run.len()));
    Some(called(&found) + &size.unwrap_or_default())
}

pub fn stack(frames: &[Frame], most: usize) -> Vec<String> {
    // Under the outermost line that someone wrote there is only the loop.
    let outermost = frames.iter().rposition(|frame| owner(frame) != Owner::Runtime);
    let shown = &frames[..outermost.map_or(frames.len(), |at| at + 1)];
    let folds = |a: &Frame, b: &Frame| {
        a == b || outermost.is_some() && owner(a) == owner(b) && owner(a) != Owner::User
    };
    let line = |run: &[Frame]| match run {
        // A native program's addresses are all that a stripped one has.
        [only] if only.file.is_some() || outermost.is_none() => format!("at {}", in_full(only)),
        [first, ..] if owner(first) == Owner::User || outermost.is_none() => {
            format!("at {}, {} deep", in_full(first), run.len())
        }
        _ => format!("at {}", folded(run).unwrap_or_default()),
    };
    let runs: Vec<_> = shown.chunk_by(folds).collect();
    let mut lines: Vec<_> = runs.iter().take(most).map(|run| line(run)).collect();
    let left: usize = runs.iter().skip(most).map(|run| run.len()).sum();
    lines.extend((left > 0).then(|| format!("and {}", count(left as u64, "more frame"))));
    let is_cut = frames.last().is_some_and(|it| it.cut) && frames.len() - shown.len() < LOOP_FRAMES;
    lines.extend(is_cut.then(|| "(outer frames were cut)".into()));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folded_run_has_its_most_telling_name() {
        let native = |text: &str| {
            let (function, module) = text.split_once('@').unwrap();
            let function = Some(function.to_owned()).filter(|it| !it.is_empty());
            Frame { function, module: Some(module.into()), address: Some(7), ..Frame::default() }
        };
        let glue = "v8impl::Invoke@node Builtin_HandleApiCall@node";
        for (run, line) in [
            (
                "@libc mix@a.node Hash@a.node Napi::Wrapper@a.node",
                "Hash (a.node) [6 frames, in mix]",
            ),
            ("memcpy@libc @a.node @a.node", "native code (a.node) [5 frames]"),
            ("@libc read@libc node::fs::Read@node", "node::fs::Read (node) [5 frames, in read]"),
            ("@libc", "native code (node) [3 frames]"),
        ] {
            let mut frames: Vec<_> = format!("{run} {glue}").split(' ').map(native).collect();
            frames.push(Frame { file: Some("/a.js".into()), ..Frame::default() });
            assert_eq!(stack(&frames, 9)[0], format!("at {line}"));
        }
    }
}
