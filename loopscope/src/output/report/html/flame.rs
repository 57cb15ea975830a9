//! The stacks behind the flame graph, summed in bounded memory. The lightest lose their frames
//! when there are too many, but never their time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde_json::{Value, json};

use super::markup::ms;
use crate::output::words::explain;
use crate::record::{Cause, Frame, LoopId, Stall, Waste};

/// How many frames are kept while reading, and how many go into the page.
const FRAMES_KEPT: usize = 60_000;
const FRAMES_SHOWN: usize = 30_000;
const DEEPEST: usize = 96;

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
    pub fn of_culprit(culprit: Option<&Frame>, saturated: bool, cause: Option<Cause>) -> Self {
        let who = if saturated { "saturated" } else { "no culprit" };
        match culprit {
            Some(frame) => Self::of(frame),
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
        let culprit = Label::of_culprit(stall.blamed(), stall.saturated, stall.cause);
        stall.weighted_stacks().for_each(|(frames, ns)| self.add(origin, &culprit, frames, ns));
        let weights = stall.weighted_stacks().map(|(_, ns)| ns);
        self.add(origin, &culprit, &[], weights.fold(stall.duration_ns, u64::saturating_sub));
    }

    pub fn add_waste(&mut self, waste: &Waste) {
        let culprit = Label::of_culprit(waste.culprit.as_ref(), false, None);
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
    pub fn data(&mut self, label: impl Fn(LoopId) -> String) -> Value {
        let mut stacks: Vec<_> = self.take_heaviest().into_iter().map(|(_, it)| it).collect();
        let light = Label::placeholder("stacks too light to keep");
        stacks.extend(self.light_ns.iter().map(|(&origin, &weight_ns)| Stack {
            origin,
            culprit: light.clone(),
            path: vec![light.clone()],
            weight_ns,
        }));
        let loops = distinct(stacks.iter().map(|it| it.origin.of));
        let frames = distinct(stacks.iter().flat_map(|it| it.path.iter().chain([&it.culprit])));
        let index = |label: &Label| frames.partition_point(|it| *it < label);
        let data = |stack: &Stack| {
            json!({
                "waste": stack.origin.waste,
                "loop": loops.partition_point(|it| *it < stack.origin.of),
                "culprit": index(&stack.culprit),
                "path": stack.path.iter().map(index).collect::<Value>(),
                "ms": ms(stack.weight_ns),
            })
        };
        json!({
            "loops": loops.iter().copied().map(label).collect::<Value>(),
            "frames": frames,
            "stacks": stacks.iter().map(data).collect::<Value>(),
        })
    }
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
