//! The profiles of a recording as a `.cpuprofile`, which is the `Profile` of Chrome's DevTools protocol.
//!
//! That format is a timeline of samples. Here they are evenly spaced and sorted by stack, so widths
//! mean what they should and the order means nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::{Value, json};

use super::Report;
use super::profiles::Profiles;
use crate::analysis::profile::function_of;
use crate::output::words::{clean, explain};
use crate::record::{Frame, Record};

const MOST_SAMPLES: u64 = 200_000;
const LEAST_GAP_US: u64 = 1000;
/// DevTools takes a time of 0 for none.
const START_US: u64 = 1_000_000;
const ROOT: usize = 1;

pub struct CpuProfile(Profiles);

impl Default for CpuProfile {
    fn default() -> Self {
        Self(Profiles::new(function_of))
    }
}

/// Lines and columns count from 0 here. Each script has a number, and native code has 0.
fn call_frame(frame: &Frame, script: usize) -> Value {
    let name = match &frame.function {
        None => explain::culprit(frame),
        Some(_) if frame.is_anonymous() => String::new(),
        Some(name) => clean(name),
    };
    let file = frame.file.as_deref().map(clean).unwrap_or_default();
    let url = url::Url::from_file_path(&file).map_or(file, String::from);
    let (line, column) = frame.start.unwrap_or_default();
    json!({
        "functionName": name, "scriptId": script.to_string(), "url": url,
        "lineNumber": i64::from(line) - 1, "columnNumber": i64::from(column) - 1,
    })
}

fn named(name: String) -> Value {
    call_frame(&Frame { function: Some(name), ..Frame::default() }, 0)
}

impl Report for CpuProfile {
    fn note(&mut self, record: &Record) {
        self.0.note(record);
    }

    fn refusal(&self) -> Option<&'static str> {
        self.0.refusal()
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let tree = &self.0.tree;
        let files: BTreeSet<_> = tree.frames.iter().filter_map(|it| it.file.as_ref()).collect();
        let scripts: BTreeMap<_, _> = files.into_iter().zip(1..).collect();
        let script = |frame: &Frame| frame.file.as_ref().map_or(0, |file| scripts[file]);
        let mut frames: Vec<_> = tree.frames.iter().map(|it| call_frame(it, script(it))).collect();
        // By id: each node's frame, its time and its children. Several loops each have a node.
        let mut nodes = vec![(0, 0, Vec::new()), (frames.len(), 0, Vec::new())];
        frames.push(named("(root)".into()));
        nodes.extend(tree.nodes.iter().map(|node| (node.frame, node.self_ns, Vec::new())));
        let is_one_loop = tree.nodes.windows(2).all(|pair| pair[0].of.id == pair[1].of.id);
        let mut loops = BTreeMap::new();
        for (id, node) in (ROOT + 1..).zip(&tree.nodes) {
            let parent = match node.parent {
                Some(parent) => ROOT + 1 + parent,
                None if is_one_loop => ROOT,
                None => *loops.entry(node.of.id).or_insert_with(|| {
                    let id = nodes.len();
                    nodes.push((frames.len(), 0, Vec::new()));
                    frames.push(named(self.0.label(node.of)));
                    nodes[ROOT].2.push(id);
                    id
                }),
            };
            nodes[parent].2.push(id);
        }

        let gap_us = (tree.total_ns() / 1000).div_ceil(MOST_SAMPLES).max(LEAST_GAP_US);
        let (mut samples, mut hits, mut unvisited) = (Vec::new(), vec![0; nodes.len()], vec![ROOT]);
        let mut sum_ns = gap_us * 500;
        while let Some(id) = unvisited.pop() {
            sum_ns = sum_ns.saturating_add(nodes[id].1);
            hits[id] = (sum_ns / 1000 / gap_us) as usize - samples.len();
            samples.resize(samples.len() + hits[id], id);
            unvisited.extend(nodes[id].2.iter().rev());
        }
        write!(out, r#"{{"nodes":["#)?;
        for (id, (frame, _, children)) in nodes.iter().enumerate().skip(ROOT) {
            let node = json!({"id": id, "callFrame": frames[*frame], "hitCount": hits[id], "children": children});
            write!(out, "{}{node}", if id == ROOT { "" } else { "," })?;
        }
        let (end_us, deltas) =
            (START_US + gap_us * (samples.len() as u64 + 1), json!(vec![gap_us; samples.len()]));
        writeln!(
            out,
            r#"],"startTime":{START_US},"endTime":{end_us},"samples":{},"timeDeltas":{deltas}}}"#,
            json!(samples)
        )
    }
}
