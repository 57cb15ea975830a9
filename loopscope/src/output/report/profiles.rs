//! All the profiles of a recording, added up.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::analysis::profile::CallTree;
use crate::output::words;
use crate::record::{Body, Frame, LoopId, LoopRef, Record};

pub struct Profiles {
    pub tree: CallTree,
    pub samples: u64,
    pub began: Timestamp,
    pub end_ns: u64,
    shown: fn(&Frame) -> Frame,
    was_on: bool,
    names: HashMap<LoopId, String>,
}

impl Profiles {
    /// `shown` gives each frame as the tree is to have it.
    pub fn new(shown: fn(&Frame) -> Frame) -> Self {
        let (tree, began, names) = Default::default();
        Self { tree, samples: 0, began, end_ns: 0, shown, was_on: false, names }
    }

    pub fn note(&mut self, record: &Record) {
        match &record.body {
            Body::Header(header) => {
                (self.began, self.was_on) = (record.time, header.profile_hz.is_some())
            }
            Body::Loop(found) => _ = self.names.insert(found.of.id, words::cut(&found.name, 100)),
            Body::Profile(profile) => {
                self.tree.note(profile, self.shown);
                self.samples = self.samples.saturating_add(profile.samples);
                self.end_ns = self.end_ns.max(record.offset_ns.saturating_add(profile.duration_ns));
            }
            _ => {}
        }
    }

    pub fn label(&self, of: LoopRef) -> String {
        words::loop_label(of, self.names.get(&of.id).map(String::as_str))
    }

    /// Why there is nothing to write, and the fix.
    pub fn refusal(&self) -> Option<&'static str> {
        (self.tree.total_ns() == 0).then_some(match self.was_on {
            true => "has no profile, as no loop was busy for long enough; record for longer, or under load",
            false => "has no profile; record again with this version, and without --profile off",
        })
    }
}
