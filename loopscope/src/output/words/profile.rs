//! A profile in words: its heaviest code in one line, and its tables.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{count, duration, explain, percent, share};
use crate::analysis::profile::{CallTree, Hot};
use crate::record::{FailingCall, Figures, Frame, FrameKind, HotSpot};

/// A line names up to so many functions, and after the first only those with this share.
const MOST_NAMED: usize = 3;
const LEAST_SHARE: f64 = 0.05;
const LEAST_COLLECTOR_SHARE: f64 = 0.005;
/// Less busy time has too few samples, and a loop that is less busy has no need of them in a headline.
const LEAST_BUSY_NS: u64 = 100_000_000;
const LEAST_UTILIZATION: f64 = 0.1;

fn is_collector(spot: &HotSpot) -> bool {
    spot.culprit.kind == Some(FrameKind::Collector)
}

/// `in home (app.js:10), mostly zod`
fn place(spot: &HotSpot, name: impl Fn(&Frame) -> String) -> String {
    let mostly = spot.mostly.as_deref().map(|it| format!(", mostly {}", explain::text(it)));
    match spot.culprit.kind {
        Some(FrameKind::Collector) => "in the garbage collector".into(),
        Some(FrameKind::Gil) => "waiting for the GIL".into(),
        _ => format!("in {}{}", name(&spot.culprit), mostly.unwrap_or_default()),
    }
}

/// `35% in home (app.js:10), mostly zod; 29% in flags (app.js:8); 4% in the garbage collector`
pub fn heaviest(hot: &[HotSpot]) -> Option<String> {
    let is_named = |(at, spot): &(usize, &HotSpot)| match is_collector(spot) {
        true => spot.share >= LEAST_COLLECTOR_SHARE,
        false => *at == 0 || (*at < MOST_NAMED && spot.share >= LEAST_SHARE),
    };
    let all: Vec<_> = hot.iter().map(|it| &it.culprit).collect();
    let word = |(_, spot): (usize, &HotSpot)| {
        format!("{} {}", percent(spot.share), place(spot, |it| explain::culprit_among(it, &all)))
    };
    let words: Vec<_> = hot.iter().enumerate().filter(is_named).map(word).collect();
    (!words.is_empty()).then(|| format!("{} (sampled)", words.join("; ")))
}

/// The same, if the loop is busy enough for that to matter.
pub fn heaviest_if_busy(figures: &Figures, hot: &[HotSpot]) -> Option<String> {
    heaviest(hot).filter(|_| is_busy(figures.busy_ns, figures.duration_ns))
}

pub fn is_busy(busy_ns: u64, duration_ns: u64) -> bool {
    busy_ns >= LEAST_BUSY_NS.min(duration_ns / 2)
        && share(busy_ns, duration_ns) >= LEAST_UTILIZATION
}

/// `35%  in home (/srv/app.js:10), mostly zod`
pub fn line(spot: &HotSpot) -> String {
    format!("{:>5}  {}", percent(spot.share), place(spot, explain::in_full))
}

/// `20 s busy, estimated from 3980 samples; 0.4% has no name`
pub fn basis(hot: &Hot) -> String {
    let mut words =
        format!("{} busy, estimated from {}", duration(hot.busy_ns), count(hot.samples, "sample"));
    if hot.lost_samples > 0 {
        words += &format!(" ({} lost)", hot.lost_samples);
    }
    match share(hot.unnamed_ns, hot.busy_ns) {
        ..0.0005 => words,
        unnamed => format!("{words}; {} has no name", percent(unnamed)),
    }
}

/// `write on fd 2 (pipe) keeps failing with EPIPE`
pub fn failing(FailingCall { error, detail }: &FailingCall, is_now: bool) -> String {
    let call = explain::text(detail.syscall.as_deref().unwrap_or("a call"));
    let fd = detail.fd.map(|fd| format!(" on fd {fd}")).unwrap_or_default();
    let what = [&detail.path, &detail.peer, &detail.fd_type].into_iter().flatten().next();
    let what = what.map(|it| format!(" ({})", explain::text(it))).unwrap_or_default();
    let keeps = if is_now { "keeps" } else { "kept" };
    format!("{call}{fd}{what} {keeps} failing with {}", explain::text(error))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Grouping {
    #[default]
    Function,
    Package,
    File,
}

impl Grouping {
    pub fn name_of(self, frame: &Frame) -> String {
        let binary = || frame.module.as_deref().map(explain::base_name);
        let place = match (self, explain::owner(frame)) {
            _ if frame.kind.is_some() => None,
            (Self::Function, _) => None,
            (Self::File, _) => frame.file.as_deref().map(explain::path).or_else(binary),
            (Self::Package, explain::Owner::User) => Some("(your code)".into()),
            (Self::Package, explain::Owner::Package(name)) => Some(explain::text(name)),
            (Self::Package, _) if frame.file.is_some() => Some("(the runtime)".into()),
            (Self::Package, _) => binary(),
        };
        place.unwrap_or_else(|| explain::culprit(frame))
    }
}

/// One function, package or file.
#[derive(Default)]
pub struct Row {
    pub name: String,
    /// Files in two folders may have one name, and a function of one name.
    pub file: Option<String>,
    /// The time for which it was the culprit, was innermost, and was on the stack.
    pub blamed_ns: u64,
    pub self_ns: u64,
    pub total_ns: u64,
}

/// The heaviest first. In a package or a file, the native code that it calls counts as its own.
pub fn table(tree: &CallTree, grouping: Grouping) -> Vec<Row> {
    let (mut rows, mut places) = (Vec::<Row>::new(), HashMap::new());
    let row_of = |frame: &Frame| {
        let name = grouping.name_of(frame);
        let file = frame.file.clone().filter(|_| grouping == Grouping::Function);
        *places.entry((name.clone(), file.clone())).or_insert_with(|| {
            rows.push(Row { name, file, ..Row::default() });
            rows.len() - 1
        })
    };
    let row_of: Vec<_> = tree.frames.iter().map(row_of).collect();
    let mut counted_for = vec![usize::MAX; rows.len()];
    let stacks = tree.nodes.iter().zip(tree.culprits()).enumerate();
    for (at, (node, culprit)) in stacks.filter(|(_, (node, _))| node.self_ns > 0) {
        let add = |sum: &mut u64| *sum = sum.saturating_add(node.self_ns);
        let mut frames = tree.stack(at).map(|it| it.frame);
        let script =
            frames.find(|&it| grouping == Grouping::Function || tree.frames[it].file.is_some());
        add(&mut rows[row_of[script.unwrap_or(node.frame)]].self_ns);
        culprit.inspect(|&frame| add(&mut rows[row_of[frame]].blamed_ns));
        for row in tree.stack(at).map(|it| row_of[it.frame]) {
            if std::mem::replace(&mut counted_for[row], at) != at {
                add(&mut rows[row].total_ns);
            }
        }
    }
    rows.retain(|row| row.total_ns > 0);
    rows.sort_by_key(|row| Reverse((row.blamed_ns.max(row.self_ns), row.total_ns)));
    rows
}
