//! Folded stacks, as flame graph tools read them: frames from the outermost, joined by `;`, and
//! then the microseconds that stalls or waste spent there.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use super::Report;
use crate::analysis::recording::final_stalls::FinalStalls;
use crate::output::words::{self, explain};
use crate::record::{Body, Frame, LoopId, LoopRef, Record, Stall};

/// Once the distinct stacks take this much memory, the time of new ones goes to `REST`.
const MOST_BYTES: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 64;
const REST: &str = "[other stacks]";

#[derive(Default)]
pub struct Folded {
    names: HashMap<LoopId, String>,
    weights_ns: BTreeMap<String, u64>,
    bytes: usize,
    final_stalls: FinalStalls,
}

impl Folded {
    fn root(&self, of: LoopRef) -> String {
        words::loop_label(of, self.names.get(&of.id).map(String::as_str)).replace(';', ":")
    }

    fn note_stall(&mut self, stall: &Stall) {
        let root = self.root(stall.of);
        stall.weighted_stacks().for_each(|(frames, ns)| self.add(fold(&root, frames), ns));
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
            Body::Stall(stall) => {
                let done = self.final_stalls.note(record, stall);
                done.iter().for_each(|it| self.note_stall(&it.stall));
            }
            Body::Waste(waste) => {
                let root = format!("{};[waste: {}]", self.root(waste.of), waste.kind);
                self.add(fold(&root, waste.stack.as_deref().unwrap_or_default()), waste.waste_ns);
            }
            _ => {}
        }
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.final_stalls.rest().iter().for_each(|it| self.note_stall(&it.stall));
        let mut weighty = self.weights_ns.iter().filter(|(_, ns)| **ns > 0);
        weighty.try_for_each(|(stack, ns)| writeln!(out, "{stack} {}", ns.div_ceil(1000)))
    }
}
