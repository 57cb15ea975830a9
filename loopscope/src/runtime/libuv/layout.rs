//! Where the phases of an iteration begin in one build of libuv.
//!
//! `uv_run` is exported, so it survives stripping. It is decoded, and each phase is either a
//! function that it calls or, once inlined, a part of it. Every point is the start of a decoded
//! instruction. A phase that cannot be placed for certain gets no point and is reported as merged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{fields, phases};
use crate::process::Elf;
use crate::record::Phase;
use crate::runtime::code::{Call, Function, Value, bounds, field_of_getter};

const MAX_CALLEES: usize = 64;

type PhaseOfName = fn(&str) -> Option<Phase>;

/// The phases as a cycle, which is the same before and since libuv 1.45, and whether `uv_run` calls
/// each one's function even when it has no work.
const CYCLE: [(Phase, bool); 8] = [
    (Phase::Timers, true),
    (Phase::Pending, true),
    (Phase::Idle, true),
    (Phase::Prepare, true),
    (Phase::Poll, true),
    (Phase::Pending, false),
    (Phase::Check, true),
    (Phase::Closing, true),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    /// The start of `uv_run`. The first argument is the loop.
    RunEntry,
    /// A return instruction of `uv_run`. The stack pointer is as at `RunEntry`.
    RunReturn,
    /// The start of a phase's function. The first argument is the loop.
    Entry(Phase),
    /// In `uv_run`'s own frame. Reached only when the phase has work, and then up to once for each callback.
    Inside(Phase),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    /// The link-time address.
    pub address: u64,
    pub kind: PointKind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub version: Option<(u8, u8, u8)>,
    /// Whether an iteration starts with its timers, as before 1.45, rather than ends with them.
    pub timers_first: bool,
    /// The link-time bounds of `uv_run`.
    pub run: Range<u64>,
    /// In order of address. Empty if `uv_run` could not be decoded.
    pub points: Vec<Point>,
    /// The phases without a point, each with the phases that its time may be counted in.
    pub merged: BTreeMap<Phase, Vec<Phase>>,
    returns: BTreeMap<u64, Phase>,
}

impl Layout {
    /// `None` if the file does not define `uv_run`.
    pub fn of(elf: &Elf) -> Option<Self> {
        elf.decoded(|| Self::find(elf, phases::by_name))
    }

    /// The phase that is running while this link-time return address in `uv_run` is on the stack.
    /// `None` for the bookkeeping between phases, and for merged phases.
    pub fn phase_of_return(&self, address: u64) -> Option<Phase> {
        self.returns.get(&address).copied()
    }

    fn find(elf: &Elf, by_name: PhaseOfName) -> Option<Self> {
        let start = elf.symbol("uv_run")?.address;
        let version = Function::named(elf, "uv_version")
            .and_then(|function| function.constant_result())
            .map(|version| ((version >> 16) as u8, (version >> 8) as u8, version as u8));
        // `uv_metrics_info` came with the new order.
        let has_old_order = || elf.symbol("uv_metrics_info").is_none();
        let mut layout = Self {
            version,
            timers_first: version.map_or_else(has_old_order, |version| version < (1, 45, 0)),
            run: bounds(elf, start).unwrap_or(start..start),
            ..Self::default()
        };
        if let Some(run) = Function::at(elf, start) {
            let calls: Vec<_> = run.calls().collect();
            let time = elf.symbol("uv_now").and_then(|it| field_of_getter(elf, it.address));
            let growth = fields::GROWTHS.into_iter().find(|it| Some(fields::TIME + it) == time);
            let growth = growth.unwrap_or(0);
            layout.add(run.entry(), PointKind::RunEntry);
            run.returns().for_each(|address| layout.add(address, PointKind::RunReturn));
            layout.add_called_phases(elf, &calls, by_name, growth);
            layout.add_inlined_pending(&calls);
            layout.add_inlined_closing(&run, &calls, growth);
        }
        layout.points.sort_by_key(|point| point.address);
        layout.points.dedup();
        layout.merged = merged(&layout.points);
        Some(layout)
    }

    fn add(&mut self, address: u64, kind: PointKind) {
        self.points.push(Point { address, kind });
    }

    fn add_called_phases(&mut self, elf: &Elf, calls: &[Call], by_name: PhaseOfName, growth: u64) {
        let calls_to = |target| calls.iter().filter(move |call| call.target == Some(target));
        let targets: BTreeSet<_> = calls.iter().filter_map(|call| call.target).collect();
        let mut candidates = BTreeMap::<Phase, Vec<_>>::new();
        for target in targets.into_iter().take(MAX_CALLEES) {
            let Some(callee) = Function::at(elf, target) else { continue };
            let symbol = elf.symbol_at(target).filter(|(_, symbol)| symbol.address == target);
            let passes_loop = calls_to(target).all(phases::passes_loop);
            let by_behaviour = || phases::by_behaviour(&callee, growth).filter(|_| passes_loop);
            if let Some(phase) = symbol.and_then(|(name, _)| by_name(&name)).or_else(by_behaviour) {
                candidates.entry(phase).or_default().push((target, callee.entry()));
            }
        }
        for (phase, candidates) in candidates {
            if let [(target, entry)] = candidates[..] {
                self.add(entry, PointKind::Entry(phase));
                self.returns.extend(calls_to(target).map(|call| (call.return_address, phase)));
            }
        }
    }

    fn add_inlined_pending(&mut self, calls: &[Call]) {
        // An inlined poll phase calls watchers too, and the two could not be told apart.
        if !self.points.iter().any(|point| point.kind == PointKind::Entry(Phase::Poll)) {
            return;
        }
        for call in calls {
            if phases::runs_pending_watcher(call)
                && !self.returns.contains_key(&call.return_address)
            {
                self.add(call.address, PointKind::Inside(Phase::Pending));
                self.returns.insert(call.return_address, Phase::Pending);
            }
        }
    }

    fn add_inlined_closing(&mut self, run: &Function, calls: &[Call], growth: u64) {
        let mut branches: BTreeMap<_, _> =
            run.branches_on(Value::Taken(fields::CLOSING_HANDLES + growth)).collect();
        let phase_calls = calls
            .iter()
            .filter_map(|call| Some((call.index, self.phase_of_return(call.return_address)?)));
        let passed = last_phases_passed(run, &phase_calls.collect(), &branches);
        let only_after = |index: usize, phase| passed[index].iter().eq([&phase]);
        // The others are within the phase.
        branches.retain(|&branch, _| !only_after(branch, Phase::Closing));
        if branches.is_empty() || !branches.values().all(|&start| only_after(start, Phase::Closing))
        {
            return;
        }
        for &start in branches.values() {
            self.add(run.code()[start].address, PointKind::Inside(Phase::Closing));
        }
        for call in calls.iter().filter(|call| only_after(call.index, Phase::Closing)) {
            self.returns.entry(call.return_address).or_insert(Phase::Closing);
        }
    }
}

/// For each instruction, the phases that can be the last one begun on a path to it. A phase begins
/// at one of `calls`, or where one of `closing_branches` is taken towards its work.
fn last_phases_passed(
    run: &Function,
    calls: &BTreeMap<usize, Phase>,
    closing_branches: &BTreeMap<usize, usize>,
) -> Vec<BTreeSet<Phase>> {
    let successors = run.successors();
    let mut passed = vec![BTreeSet::new(); successors.len()];
    let mut work = vec![(0, Phase::Outside)];
    while let Some((index, phase)) = work.pop() {
        if passed[index].insert(phase) {
            let phase = calls.get(&index).copied().unwrap_or(phase);
            work.extend(successors[index].iter().map(|&next| match closing_branches.get(&index) {
                Some(&start) if run.past_padding(next) == Some(start) => (start, Phase::Closing),
                _ => (next, phase),
            }));
        }
    }
    passed
}

/// A phase without a point counts towards the last point hit before it: any one back to the first
/// that is hit in every iteration.
fn merged(points: &[Point]) -> BTreeMap<Phase, Vec<Phase>> {
    let has = |kind| points.iter().any(|point| point.kind == kind);
    let is_found = |phase| has(PointKind::Entry(phase)) || has(PointKind::Inside(phase));
    let mut merged = BTreeMap::<Phase, Vec<Phase>>::new();
    let lacking = CYCLE.iter().enumerate().filter(|(_, (phase, _))| !is_found(*phase));
    for (position, &(missing, _)) in lacking {
        let hosts = merged.entry(missing).or_default();
        for &(earlier, always_called) in CYCLE[position..].iter().chain(&CYCLE[..position]).rev() {
            if is_found(earlier) && !hosts.contains(&earlier) {
                hosts.push(earlier);
            }
            if always_called && has(PointKind::Entry(earlier)) {
                break;
            }
        }
        if hosts.is_empty() {
            hosts.push(Phase::Unknown);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use super::*;
    use crate::process::fixtures::{Running, arm_libuvs, compile, node_builds, output_of};
    use crate::process::{ElfCache, Modules};

    fn open(path: &Path) -> Elf {
        Elf::open(File::open(path).unwrap()).unwrap()
    }

    fn libuv_of(node: &Path) -> PathBuf {
        let mut process = Running::start(
            Command::new(node).args(["-e", "console.log(); process.stdin.resume()"]),
        );
        process.line();
        let modules = Modules::read(process.pid(), &ElfCache::default()).unwrap();
        modules.find_symbol("uv_run").unwrap().0.path.clone().into()
    }

    #[test]
    fn every_phase_of_every_node_is_found_with_or_without_names() {
        for node in node_builds() {
            let elf = open(&libuv_of(&node));
            let layout = Layout::of(&elf).unwrap();
            let (major, minor, patch) = layout.version.unwrap();
            let reported = output_of(node.to_str().unwrap(), &["-p", "process.versions.uv"]);
            assert_eq!(format!("{major}.{minor}.{patch}"), reported.trim());
            assert_eq!(layout.merged, BTreeMap::new(), "{node:?}");

            let unnamed = Layout::find(&elf, |_| None);
            assert_eq!(unnamed.as_ref(), Some(&layout), "{node:?}");
        }
    }

    #[test]
    fn every_phase_is_found_in_the_builds_for_arm() {
        for libuv in arm_libuvs() {
            let elf = open(&libuv);
            let layout = Layout::of(&elf).unwrap();
            assert!(layout.version.is_some_and(|it| it >= (1, 44, 0) && it.0 == 1), "{libuv:?}");
            assert_eq!(layout.merged, BTreeMap::new(), "{libuv:?}");
            assert_eq!(Layout::find(&elf, |_| None).as_ref(), Some(&layout), "{libuv:?}");
        }
    }

    #[test]
    fn points_in_uv_run_are_instructions_according_to_objdump() {
        for libuv in node_builds().iter().map(|node| libuv_of(node)) {
            let layout = Layout::of(&open(&libuv)).unwrap();
            let start = format!("--start-address={}", layout.run.start);
            let stop = format!("--stop-address={}", layout.run.end);
            let arguments = ["-d", "--no-show-raw-insn", &start, &stop, libuv.to_str().unwrap()];
            let listing = output_of("objdump", &arguments);
            for point in layout.points.iter().filter(|point| layout.run.contains(&point.address)) {
                let label = format!("{:x}:", point.address);
                let line =
                    listing.lines().find(|line| line.trim_start().starts_with(&label)).unwrap();
                assert_eq!(line.contains("ret"), point.kind == PointKind::RunReturn, "{line}");
            }
            let returns = layout.points.iter().filter(|point| point.kind == PointKind::RunReturn);
            assert_eq!(returns.count(), listing.matches("\tret").count());
        }
    }

    #[test]
    fn two_callees_that_look_alike_are_merged_not_guessed() {
        let source = "struct handle { void (*run)(void); struct handle *next; };
            #define RUNS(name, list) __attribute__((noinline, visibility(\"hidden\"))) void name(char *loop) { \\
                for (struct handle *h = *(struct handle **)(loop + list); h; h = h->next) h->run(); }
            RUNS(idle, 0x1a0) RUNS(one, 0x180) RUNS(other, 0x180) RUNS(check, 0x190)
            int uv_run(char *loop) { idle(loop); one(loop); other(loop); check(loop); return 0; }";
        let (_directory, library) =
            compile(source, &["-O1", "-shared", "-fPIC", "-s", "-fcf-protection"]);
        let elf = open(&library);
        let layout = Layout::of(&elf).unwrap();
        let is_entry = |point: &&Point| matches!(point.kind, PointKind::Entry(_));
        let entries: Vec<_> = layout.points.iter().filter(is_entry).collect();
        let kinds: Vec<_> = entries.iter().map(|point| point.kind).collect();
        assert_eq!(kinds, [PointKind::Entry(Phase::Idle), PointKind::Entry(Phase::Check)]);
        let before = elf.read(entries[0].address - 4, 4).unwrap();
        assert_eq!(before, [0xf3, 0x0f, 0x1e, 0xfa], "endbr64 is stepped over");
        assert_eq!(layout.merged[&Phase::Prepare], [Phase::Idle]);
        assert_eq!(layout.merged[&Phase::Pending], [Phase::Check, Phase::Idle]);
    }
}
