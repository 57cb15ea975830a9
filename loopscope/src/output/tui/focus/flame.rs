//! The flame graph of a loop's latest profiles, and the keys that walk it.

use std::cmp::Reverse;

use ratatui::crossterm::event::KeyCode;

use crate::analysis::blame::is_users;
use crate::analysis::profile::{Blame, CallTree, function_of};
use crate::output::tui::state::LoopHistory;
use crate::record::{Frame, Path, Profile};

/// Node `ROOT` stands for all of the time, and each other for the call that has one less in the tree.
pub struct Graph {
    tree: CallTree,
    pub totals_ns: Vec<u64>,
    /// The widest first.
    pub children: Vec<Vec<usize>>,
}

pub const ROOT: usize = 0;

impl Graph {
    pub fn frame(&self, node: usize) -> Option<&Frame> {
        Some(&self.tree.frames[self.tree.nodes[node.checked_sub(1)?].frame])
    }

    pub fn self_ns(&self, node: usize) -> u64 {
        node.checked_sub(1).map_or(0, |at| self.tree.nodes[at].self_ns)
    }

    /// The nodes from the root along a path, as far as it has that path.
    pub fn along(&self, path: &[Frame]) -> Vec<usize> {
        let mut nodes = vec![ROOT];
        for frame in path {
            let mut children = self.children[nodes[nodes.len() - 1]].iter();
            let Some(&child) = children.find(|&&it| self.frame(it) == Some(frame)) else { break };
            nodes.push(child);
        }
        nodes
    }

    fn path_to(&self, node: usize) -> Vec<Frame> {
        let stack = node.checked_sub(1).into_iter().flat_map(|at| self.tree.stack(at));
        let mut path: Vec<_> = stack.map(|it| self.tree.frames[it.frame].clone()).collect();
        path.reverse();
        path
    }
}

/// A call is known by its path, so that it stays selected as profiles come and go.
#[derive(Default)]
pub struct Walk {
    pub selected: Vec<Frame>,
    /// How many frames of that path are drawn at the full width.
    pub zoom: usize,
    /// Also the frames of packages and of the runtime that lie above the user's code.
    pub shows_all: bool,
}

impl Walk {
    pub fn graph(&self, history: &LoopHistory) -> Graph {
        let mut tree = CallTree::default();
        for profile in history.profiles.all() {
            match self.shows_all {
                true => tree.note(profile, function_of),
                false => tree.note(&from_own_code(profile), function_of),
            }
        }
        let totals_ns = [vec![tree.total_ns()], tree.totals_ns()].concat();
        let mut children = vec![Vec::new(); totals_ns.len()];
        for (node, call) in (1..).zip(&tree.nodes).filter(|&(node, _)| totals_ns[node] > 0) {
            children[call.parent.map_or(ROOT, |parent| parent + 1)].push(node);
        }
        children.iter_mut().for_each(|it| it.sort_by_key(|&node| Reverse(totals_ns[node])));
        Graph { tree, totals_ns, children }
    }

    /// Selects the heaviest call whose frame is wanted, or else the root.
    pub fn start_at(&mut self, graph: &Graph, is_wanted: impl Fn(&Frame) -> bool) {
        let wanted =
            (0..graph.totals_ns.len()).filter(|&it| graph.frame(it).is_some_and(&is_wanted));
        let heaviest = wanted.max_by_key(|&node| graph.totals_ns[node]);
        (self.selected, self.zoom) = (graph.path_to(heaviest.unwrap_or(ROOT)), 0);
    }

    /// Returns whether the key was one of its own.
    pub fn press(&mut self, key: KeyCode, graph: &Graph) -> bool {
        let nodes = graph.along(&self.selected);
        let (node, caller) = (nodes[nodes.len() - 1], nodes[nodes.len().saturating_sub(2)]);
        let beside = |by| {
            let siblings = &graph.children[caller];
            siblings.get(siblings.iter().position(|&it| it == node)?.checked_add_signed(by)?)
        };
        let next = match key {
            KeyCode::Up | KeyCode::Char('k') => Some(&caller),
            KeyCode::Down | KeyCode::Char('j') => graph.children[node].first(),
            KeyCode::Left | KeyCode::Char('h') => beside(-1),
            KeyCode::Right | KeyCode::Char('l') => beside(1),
            KeyCode::Enter => None,
            KeyCode::Esc if self.zoom > 0 => None,
            _ => return false,
        };
        self.selected = graph.path_to(*next.unwrap_or(&node));
        self.zoom = match key {
            KeyCode::Enter => self.selected.len(),
            KeyCode::Esc => 0,
            _ => self.zoom.min(self.selected.len()),
        };
        true
    }
}

/// Leaves out the frames above each stack's culprit that are not the user's, if the culprit is.
fn from_own_code(profile: &Profile) -> Profile {
    let blame = Blame::new(&profile.frames);
    let is_own: Vec<_> = profile.frames.iter().map(is_users).collect();
    let shorten = |(path, weight): Path| {
        let culprit = blame.of(&path).filter(|&depth| is_own[path[depth] as usize]).unwrap_or(0);
        let kept =
            path.iter().enumerate().filter(|&(depth, &at)| depth >= culprit || is_own[at as usize]);
        (kept.map(|(_, &at)| at).collect(), weight)
    };
    profile.span().with_paths(&profile.frames, profile.paths().into_iter().map(shorten).collect())
}
