//! Where busy time goes: samples to a `profile` Record, and those Records to sums.

mod hot;
mod routes;
#[cfg(test)]
pub mod tests;
mod thin;
mod tree;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::hot::{Blame, Hot};
pub use self::thin::thin;
pub use self::tree::CallTree;
use super::blame::is_users;
use crate::record::{Frame, FrameKind, Language, Path, Profile};
use crate::stack::profile::ProfileStack;
use crate::stack::request::Lookup;

/// The weight of a usual sample in a Record.
const SAMPLE_WEIGHT: f64 = 10.0;
/// So many frames fit a line of a recording.
const MOST_FRAMES: usize = 4000;

/// A stack, and the time that it stands for.
pub struct Weighed {
    pub stack: ProfileStack,
    pub ns: u64,
    pub is_asleep: bool,
}

/// The same for all frames of one function in any profile.
pub fn function_of(frame: &Frame) -> Frame {
    Frame { line: frame.start.map(|(line, _)| line), ..frame.clone() }
}

/// Gives a span its stacks and routes. `place` applies source maps, and says whose code each frame is.
pub fn describe(
    span: &Profile,
    samples: &[Weighed],
    lookups: &[(Lookup, f64)],
    place: impl FnOnce(&mut [Frame]),
) -> Profile {
    const COLLECTOR: u32 = 0;
    const CUT: u32 = 1;
    let mut frames = [FrameKind::Collector, FrameKind::Cut].map(Frame::of_kind).to_vec();
    let mut places = FxHashMap::default();
    let mut index = |frame: &Arc<Frame>| {
        *places.entry(Arc::as_ptr(frame)).or_insert_with(|| {
            frames.push(Frame::clone(frame));
            frames.len() as u32 - 1
        })
    };
    let mut path_of = |frames: &[Arc<Frame>]| Vec::from_iter(frames.iter().rev().map(&mut index));
    // Without a sample of running code, its time has no stack.
    let rest = samples.iter().all(|it| it.is_asleep).then(|| {
        let ns = span.busy_ns.saturating_sub(samples.iter().map(|it| it.ns).sum());
        Weighed { stack: ProfileStack::default(), ns, is_asleep: true }
    });
    let samples: Vec<_> = samples.iter().chain(&rest).collect();
    let weighed = samples.iter().zip(weights(&samples, span.busy_ns));
    let mut paths: Vec<Path> =
        weighed.map(|(it, weight)| (path_of(&it.stack.frames), weight)).collect();
    let lookups: Vec<_> = lookups
        .iter()
        .map(|(it, weight)| (path_of(&it.frames), it.route.as_ref(), *weight))
        .collect();

    let start = |frame: &Frame| {
        let (line, column) = frame.defined_at.unzip();
        Frame { line, column, ..frame.clone() }
    };
    let count = frames.len();
    frames.extend(frames.iter().map(start).collect::<Vec<_>>());
    place(&mut frames);
    let (frames, starts) = frames.split_at(count);
    let frames: Vec<_> =
        frames.iter().zip(starts).map(|(frame, start)| as_written(frame, start)).collect();
    // A collection counts for the route that it has interrupted, and for no function.
    let routes = routes::spread(&frames, &paths, &lookups, span.busy_ns);
    for (Weighed { stack, .. }, (path, _)) in samples.iter().zip(&mut paths) {
        if stack.in_gc {
            *path = vec![COLLECTOR];
        } else if stack.is_cut && !path.is_empty() {
            path.insert(0, CUT);
        }
    }
    thin(Profile { routes, ..span.span() }.with_paths(&frames, paths), MOST_FRAMES)
}

/// Sleeps were timed, and the samples of running code share the rest of the busy time. That includes
/// the time for which the thread was kept from its CPU.
fn weights(samples: &[&Weighed], busy_ns: u64) -> impl Iterator<Item = u32> {
    let sum = |is_asleep| {
        samples.iter().filter(move |it| it.is_asleep == is_asleep).map(|it| it.ns as f64)
    };
    let (running_ns, asleep_ns): (f64, f64) = (sum(false).sum(), sum(true).sum());
    let stretch = ((busy_ns as f64 - asleep_ns) / running_ns.max(1.0)).max(1.0);
    let usual_ns = match sum(false).count() {
        0 => asleep_ns / samples.len() as f64,
        count => running_ns / count as f64 * stretch,
    };
    let unit_ns = (usual_ns / SAMPLE_WEIGHT).max(asleep_ns / f64::from(u32::MAX >> 1)).max(1.0);
    // What rounding takes from one sample goes to the next of its sort.
    let mut owed = [0.0; 2];
    samples.iter().map(move |sample| {
        let owed = &mut owed[usize::from(sample.is_asleep)];
        *owed += sample.ns as f64 * if sample.is_asleep { 1.0 } else { stretch } / unit_ns;
        let weight = owed.round();
        *owed -= weight;
        weight as u32
    })
}

/// Only the user's own code keeps the line that it is at.
fn as_written(frame: &Frame, start: &Frame) -> Frame {
    let frame = if frame.line.is_none() && start.line.is_some() {
        &Frame { line: None, ..start.clone() }
    } else {
        frame
    };
    let begins = start
        .line
        .filter(|_| start.file == frame.file)
        .map(|line| (line, start.column.unwrap_or(1)));
    Frame {
        function: frame.function.clone(),
        name: frame.name.clone(),
        file: frame.file.clone(),
        line: if is_users(frame) { frame.line } else { begins.map(|(line, _)| line) },
        module: frame.module.clone().filter(|_| frame.language == Language::Native),
        address: frame.address,
        language: frame.language,
        package: frame.package.clone(),
        start: begins,
        kind: frame.kind,
        ..Frame::default()
    }
}
