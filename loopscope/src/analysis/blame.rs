//! Picks the culprit of a set of weighted stacks.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, heaviest};
use crate::record::{Frame, FrameKind, Language};
use crate::stack::package::{is_java_platform, is_runtime};

/// Libraries that every program calls into, and that are never the place to look.
const SYSTEM_LIBRARIES: [&str; 8] =
    ["libc.", "libc-", "libm.", "libpthread", "libstdc++", "libgcc", "ld-", "[vdso]"];
const SYSTEM_FUNCTIONS: [&str; 4] = ["std::", "core::", "<std::", "<core::"];

pub fn is_script(frame: &Frame) -> bool {
    frame.language == Language::Java
        || (frame.language != Language::Native && frame.file.is_some() && !frame.runs_loop)
}

pub fn is_users(frame: &Frame) -> bool {
    is_script(frame)
        && frame.package.is_none()
        && !frame.file.as_deref().is_some_and(is_runtime)
        && !(frame.language == Language::Java
            && frame.function.as_deref().is_some_and(is_java_platform))
}

/// Whether it is the user's or a package's, and so no part of the loop itself.
pub fn is_written(frame: &Frame) -> bool {
    is_users(frame) || is_packages(frame)
}

/// How many whole samples have such a frame.
pub fn written_stacks(evidence: &Evidence) -> usize {
    let has_written = |frames: &[usize]| {
        frames.iter().any(|&index| evidence.frames.get(index).is_some_and(is_written))
    };
    let stacks = evidence.stacks.iter().filter(|(it, _)| it.is_whole() && has_written(&it.frames));
    stacks.map(|(_, &(_, count))| count as usize).sum()
}

fn is_packages(frame: &Frame) -> bool {
    is_script(frame) && frame.package.is_some()
}

fn is_programs(frame: &Frame) -> bool {
    let starts = |text: &Option<String>, prefixes: &[&str]| {
        text.as_deref().is_none_or(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    !frame.runs_loop
        && !starts(&frame.function, &SYSTEM_FUNCTIONS)
        && (frame.module.is_none() || !starts(&frame.module, &SYSTEM_LIBRARIES))
}

/// The order in which the frames of one stack are blamed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Users,
    Packages,
    Script,
    Programs,
    System,
    None,
}

pub fn rank(frame: &Frame) -> Rank {
    match frame.kind {
        Some(FrameKind::Collector | FrameKind::Gil) => Rank::Programs,
        Some(_) => Rank::None,
        None if is_users(frame) => Rank::Users,
        None if is_packages(frame) => Rank::Packages,
        None if is_script(frame) => Rank::Script,
        None if is_programs(frame) => Rank::Programs,
        None if frame.module.is_some() => Rank::System,
        None => Rank::None,
    }
}

/// The user's own code if most of the time had some on the stack; failing that a package, the
/// runtime's scripts. Native code is blamed only where there is no script at all.
pub fn culprit(stacks: &[(Vec<&Frame>, u64)]) -> Option<Frame> {
    let whole = weight_of(stacks);
    let has_script = stacks.iter().flat_map(|(frames, _)| frames).any(|frame| is_script(frame));
    let candidates: &[fn(&Frame) -> bool] =
        if has_script { &[is_users, is_packages, is_script] } else { &[is_programs] };
    candidates.iter().find_map(|is_candidate| {
        let mut narrowed = stacks.to_vec();
        narrowed.iter_mut().for_each(|(frames, _)| frames.retain(|frame| is_candidate(frame)));
        narrowed.retain(|(frames, _)| !frames.is_empty());
        let covered = weight_of(&narrowed);
        (covered * 2 >= whole).then(|| innermost(&narrowed, covered))?
    })
}

/// Whether a stack has the function of `inner` running under that of `outer`, or they are one.
pub fn calls(stacks: &[(Vec<&Frame>, u64)], outer: &Frame, inner: &Frame) -> bool {
    stacks.iter().any(|(frames, _)| {
        let functions = frames.iter().map(|frame| function_of(frame));
        functions.skip_while(|it| *it != function_of(inner)).any(|it| it == function_of(outer))
    })
}

/// The same for all frames of one function.
pub fn function_of(frame: &Frame) -> impl Ord {
    (&frame.function, &frame.file, frame.defined_at)
}

/// Sums are wide, as the weights in a recording may be anything.
fn weight_of(stacks: &[(Vec<&Frame>, u64)]) -> u128 {
    stacks.iter().map(|&(_, weight)| u128::from(weight)).sum()
}

/// The innermost function that most of the time ran under, at its heaviest line. If there is none,
/// the function that was innermost for longest.
fn innermost(stacks: &[(Vec<&Frame>, u64)], whole: u128) -> Option<Frame> {
    #[derive(Default)]
    struct Weights<'a> {
        under: u128,
        on_top: u128,
        depth: u128,
        lines: BTreeMap<&'a Frame, u64>,
    }
    let mut functions = BTreeMap::<_, Weights>::new();
    for (frames, weight) in stacks {
        let (mut seen, wide) = (BTreeSet::new(), u128::from(*weight));
        for (depth, &frame) in frames.iter().enumerate() {
            if seen.insert(function_of(frame)) {
                let weights = functions.entry(function_of(frame)).or_default();
                weights.under += wide;
                weights.on_top += if depth == 0 { wide } else { 0 };
                weights.depth += depth as u128 * wide;
                // A frame with a line is preferred to one without.
                let line = weights.lines.entry(frame).or_default();
                let counts_fully = frame.line.is_some() || frame.has_rare_lines;
                *line = line.saturating_add(if counts_fully { *weight } else { 1 });
            }
        }
    }
    let majority = functions.values().filter(|weights| weights.under * 2 > whole);
    let found = majority.min_by_key(|weights| weights.depth * 1000 / weights.under);
    let found = found.or_else(|| functions.values().max_by_key(|weights| weights.on_top))?;
    heaviest(&found.lines).copied().cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stacks are written innermost first, as `function@file`.
    fn blamed(stacks: &[(&str, u64)]) -> Option<String> {
        let frame = |text: &str| {
            let (function, file) = text.split_once('@').unwrap();
            let is_native = file.contains(".so") || file == "redis";
            Frame {
                function: Some(function.into()),
                file: (!is_native).then(|| file.into()),
                module: is_native.then(|| file.into()),
                language: if is_native { Language::Native } else { Language::Javascript },
                package: file.strip_prefix("node_modules/").map(Into::into),
                ..Frame::default()
            }
        };
        let owned: Vec<(Vec<_>, u64)> = stacks
            .iter()
            .map(|(stack, weight)| (stack.split(' ').map(frame).collect(), *weight))
            .collect();
        let borrowed: Vec<_> =
            owned.iter().map(|(frames, weight)| (frames.iter().collect(), *weight)).collect();
        culprit(&borrowed)?.function
    }

    #[test]
    fn the_users_code_comes_before_a_package_and_a_package_before_the_runtime() {
        let through = "read@libc.so.6 readSync@node:fs hash@node_modules/bcryptjs";
        let from_user = format!("{through} login@app.js main@app.js");
        assert_eq!(blamed(&[(&from_user, 1)]).unwrap(), "login");
        assert_eq!(blamed(&[(through, 9), ("login@app.js", 1)]).unwrap(), "hash");
        let native = "nanosleep@libc.so.6 debugCommand@redis main@redis";
        assert_eq!(blamed(&[(native, 1)]).unwrap(), "debugCommand");
    }

    #[test]
    fn the_largest_weights_blame_the_same_as_small_ones() {
        for weight in [1, 1 << 63, u64::MAX] {
            let stacks = ["a@app.js main@app.js", "b@app.js main@app.js", "b@app.js main@app.js"];
            assert_eq!(blamed(&stacks.map(|stack| (stack, weight))).unwrap(), "b");
        }
    }

    #[test]
    fn time_spread_over_helpers_is_their_callers() {
        let spread = [
            ("a@app.js render@app.js", 4),
            ("b@app.js render@app.js", 3),
            ("c@app.js render@app.js", 3),
        ];
        assert_eq!(blamed(&spread).unwrap(), "render");
        let uneven = [("a@app.js render@app.js", 6), ("b@app.js render@app.js", 4)];
        assert_eq!(blamed(&uneven).unwrap(), "a");
    }
}
