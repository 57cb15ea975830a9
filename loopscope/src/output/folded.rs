//! Folded stacks, as flame graph tools read them: frames from the outermost, joined by `;`, and
//! then the microseconds that stalls or waste spent there.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};

use super::report::Report;
use super::{explain, wording};
use crate::record::{Body, Frame, LoopId, LoopRef, Record, Stall};

/// Once the distinct stacks take this much memory, the time of new ones goes to `REST`.
const MOST_BYTES: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 64;
const REST: &str = "[other stacks]";
/// How many stalls, and how much of their stacks, a later Record can still replace.
const MOST_LATEST: usize = 256;
const MOST_LATEST_BYTES: usize = 16 << 20;

struct Latest {
    stall: (LoopId, u64),
    ongoing: bool,
    stacks: Vec<(String, u64)>,
    bytes: usize,
}

#[derive(Default)]
pub struct Folded {
    names: HashMap<LoopId, String>,
    weights_ns: BTreeMap<String, u64>,
    bytes: usize,
    /// Not in `weights_ns` yet, as the last Record of a stall stands. The oldest first.
    latest: VecDeque<Latest>,
}

impl Folded {
    fn root(&self, of: LoopRef) -> String {
        wording::loop_label(of, self.names.get(&of.id).map(String::as_str)).replace(';', ":")
    }

    fn note_stall(&mut self, stall: &Stall) {
        let root = self.root(stall.of);
        let stacks: Vec<_> = match stall.stacks.as_deref() {
            None | Some([]) => {
                vec![(fold(&root, stall.stack.as_deref().unwrap_or_default()), stall.duration_ns)]
            }
            Some(all) => all.iter().map(|it| (fold(&root, &it.stack), it.weight_ns)).collect(),
        };
        let id = (stall.of.id, stall.id);
        let bytes = stacks.iter().map(|(stack, _)| stack.len() + BYTES_PER_ENTRY).sum();
        self.latest.retain(|known| known.stall != id);
        self.latest.push_back(Latest { stall: id, ongoing: stall.ongoing, stacks, bytes });
        while self.latest.len() > MOST_LATEST
            || self.latest.iter().map(|it| it.bytes).sum::<usize>() > MOST_LATEST_BYTES
        {
            self.settle(self.latest.iter().position(|it| !it.ongoing).unwrap_or(0));
        }
    }

    fn settle(&mut self, at: usize) {
        for (stack, ns) in self.latest.remove(at).into_iter().flat_map(|it| it.stacks) {
            self.add(stack, ns);
        }
    }

    fn add(&mut self, mut stack: String, ns: u64) {
        if !self.weights_ns.contains_key(&stack) {
            match self.bytes < MOST_BYTES {
                true => self.bytes += stack.capacity() + BYTES_PER_ENTRY,
                false => stack = REST.into(),
            }
        }
        let weight_ns = self.weights_ns.entry(stack).or_default();
        *weight_ns = weight_ns.saturating_add(ns);
    }
}

fn fold(root: &str, frames: &[Frame]) -> String {
    let names = frames.iter().rev().map(|frame| explain::culprit(frame).replace(';', ":"));
    let names = names.chain(frames.is_empty().then(|| "[no stack]".into()));
    [root.into()].into_iter().chain(names).collect::<Vec<String>>().join(";")
}

impl Report for Folded {
    fn note(&mut self, record: &Record) {
        match &record.body {
            Body::Loop(found) => {
                self.names.insert(found.of.id, found.name.chars().take(100).collect());
            }
            Body::Stall(stall) => self.note_stall(stall),
            Body::Waste(waste) => {
                let root = format!("{};[waste: {}]", self.root(waste.of), waste.kind);
                self.add(fold(&root, waste.stack.as_deref().unwrap_or_default()), waste.waste_ns);
            }
            _ => {}
        }
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        while !self.latest.is_empty() {
            self.settle(0);
        }
        let mut weighty = self.weights_ns.iter().filter(|(_, ns)| **ns > 0);
        weighty.try_for_each(|(stack, ns)| writeln!(out, "{stack} {}", ns.div_ceil(1000)))
    }
}
