//! Groups a profile's samples by their innermost own function, by one rule for every tool.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde::Deserialize;

const COLLECTOR: &str = "(garbage collector)";
const OTHER: &str = "(no own function)";
/// loopscope's name for a frame that it could not read.
const UNKNOWN: &str = "(unknown)";

/// A function's name and its file.
type Frame = (String, String);

/// Weighted stacks, each innermost first.
pub struct Stacks(Vec<(Vec<Frame>, f64)>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuProfile {
    nodes: Vec<Node>,
    samples: Vec<u64>,
    time_deltas: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
}

impl Stacks {
    /// A sample lasts until the next, as in DevTools.
    pub fn of_cpuprofile(json: &str) -> Result<Self> {
        let profile: CpuProfile = serde_json::from_str(json)?;
        let nodes: HashMap<_, _> = profile.nodes.iter().map(|node| (node.id, node)).collect();
        let children =
            nodes.values().flat_map(|node| node.children.iter().map(|&it| (it, node.id)));
        let parents: HashMap<_, _> = children.collect();
        let stack = |id: u64| -> Vec<Frame> {
            let ids = std::iter::successors(Some(id), |id| parents.get(id).copied());
            let frames = ids.filter_map(|id| Some(&nodes.get(&id)?.call_frame));
            frames.map(|it| (it.function_name.clone(), it.url.clone())).collect()
        };
        let samples = profile.samples.iter().zip(profile.time_deltas.iter().skip(1));
        let samples = samples.map(|(&id, &weight)| (stack(id), weight));
        Ok(Self(samples.filter(|(it, _)| it.first().is_none_or(|it| it.0 != "(idle)")).collect()))
    }

    /// py-spy's raw format: `outer (file:line);inner (file:line) count`. The top-level code that has
    /// started the loop is under every stack, and is left out as in loopscope's.
    pub fn of_py_spy(text: &str) -> Result<Self> {
        let frame = |frame: &str| {
            let (function, place) = frame.rsplit_once(" (").unwrap_or((frame, ""));
            (function.to_owned(), place.rsplit_once(':').unwrap_or_default().0.to_owned())
        };
        let line = |line: &str| {
            let (stack, count) =
                line.rsplit_once(' ').context("a line of py-spy's has no count")?;
            let frames = stack.rsplit(';').map(frame);
            Ok((frames.take_while(|it| it.0 != "<module>").collect(), count.parse()?))
        };
        text.lines().map(line).collect::<Result<_>>().map(Self)
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    /// The share of each function, by its name without any class or object. Own files have `own` in
    /// their path, and no `node_modules` after it.
    pub fn shares(&self, own: &str) -> BTreeMap<String, f64> {
        let (mut shares, total) = (BTreeMap::new(), self.total());
        let is_own =
            |file: &str| file.split_once(own).is_some_and(|it| !it.1.contains("node_modules"));
        for (stack, weight) in &self.0 {
            let blamed =
                stack.iter().find(|(function, file)| function == COLLECTOR || is_own(file));
            let name = blamed.map_or(OTHER, |(function, _)| match function.as_str() {
                "" => "(anonymous)",
                name => name.rsplit('.').next().unwrap_or(name),
            });
            *shares.entry(name.to_owned()).or_default() += weight / total;
        }
        shares
    }

    /// The share of the stacks in which every frame was read.
    pub fn named(&self) -> f64 {
        let named = self.0.iter().filter(|(stack, _)| stack.iter().all(|it| it.0 != UNKNOWN));
        named.map(|(_, weight)| weight).sum::<f64>() / self.total()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_counts_for_its_innermost_own_function() {
        let text = "main (/app/a.py:1);load (/app/a.py:5);loads (/lib/json.py:9) 6\n\
                    main (/app/a.py:2) 3\nrun (/lib/loop.py:2) 1\n";
        let shares = Stacks::of_py_spy(text).unwrap().shares("/app/");
        assert_eq!(
            shares,
            [("load", 0.6), ("main", 0.3), (OTHER, 0.1)].map(|it| (it.0.into(), it.1)).into()
        );
    }
}
