//! Spreads a span's busy time over routes, from the few samples whose route was looked up.
//!
//! Each stack takes the routes of the lookups that share the most of its outer functions. Routes that
//! have handlers of their own are then told apart as exactly as functions are.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::record::{Frame, FrameKind, Path, Route, RouteTime};
use crate::stack::request::Found;

/// Where this many lookups were too late and none was in time, the callers' routes say nothing.
const HOPELESS: u32 = 3;

/// The lookups under one chain of functions.
#[derive(Default)]
struct Node<'a> {
    weights: BTreeMap<Option<&'a Route>, f64>,
    too_late: u32,
    /// Of the stacks that take these routes.
    taken: f64,
}

/// `lookups` have a path, and a weight among themselves. `None` if none was in time.
pub fn spread(
    frames: &[Frame],
    paths: &[Path],
    lookups: &[(Vec<u32>, &Found, f64)],
    busy_ns: u64,
) -> Option<Vec<RouteTime>> {
    lookups.iter().find(|(_, found, _)| **found != Found::TooLate)?;
    let mut known = FxHashMap::default();
    let functions: Vec<usize> = (frames.iter().enumerate())
        .map(|(at, it)| *known.entry((&it.function, &it.file, it.start, it.kind)).or_insert(at))
        .collect();

    // Node 0 is the root, which takes nothing.
    let (mut nodes, mut children) = (vec![Node::default()], FxHashMap::default());
    for (path, found, weight) in lookups {
        path.iter().fold(0, |parent, &frame| {
            let at = *children.entry((parent, functions[frame as usize])).or_insert_with(|| {
                nodes.push(Node::default());
                nodes.len() - 1
            });
            match found {
                Found::Route(route) => *nodes[at].weights.entry(Some(route)).or_default() += weight,
                Found::NoRequest => *nodes[at].weights.entry(None).or_default() += weight,
                Found::TooLate => nodes[at].too_late += 1,
            }
            at
        });
    }
    for (path, weight) in paths {
        let mut at = 0;
        for &frame in path.iter().filter(|&&it| frames[it as usize].kind != Some(FrameKind::Cut)) {
            let Some(&child) = children.get(&(at, functions[frame as usize])) else { break };
            if nodes[child].weights.is_empty() {
                at = if nodes[child].too_late >= HOPELESS { 0 } else { at };
                break;
            }
            at = child;
        }
        nodes[at].taken += f64::from(*weight);
    }

    let unit_ns = busy_ns as f64 / nodes.iter().map(|it| it.taken).sum::<f64>().max(1.0);
    let mut times = BTreeMap::<&Route, f64>::new();
    for Node { weights, taken, .. } in nodes.iter().filter(|it| it.taken > 0.0) {
        let whole: f64 = weights.values().sum();
        for (route, weight) in
            weights.iter().filter_map(|(route, weight)| Some(((*route)?, weight)))
        {
            *times.entry(route).or_default() += taken * unit_ns * weight / whole;
        }
    }
    let time =
        |(route, ns): (&Route, f64)| RouteTime { route: route.clone(), busy_ns: ns.round() as u64 };
    Some(times.into_iter().map(time).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_takes_the_routes_of_the_lookups_that_are_most_like_it() {
        let [router, a, b, shared, timer, helper, unseen] = std::array::from_fn(|at| at as u32);
        let frames =
            Vec::from_iter((0..7).map(|at| Frame { start: Some((at, 1)), ..Frame::default() }));
        let [to_a, to_b] =
            ["A", "B"].map(|it| Found::Route(Route { method: it.into(), pattern: None }));
        let mut lookups = vec![
            (vec![router, a], &to_a, 1.0),
            (vec![router, b], &to_b, 1.0),
            (vec![router, shared], &to_a, 3.0),
            (vec![router, shared], &to_b, 1.0),
            (vec![timer], &Found::NoRequest, 1.0),
        ];
        lookups.extend(vec![(vec![router, helper], &Found::TooLate, 1.0); 3]);
        let paths = [
            (vec![router, a, unseen], 10),
            (vec![router, b], 40),
            (vec![router, shared], 20),
            (vec![router, helper], 10),
            (vec![timer], 10),
            (vec![unseen], 10),
        ];
        let times = spread(&frames, &paths, &lookups, 1000).unwrap();
        assert_eq!(Vec::from_iter(times.iter().map(|it| it.busy_ns)), [100 + 150, 400 + 50]);
        assert_eq!(spread(&frames, &paths, &lookups[5..], 1000), None);
    }
}
