//! Where a loop's busy time went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Frame, LoopRef, RouteTime};

/// Frames beyond this depth of a stack are not read.
const DEEPEST: usize = 256;
/// Nor are the bytes of a name or a path beyond this many. Each is copied for every stack that has it.
const LONGEST_TEXT: usize = 512;

/// The stacks that a loop's busy time was sampled in, over a span. It needs no other Record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    #[serde(flatten)]
    pub of: LoopRef,
    pub duration_ns: u64,
    /// Measured. The stacks share it in proportion to their weights.
    pub busy_ns: u64,
    pub samples: u64,
    /// Samples that there was no room for, or that could not be read in time.
    #[serde(skip_serializing_if = "super::is_zero")]
    pub lost_samples: u64,
    pub frames: Vec<Frame>,
    /// Each is a weight, the number of outermost frames that it shares with the stack before it, and
    /// its further frames from the outermost, as indices into `frames`.
    pub stacks: Vec<Vec<u32>>,
    /// The parts of `busy_ns` that were for a request. Absent if no sample was looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<Vec<RouteTime>>,
}

/// Indices into a list of frames, from the outermost, and a weight.
pub type Path = (Vec<u32>, u32);

impl Profile {
    pub(super) fn with_short_texts(mut self) -> Self {
        for Frame { function, name, file, module, package, .. } in &mut self.frames {
            for text in [function, name, file, module, package].into_iter().flatten() {
                text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            }
        }
        self
    }

    /// Sets its stacks. Those that are alike are joined, and frames that none has are left out.
    pub fn with_paths(self, frames: &[Frame], mut paths: Vec<Path>) -> Self {
        let mut is_used = vec![false; frames.len()];
        paths.retain(|(_, weight)| *weight > 0);
        paths.iter().flat_map(|(path, _)| path).for_each(|&at| is_used[at as usize] = true);
        let mut used: Vec<_> = (0..frames.len()).filter(|&at| is_used[at]).collect();
        // In this order one Record is much like the next, and compresses well.
        used.sort_by_key(|&at| (&frames[at].file, frames[at].start, &frames[at]));
        let (mut kept, mut places) = (Vec::<Frame>::new(), vec![0; frames.len()]);
        for at in used {
            if kept.last() != Some(&frames[at]) {
                kept.push(frames[at].clone());
            }
            places[at] = kept.len() as u32 - 1;
        }
        paths.iter_mut().flat_map(|(path, _)| path).for_each(|at| *at = places[*at as usize]);
        paths.sort_unstable();
        let mut before: &[u32] = &[];
        let stacks = paths.chunk_by(|a, b| a.0 == b.0).map(|alike| {
            let (path, weights) = (&alike[0].0, alike.iter().map(|(_, weight)| *weight));
            let shared = path.iter().zip(before).take_while(|(a, b)| a == b).count();
            before = path;
            [&[weights.fold(0, u32::saturating_add), shared as u32], &path[shared..]].concat()
        });
        Self { stacks: stacks.collect(), frames: kept, ..self }
    }

    /// Visits each stack with its frames, how many of them the one before it had too, and its weight.
    /// A stack ends before an index that is no frame's.
    fn each_weighted(&self, mut visit: impl FnMut(&[u32], usize, u32)) {
        let mut path = Vec::new();
        for stack in &self.stacks {
            let [weight, shared, more @ ..] = &stack[..] else { continue };
            path.truncate(*shared as usize);
            let (shared, is_frame) = (path.len(), |at: &&u32| (**at as usize) < self.frames.len());
            path.extend(more.iter().take_while(is_frame).take(DEEPEST - shared));
            visit(&path, shared, *weight);
        }
    }

    /// The same with its time in place of its weight.
    pub fn each_stack(&self, mut visit: impl FnMut(&[u32], usize, u64)) {
        let whole: f64 =
            self.stacks.iter().filter_map(|it| it.first()).map(|&it| f64::from(it)).sum();
        let unit_ns = self.busy_ns as f64 / whole.max(1.0);
        self.each_weighted(|path, shared, weight| {
            visit(path, shared, (f64::from(weight) * unit_ns).round() as u64);
        });
    }

    pub fn paths(&self) -> Vec<Path> {
        let mut paths = Vec::new();
        self.each_weighted(|path, _, weight| paths.push((path.to_vec(), weight)));
        paths
    }

    /// A copy without frames or stacks.
    pub fn span(&self) -> Self {
        Self { frames: Vec::new(), stacks: Vec::new(), routes: self.routes.clone(), ..*self }
    }
}

/// The busy time that has one function as its culprit.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HotSpot {
    /// At its heaviest line.
    pub culprit: Frame,
    /// Of the loop's busy time, from 0 to 1, as estimated from samples.
    pub share: f64,
    /// The package that it had called for more than half of that time.
    pub mostly: Option<String>,
}
