//! The stacks behind the flame graph, summed in bounded memory. The lightest lose their frames
//! when there are too many, but never their time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde_json::{Value, json};

use super::markup::ms;
use crate::analysis::profile::CallTree;
use crate::output::words::explain;
use crate::record::{Cause, Frame, LoopId, Stall, Subject, Waste};

/// How many frames are kept while reading, and how many go into the page.
const FRAMES_KEPT: usize = 60_000;
const FRAMES_SHOWN: usize = 30_000;
const DEEPEST: usize = 96;
/// Of the profile. A lighter call counts in its caller.
const CALLS_SHOWN: usize = 15_000;

/// A function as the graph shows it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Label {
    name: String,
    pub full: String,
    owner: &'static str,
}

impl Label {
    fn of(frame: &Frame) -> Self {
        let (_, _, _, line, address) = identity(frame);
        let frame = Frame { line, column: None, address, ..frame.clone() };
        let owner = explain::owner(&frame).into();
        Self { name: explain::culprit(&frame), full: explain::in_full(&frame), owner }
    }

    fn placeholder(words: &str) -> Self {
        Self { name: format!("({words})"), full: format!("({words})"), owner: "runtime" }
    }

    /// What the stalls of one culprit group have in common.
    pub fn of_culprit(subject: Option<Subject>, saturated: bool, cause: Option<Cause>) -> Self {
        let who = if saturated { "saturated" } else { "no culprit" };
        match subject {
            Some(Subject::Code(frame)) => Self::of(frame),
            Some(Subject::Collection(_)) => Self::of_culprit(None, false, Some(Cause::Gc)),
            Some(page) => Self::placeholder(&explain::subject(page, explain::culprit)),
            None => Self::placeholder(&format!("{who}{}", explain::cause_suffix(cause))),
        }
    }
}

type Name<'a> = &'a Option<String>;

/// What tells functions apart: a line or an address counts only where there is no name.
fn identity(frame: &Frame) -> (Name<'_>, Name<'_>, Name<'_>, Option<u32>, Option<u64>) {
    let (line, address) = match frame.is_anonymous() {
        true => (frame.line, frame.address),
        false => (None, None),
    };
    (&frame.function, &frame.file, &frame.module, line, address)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Origin {
    waste: bool,
    of: LoopId,
}

struct Stack {
    origin: Origin,
    culprit: Label,
    /// The outermost first.
    path: Vec<Label>,
    weight_ns: u64,
}

#[derive(Default)]
pub struct Flame {
    /// By a hash of all but the weight, so that labels are made only for a new stack.
    stacks: HashMap<u64, Stack>,
    frames: usize,
    /// The time of the stacks that there was no room for.
    light_ns: BTreeMap<Origin, u64>,
}

impl Flame {
    pub fn add_stall(&mut self, stall: &Stall) {
        let origin = Origin { waste: false, of: stall.of.id };
        let culprit = Label::of_culprit(stall.subject(), stall.saturated, stall.cause);
        stall.weighted_stacks().for_each(|(frames, ns)| self.add(origin, &culprit, frames, ns));
        let weights = stall.weighted_stacks().map(|(_, ns)| ns);
        self.add(origin, &culprit, &[], weights.fold(stall.duration_ns, u64::saturating_sub));
    }

    pub fn add_waste(&mut self, waste: &Waste) {
        let culprit = Label::of_culprit(waste.culprit.as_ref().map(Subject::Code), false, None);
        let frames = waste.stack.as_deref().unwrap_or_default();
        self.add(Origin { waste: true, of: waste.of.id }, &culprit, frames, waste.waste_ns);
    }

    fn add(&mut self, origin: Origin, culprit: &Label, frames: &[Frame], weight_ns: u64) {
        if weight_ns == 0 {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (origin, &culprit.full).hash(&mut hasher);
        frames.iter().for_each(|frame| identity(frame).hash(&mut hasher));
        let stack = self.stacks.entry(hasher.finish()).or_insert_with(|| {
            let path = path(frames);
            self.frames += path.len();
            Stack { origin, culprit: culprit.clone(), path, weight_ns: 0 }
        });
        stack.weight_ns = stack.weight_ns.saturating_add(weight_ns);
        if self.frames > FRAMES_KEPT {
            self.stacks = self.take_heaviest().into_iter().collect();
        }
    }

    /// As many as a page shows, the heaviest first. The others' time goes to `light_ns`.
    fn take_heaviest(&mut self) -> Vec<(u64, Stack)> {
        let mut stacks: Vec<_> = self.stacks.drain().collect();
        stacks.sort_unstable_by_key(|(hash, stack)| (Reverse(stack.weight_ns), *hash));
        self.frames = 0;
        stacks.retain(|(_, stack)| {
            let fits = self.frames + stack.path.len() <= FRAMES_SHOWN;
            if fits {
                self.frames += stack.path.len();
            } else {
                let light_ns = self.light_ns.entry(stack.origin).or_default();
                *light_ns = light_ns.saturating_add(stack.weight_ns);
            }
            fits
        });
        stacks
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.values().all(|stack| stack.path == path(&[]))
    }

    /// The scripts' `Stacks`.
    pub fn data(&mut self, busy: &CallTree, label: impl Fn(LoopId) -> String) -> Value {
        let mut stacks: Vec<_> = self.take_heaviest().into_iter().map(|(_, it)| it).collect();
        let light = Label::placeholder("stacks too light to keep");
        stacks.extend(self.light_ns.iter().map(|(&origin, &weight_ns)| Stack {
            origin,
            culprit: light.clone(),
            path: vec![light.clone()],
            weight_ns,
        }));
        let (calls, busy_ns) = heaviest_calls(busy);
        let unknown = Label::placeholder("unknown");
        let labels: Vec<_> = busy.frames.iter().map(Label::of).collect();
        let culprit = |frame: Option<usize>| frame.map_or(&unknown, |at| &labels[at]);
        let loops = distinct(
            stacks.iter().map(|it| it.origin.of).chain(busy.nodes.iter().map(|it| it.of.id)),
        );
        let frames = distinct(
            (stacks.iter().flat_map(|it| it.path.iter().chain([&it.culprit])))
                .chain(calls.iter().map(|&at| &labels[busy.nodes[at].frame]))
                .chain(busy_ns.keys().map(|&(.., frame)| culprit(frame))),
        );
        let index = |label: &Label| frames.partition_point(|it| *it < label);
        let of_loop = |id| loops.partition_point(|it| *it < id);
        let of_call = |node: Option<usize>| node.and_then(|node| calls.binary_search(&node).ok());
        let data = |stack: &Stack| {
            json!({
                "kind": if stack.origin.waste { "waste" } else { "stalls" },
                "loop": of_loop(stack.origin.of),
                "culprit": index(&stack.culprit),
                "path": stack.path.iter().map(index).collect::<Value>(),
                "ms": ms(stack.weight_ns),
            })
        };
        let of_busy = busy_ns.iter().map(|(&(id, node, frame), &ns)| {
            json!({"kind": "busy", "loop": of_loop(id), "culprit": index(culprit(frame)), "call": of_call(node), "ms": ms(ns)})
        });
        let call = |&at: &usize| {
            json!([of_call(busy.nodes[at].parent), index(&labels[busy.nodes[at].frame])])
        };
        json!({
            "loops": loops.iter().copied().map(label).collect::<Value>(),
            "frames": frames,
            "calls": calls.iter().map(call).collect::<Value>(),
            "stacks": stacks.iter().map(data).chain(of_busy).collect::<Value>(),
        })
    }
}

/// By loop, innermost call that is shown, and culprit.
type BusyTime = BTreeMap<(LoopId, Option<usize>, Option<usize>), u64>;

/// The nodes that a page shows, in their order, and the time that ends in each.
fn heaviest_calls(tree: &CallTree) -> (Vec<usize>, BusyTime) {
    let totals = tree.totals_ns();
    let mut calls: Vec<_> = (0..totals.len()).filter(|&at| totals[at] > 0).collect();
    // A caller is at least as heavy as what it calls, and comes first.
    calls.sort_by_key(|&at| Reverse(totals[at]));
    calls.truncate(CALLS_SHOWN);
    calls.sort_unstable();
    let (mut shown, mut busy_ns) = (Vec::<Option<usize>>::new(), BusyTime::new());
    for (at, (node, culprit)) in tree.nodes.iter().zip(tree.culprits()).enumerate() {
        let own = calls.binary_search(&at).is_ok().then_some(at);
        shown.push(own.or_else(|| shown[node.parent?]));
        if node.self_ns > 0 {
            let sum = busy_ns.entry((node.of.id, shown[at], culprit)).or_default();
            *sum = sum.saturating_add(node.self_ns);
        }
    }
    (calls, busy_ns)
}

/// A deep stack keeps both of its ends.
fn path(frames: &[Frame]) -> Vec<Label> {
    let labels = |frames: &[Frame]| frames.iter().rev().map(Label::of).collect::<Vec<_>>();
    match frames.len() {
        0 => vec![Label::placeholder("no stack")],
        1..=DEEPEST => labels(frames),
        depth => {
            let (inner, outer) = (&frames[..DEEPEST / 2], &frames[depth - DEEPEST / 2..]);
            [labels(outer), vec![Label::placeholder("more frames")], labels(inner)].concat()
        }
    }
}

/// The distinct items in their order, so that each is known by its index.
fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(items))
}
