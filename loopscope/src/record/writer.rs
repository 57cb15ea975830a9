//! Writes Records as JSON lines.

use std::borrow::Cow;
use std::io;

use super::{Body, Frame, LimitKind, Profile, Record, WeightedStack, sizes};

const SNAPSHOT_CUT: &str =
    "Some handles, threads and tasks are missing: they do not fit in one line.";

/// Appends a Record as one line of JSON, within the limits of the reader.
pub fn write_line(record: &Record, lines: &mut Vec<u8>) -> io::Result<()> {
    let start = lines.len();
    let mut record = Cow::Borrowed(record);
    loop {
        serde_json::to_writer(&mut *lines, &record)?;
        let Some(excess) = sizes::exceeded(&lines[start..]) else {
            lines.push(b'\n');
            return Ok(());
        };
        lines.truncate(start);
        if !shrink(&mut record.to_mut().body) {
            return Err(io::Error::other(format!("a Record {excess}")));
        }
    }
}

/// Halves the list that makes a Record large. False if there is none left to halve.
fn shrink(body: &mut Body) -> bool {
    fn halve<T>(list: &mut Vec<T>) -> bool {
        let had_any = !list.is_empty();
        list.truncate(list.len() / 2);
        had_any
    }
    let cut = |stack: &mut Vec<Frame>| {
        let had_any = halve(stack);
        Frame::mark_cut(stack);
        had_any
    };
    match body {
        Body::Stall(stall) => {
            stall.stacks.as_mut().is_some_and(merge_lighter_half)
                || stall.stack.as_mut().is_some_and(cut)
        }
        Body::Waste(waste) => waste.stack.as_mut().is_some_and(cut),
        Body::SyncIo(io) => io.stack.as_mut().is_some_and(cut),
        Body::Summary(summary) => halve(&mut summary.culprits) | halve(&mut summary.hot),
        Body::Profile(profile) => empty_lighter_half(profile),
        Body::Waiting(waiting) => halve(&mut waiting.threads),
        Body::Snapshot(it) => {
            it.limits.0.retain(|it| it.text != SNAPSHOT_CUT);
            it.limits.0.push(LimitKind::ListCut.because(SNAPSHOT_CUT));
            it.threads.as_mut().is_some_and(halve)
                | it.tasks.as_mut().is_some_and(halve)
                | halve(&mut it.handles)
        }
        Body::Process(process) => halve(&mut process.limits.0),
        _ => false,
    }
}

/// The lighter stacks lose their frames, and keep their weights.
fn empty_lighter_half(profile: &mut Profile) -> bool {
    let mut paths = profile.paths();
    paths.sort_by_key(|(path, weight)| (path.is_empty(), std::cmp::Reverse(*weight)));
    let named = paths.partition_point(|(path, _)| !path.is_empty());
    paths[named / 2..].iter_mut().for_each(|(path, _)| path.clear());
    *profile = profile.span().with_paths(&profile.frames, paths);
    named > 0
}

/// The lighter stacks become one with no frames, so that the weights still add up.
fn merge_lighter_half(stacks: &mut Vec<WeightedStack>) -> bool {
    let Some(last) = stacks.iter().rposition(|it| !it.stack.is_empty()) else { return false };
    let merged = stacks.drain(last.div_ceil(2)..).fold(WeightedStack::default(), |all, it| {
        let weight_ns = all.weight_ns.saturating_add(it.weight_ns);
        WeightedStack { weight_ns, samples: all.samples.saturating_add(it.samples), ..all }
    });
    stacks.push(merged);
    true
}
