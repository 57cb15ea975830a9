//! Spreads a span's busy time over routes, from the few samples whose route was looked up.
//!
//! Each stack takes the routes of the lookups that share the most of its outer functions. Routes that
//! have handlers of their own are then told apart as exactly as functions are.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::blame::is_written;
use crate::record::{Frame, Path, Route, RouteTime};

/// The lookups under one chain of functions.
#[derive(Default)]
struct Node<'a> {
    weights: BTreeMap<Option<&'a Route>, f64>,
    /// Of the stacks that take these routes.
    taken: f64,
}

/// `lookups` have a path, a route if any, and a weight among themselves. `None` without any.
pub fn spread(
    frames: &[Frame],
    paths: &[Path],
    lookups: &[(Vec<u32>, Option<&Route>, f64)],
    busy_ns: u64,
) -> Option<Vec<RouteTime>> {
    lookups.first()?;
    let mut known = FxHashMap::default();
    let functions: Vec<usize> = (frames.iter().enumerate())
        .map(|(at, it)| *known.entry((&it.function, &it.file, it.start, it.kind)).or_insert(at))
        .collect();
    // The runtime's frames are under all callbacks alike, and one callback says nothing of another.
    let is_written: Vec<_> = frames.iter().map(is_written).collect();
    let callback_in =
        |path: &[u32]| path.iter().position(|&it| is_written[it as usize]).unwrap_or(0);

    // Node 0 is the root, which has no routes.
    let (mut nodes, mut children) = (vec![Node::default()], FxHashMap::default());
    for (path, route, weight) in lookups {
        path[callback_in(path)..].iter().fold(0, |parent, &frame| {
            let at = *children.entry((parent, functions[frame as usize])).or_insert_with(|| {
                nodes.push(Node::default());
                nodes.len() - 1
            });
            *nodes[at].weights.entry(*route).or_default() += weight;
            at
        });
    }
    for (path, weight) in paths {
        let mut at = 0;
        for &frame in &path[callback_in(path)..] {
            let Some(&child) = children.get(&(at, functions[frame as usize])) else { break };
            at = child;
        }
        nodes[at].taken += f64::from(*weight);
    }

    let unit_ns = busy_ns as f64 / nodes.iter().map(|it| it.taken).sum::<f64>().max(1.0);
    let mut times = BTreeMap::<&Route, f64>::new();
    for Node { weights, taken } in nodes.iter().filter(|it| it.taken > 0.0) {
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
    use crate::record::Language;

    #[test]
    fn a_stack_takes_the_routes_of_the_lookups_that_are_most_like_it() {
        let [queue, router, a, b, shared, timer, unseen] = std::array::from_fn(|at| at as u32);
        let frame = |at| Frame {
            file: Some(
                if at == queue { "node:internal/process/task_queues" } else { "app.js" }.into(),
            ),
            start: Some((at, 1)),
            language: Language::Javascript,
            ..Frame::default()
        };
        let frames = Vec::from_iter((0..7).map(frame));
        let [to_a, to_b] = ["A", "B"].map(|it| Route { method: it.into(), pattern: None });
        let lookups = [
            (vec![queue, router, a], Some(&to_a), 1.0),
            (vec![router, b], Some(&to_b), 1.0),
            (vec![shared], Some(&to_a), 3.0),
            (vec![shared], Some(&to_b), 1.0),
            (vec![timer], None, 1.0),
        ];
        let paths = [
            (vec![router, a, unseen], 10),
            (vec![router, b], 40),
            (vec![queue, shared, a], 20),
            (vec![timer], 10),
            (vec![queue, unseen], 20),
        ];
        let times = spread(&frames, &paths, &lookups, 1000).unwrap();
        assert_eq!(Vec::from_iter(times.iter().map(|it| it.busy_ns)), [100 + 150, 400 + 50]);
        assert_eq!(spread(&frames, &paths, &[], 1000), None);
    }
}
