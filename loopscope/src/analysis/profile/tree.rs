//! The stacks of `profile` Records, added up in a tree of calls of bounded size.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use super::hot::Blame;
use crate::record::{Frame, FrameKind, LoopId, LoopRef, Profile};

const MOST_FRAMES: usize = 50_000;
/// Beyond this many, a new stack keeps only its culprit.
const MOST_NODES: usize = 200_000;

/// A call. Each comes after its caller.
#[derive(Clone, Copy)]
pub struct Node {
    pub of: LoopRef,
    pub parent: Option<usize>,
    pub frame: usize,
    /// The time for which it was innermost.
    pub self_ns: u64,
}

#[derive(Default)]
pub struct CallTree {
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    indices: HashMap<Frame, usize>,
    children: FxHashMap<(LoopId, Option<usize>, usize), usize>,
}

impl CallTree {
    /// Adds a Record's stacks, with each frame as `shown` has it.
    pub fn note(&mut self, profile: &Profile, shown: fn(&Frame) -> Frame) {
        let [unknown, cut] = [FrameKind::Unknown, FrameKind::Cut].map(Frame::of_kind);
        let (unknown, cut, of) = (self.index(unknown), self.index(cut), profile.of);
        let index = |frame| match shown(frame) {
            frame if self.frames.len() < MOST_FRAMES => self.index(frame),
            frame => self.indices.get(&frame).copied().unwrap_or(unknown),
        };
        let frames: Vec<_> = profile.frames.iter().map(index).collect();
        let blame = std::cell::LazyCell::new(|| Blame::new(&profile.frames));
        let mut calls = Vec::new();
        profile.each_stack(|path, shared, ns| {
            calls.truncate(shared);
            for &at in &path[calls.len()..] {
                let call = (of.id, calls.last().copied(), frames[at as usize]);
                if self.nodes.len() >= MOST_NODES && !self.children.contains_key(&call) {
                    break;
                }
                calls.push(self.child(of, call.1, call.2));
            }
            let node = match calls.last().filter(|_| calls.len() == path.len()) {
                Some(&node) => node,
                None => match blame.of(path).filter(|_| self.nodes.len() < 2 * MOST_NODES) {
                    Some(depth) => {
                        let cut = self.child(of, None, cut);
                        self.child(of, Some(cut), frames[path[depth] as usize])
                    }
                    None => self.child(of, None, unknown),
                },
            };
            self.nodes[node].self_ns = self.nodes[node].self_ns.saturating_add(ns);
        });
    }

    fn index(&mut self, frame: Frame) -> usize {
        *self.indices.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() - 1
        })
    }

    fn child(&mut self, of: LoopRef, parent: Option<usize>, frame: usize) -> usize {
        *self.children.entry((of.id, parent, frame)).or_insert_with(|| {
            self.nodes.push(Node { of, parent, frame, self_ns: 0 });
            self.nodes.len() - 1
        })
    }

    pub fn total_ns(&self) -> u64 {
        self.nodes.iter().map(|node| node.self_ns).fold(0, u64::saturating_add)
    }

    /// For each node, its time with that of all that it has called.
    pub fn totals_ns(&self) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| node.self_ns).collect();
        for (at, node) in self.nodes.iter().enumerate().rev() {
            node.parent
                .inspect(|&parent| totals[parent] = totals[parent].saturating_add(totals[at]));
        }
        totals
    }

    /// For each node that was ever innermost, the frame that is blamed for that time, if any is.
    pub fn culprits(&self) -> Vec<Option<usize>> {
        let blame = Blame::new(&self.frames);
        let culprit = |(at, node): (usize, &Node)| {
            (node.self_ns > 0).then_some(())?;
            let mut path: Vec<_> = self.stack(at).map(|node| node.frame as u32).collect();
            path.reverse();
            Some(path[blame.of(&path)?] as usize)
        };
        self.nodes.iter().enumerate().map(culprit).collect()
    }

    /// A node and its callers, innermost first.
    pub fn stack(&self, node: usize) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.nodes.get(node), |node| self.nodes.get(node.parent?))
    }
}
