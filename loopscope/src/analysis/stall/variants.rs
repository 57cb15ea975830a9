//! Joins stacks that differ only in that one lacks some of the other's lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::blame::function_of;
use crate::record::Frame;

/// A stack, with its time and its count of samples.
type Counted<'a> = (Vec<&'a Frame>, (u64, u32));

/// Each stack that lacks lines goes to the heaviest one that has them and agrees on all else.
pub fn merge<'a>(stacks: impl IntoIterator<Item = Counted<'a>>) -> Vec<Counted<'a>> {
    let mut stacks: Vec<_> = stacks.into_iter().collect();
    stacks.sort_by_cached_key(|(frames, (ns, _))| {
        (frames.iter().filter(|frame| frame.line.is_none()).count(), Reverse(*ns))
    });
    let mut by_calls = BTreeMap::<Vec<_>, Vec<Counted>>::new();
    for (frames, (ns, samples)) in stacks {
        let calls = frames.iter().map(|&it| (function_of(it), it.inlined));
        let variants = by_calls.entry(calls.collect()).or_default();
        let fuller = variants.iter_mut().filter(|(other, _)| completes(other, &frames));
        match fuller.max_by_key(|(_, (ns, _))| *ns) {
            Some((_, total)) => *total = (total.0 + ns, total.1 + samples),
            None => variants.push((frames, (ns, samples))),
        }
    }
    by_calls.into_values().flatten().collect()
}

fn completes(fuller: &[&Frame], frames: &[&Frame]) -> bool {
    let mut pairs = fuller.iter().zip(frames);
    pairs.all(|(fuller, frame)| frame.line.is_none() && fuller.line.is_some() || fuller == frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_without_a_line_joins_the_heaviest_that_has_it() {
        let at = |name: &str, line| Frame { function: Some(name.into()), line, ..Frame::default() };
        let frames = [at("f", None), at("f", Some(1)), at("f", Some(2)), at("g", None)];
        let stacks = frames.iter().zip([9, 2, 3, 4]).map(|(frame, ns)| (vec![frame], (ns, 1)));
        let merged: Vec<_> = merge(stacks).iter().map(|(it, sum)| (it[0].line, *sum)).collect();
        assert_eq!(merged, [(Some(2), (12, 2)), (Some(1), (2, 1)), (None, (4, 1))]);
    }
}
