//! Names the stacks from which a loop's thread does synchronous I/O, and reports their calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use loopscope_common::sync_io::{Access, FirstCall};

use super::detail;
use super::journal::Journal;
use super::target::Target;
use super::tracer::Tracer;
use crate::analysis::blame;
use crate::probe::Probes;
use crate::process::{ElfCache, Memory};
use crate::record::{Body, Detail, Frame, Language, LoopRef, SyncIo};
use crate::stack::NativeFrame;
use crate::stack::capture::Capture;

/// Stacks are read for this long at a time. The samples of stalls wait meanwhile, and they too are
/// lost if their process ends.
const READING_TIME: Duration = Duration::from_millis(5);
/// For one loop. Calls from a stack beyond these are reported without it.
const MOST_UNREAD: usize = 2048;
/// With this many calls of loops that have yet to be found, later ones stay in the ring.
const MOST_EARLY: usize = 256;
const MOST_FRAMES: usize = 65_536;

/// The places from which one loop has done synchronous I/O.
#[derive(Default)]
pub struct CallSites {
    sites: Vec<Site>,
    unread: BTreeMap<Turn, Unread>,
    frames: Vec<Frame>,
    index: HashMap<Frame, usize>,
    /// How many of `frames` have been through source maps.
    placed: usize,
}

/// The order of reading. A loader sends stacks faster than they can be read, and they are lost when
/// the process ends. So the first of each kin goes before any repeat, and the newest first, as tests
/// run after what they load.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_repeat: bool,
    is_startup: bool,
    rank: u64,
    at: Reverse<u64>,
    site: usize,
}

impl Turn {
    fn is_urgent(&self) -> bool {
        !self.is_repeat && !self.is_startup
    }
}

struct Unread {
    capture: Capture,
    has_script: bool,
}

struct Site {
    key: u64,
    group: u64,
    reported: u64,
    first_at: u64,
    is_startup: bool,
    detail: Detail,
    /// Indices into `CallSites::frames`; `None` while it is unread, and empty if it cannot be read.
    stack: Option<Vec<usize>>,
    is_partial: bool,
    /// It is a nested wait that has not been shown to be for a child.
    is_doubtful: bool,
}

impl Tracer {
    /// The first calls that have been sent and that no loop has taken.
    pub fn drain_first_calls(&mut self) -> Vec<FirstCall> {
        let mut firsts = std::mem::take(&mut self.early_calls);
        firsts.extend(self.probes.sync_calls.drain());
        firsts
    }

    /// New loops have been looked for since `firsts` were drained.
    pub fn take_first_calls(&mut self, firsts: &[FirstCall]) {
        for first in firsts {
            match self.watches.get_mut(&first.sample.head.loop_slot) {
                Some(watch) => watch.call_sites.add(first),
                None => self.probes.sync_calls.forget(first.key, first.group),
            }
        }
        self.read_call_sites(|_| true);
    }

    /// For the pauses in other long work.
    pub fn read_urgent_calls(&mut self) {
        self.read_call_sites(Turn::is_urgent);
    }

    fn read_call_sites(&mut self, is_wanted: fn(&Turn) -> bool) -> Option<()> {
        let until = self.settings.sync_io.then(|| Instant::now() + READING_TIME)?;
        while Instant::now() < until {
            self.take_calls_of_known_loops();
            let turns = self
                .watches
                .values_mut()
                .filter_map(|watch| Some((*watch.call_sites.unread.first_key_value()?.0, watch)));
            let (_, watch) = turns.min_by_key(|&(turn, _)| turn).filter(|(it, _)| is_wanted(it))?;
            watch.call_sites.read_next(self.targets.get_mut(&watch.pid), &mut self.binaries);
        }
        Some(())
    }

    /// A call that came meanwhile may have an earlier turn than all that are waiting.
    fn take_calls_of_known_loops(&mut self) {
        if self.early_calls.len() >= MOST_EARLY {
            return;
        }
        for first in self.probes.sync_calls.drain() {
            match self.watches.get_mut(&first.sample.head.loop_slot) {
                Some(watch) => watch.call_sites.add(&first),
                None => self.early_calls.push(first),
            }
        }
    }
}

impl CallSites {
    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    fn add(&mut self, first: &FirstCall) {
        let is_startup = first.is_startup != 0;
        let has_room = self.unread.len() < MOST_UNREAD;
        if has_room {
            let capture = Capture::from_sample(&first.sample);
            let (rank, at) = (first.rank, Reverse(first.sample.head.time));
            self.unread.insert(
                Turn { is_repeat: rank > 0, is_startup, rank, at, site: self.sites.len() },
                Unread { capture, has_script: first.has_script != 0 },
            );
        }
        self.sites.push(Site {
            key: first.key,
            group: first.group,
            reported: 0,
            first_at: first.sample.head.time,
            is_startup,
            detail: detail_of(first),
            stack: (!has_room).then(Vec::new),
            is_partial: false,
            is_doubtful: matches!(first.sample.head.registers.access(), Access::Wait(_)),
        });
    }

    fn read_next(&mut self, target: Option<&mut Target>, binaries: &mut ElfCache) -> Option<()> {
        let (turn, Unread { capture, has_script }) = self.unread.pop_first()?;
        let is_doubtful = self.sites.get(turn.site)?.is_doubtful;
        // The names of scripts go with the thread's memory, and other processes' stacks are waiting.
        let image = target.and_then(|target| target.image.as_mut()).filter(|image| {
            !has_script || is_doubtful || image.memory.word(capture.saved.sp).is_some()
        });
        let stack = image.filter(|image| !image.reader.must_read_at_once()).map(|image| {
            let stack = image.stack(&capture);
            let is_unmapped = |frame: &NativeFrame| image.modules.at(frame.pc).is_none();
            if stack.frames.iter().any(is_script) || !stack.native.last().is_some_and(is_unmapped) {
                return stack;
            }
            // The call may come from a library that was loaded since the map was read.
            image.modules.refresh(binaries);
            image.stack(&capture)
        });
        let mut stack = stack.unwrap_or_default();
        let is_spawn = stack.in_spawn
            || stack.frames.iter().any(|frame| frame.function.as_deref() == Some("spawnSync"));
        if has_script && !stack.frames.iter().any(is_script) {
            stack.frames.clear();
        }
        let frames: Option<_> = stack.frames.into_iter().map(|frame| self.intern(frame)).collect();
        let site = self.sites.get_mut(turn.site)?;
        (site.stack, site.is_partial) = (Some(frames.unwrap_or_default()), stack.is_partial);
        site.is_doubtful &= !is_spawn;
        Some(())
    }

    fn intern(&mut self, frame: Frame) -> Option<usize> {
        if self.frames.len() >= MOST_FRAMES {
            return self.index.get(&frame).copied();
        }
        Some(*self.index.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() - 1
        }))
    }

    /// Reads what is left, as the loop's last Records are due.
    pub fn read_rest(&mut self, mut target: Option<&mut Target>, binaries: &mut ElfCache) {
        while self.read_next(target.as_deref_mut(), binaries).is_some() {}
    }

    /// Writes a Record for each stack with new calls, in the interval that `began`. A stack that has
    /// yet to be read waits for the next.
    pub fn write(
        &mut self,
        of: LoopRef,
        began: u64,
        probes: &Probes,
        mut target: Option<&mut Target>,
        journal: &mut Journal,
    ) {
        if self.placed < self.frames.len()
            && target.as_mut().is_some_and(|target| target.place(&mut self.frames[self.placed..]))
        {
            self.placed = self.frames.len();
        }
        // Code that is compiled anew, or moved, has a new hash and the same stack.
        let mut merged = BTreeMap::<_, (u64, &Site)>::new();
        for site in &mut self.sites {
            if site.stack.is_none() || site.is_doubtful {
                continue;
            }
            let total = probes.sync_calls.count(site.key);
            let calls = total.saturating_sub(std::mem::replace(&mut site.reported, total));
            let site = &*site;
            let stack = site.stack.as_deref().unwrap_or_default();
            let path = site.detail.path.as_ref().filter(|_| stack.is_empty());
            if calls > 0 {
                let alike = (site.is_startup, stack, &site.detail.syscall, path);
                merged.entry(alike).or_insert((0, site)).0 += calls;
            }
        }
        // In the order in which they began, so that a file is opened before it is read.
        let mut merged: Vec<_> = merged.into_iter().collect();
        merged.sort_by_key(|(_, (_, site))| site.first_at);
        for ((startup, stack, ..), (calls, site)) in merged {
            let frames: Vec<_> = stack.iter().filter_map(|&at| self.frames.get(at)).collect();
            let stack = (!frames.is_empty()).then(|| frames.iter().copied().cloned().collect());
            let culprit = blame::culprit(&[(frames, 1)]).filter(|_| !site.is_partial);
            // A loader's calls would have every file of its package read.
            let shown = culprit.as_ref().filter(|it| journal.takes_source && blame::is_users(it));
            let source = shown.and_then(|frame| target.as_mut()?.excerpt(frame));
            let detail = Some(site.detail.clone());
            let record = SyncIo { of, calls, startup, detail, stack, culprit, source };
            journal.write(began.max(site.first_at), Body::SyncIo(Box::new(record)));
        }
    }

    pub fn release(self, probes: &mut Probes) {
        self.sites.iter().for_each(|site| probes.sync_calls.forget(site.key, site.group));
    }
}

fn is_script(frame: &Frame) -> bool {
    frame.language != Language::Native && frame.file.is_some()
}

/// An fd may be another file's by now, so its path is not looked up.
fn detail_of(first: &FirstCall) -> Detail {
    let registers = &first.sample.head.registers;
    let call = detail::name_of_call(registers).unwrap_or_default();
    match registers.access() {
        Access::Path(_) => {
            let path = first.path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty());
            Detail { path: path.map(|path| String::from_utf8_lossy(path).into_owned()), ..call }
        }
        Access::Fd(fd) => Detail { fd: fd.try_into().ok(), fd_type: Some("file".into()), ..call },
        Access::None | Access::Child | Access::Wait(_) => call,
    }
}
