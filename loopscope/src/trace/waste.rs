//! Finds where waste comes from: the fd, and the calling stack.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::time::Duration;

use loopscope_common::activity::WasteFds;
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Thread;
use loopscope_common::wire::Sample;
use loopscope_common::x86_64::call_name;

use super::detail;
use super::sampling::{AT_ONCE, Unread};
use super::tracer::Tracer;
use crate::analysis::blame::users_stacks;
use crate::analysis::evidence::Evidence;
use crate::analysis::stall::Profile;
use crate::probe::slots::field;
use crate::probe::{Links, Probes};
use crate::process::procfs::epoll::registered_with;
use crate::record::{Detail, Runtime, Tid, Waste, WasteKind};

/// A hunt for stacks ends with this many samples, or at this age. In a spin of empty callbacks few
/// samples have any of the user's code, so it waits for some that do.
const ENOUGH_SAMPLES: u32 = 24;
const ENOUGH_USERS: usize = 3;
const LONGEST_HUNT_NS: u64 = 3_000_000_000;
const MOST_HUNTS: usize = 4;
/// How long stacks and fds are taken to hold.
const STACKS_LAST_NS: u64 = 60_000_000_000;
const FDS_LAST_NS: u64 = 1_000_000_000;
const MOST_FDINFO: u64 = 8 << 20;
const READY_BITS: [(u64, &str); 7] = [
    (1, "in"),
    (2, "pri"),
    (4, "out"),
    (8, "err"),
    (0x10, "hup"),
    (0x20, "nval"),
    (0x2000, "rdhup"),
];

/// A faster clock on a thread that wastes CPU, for a moment.
pub struct Hunt {
    began: u64,
    _clock: Option<Links>,
}

struct About {
    detail: Detail,
    ready: Option<Vec<String>>,
    at: u64,
}

#[derive(Default)]
pub struct Sources {
    pub evidence: Evidence,
    hunted_at: Option<u64>,
    fds: BTreeMap<WasteKind, About>,
}

impl Sources {
    pub fn explain(&self, waste: &mut Waste) {
        if let Some(about) = self.fds.get(&waste.kind) {
            (waste.fd, waste.ready) = (about.detail.fd, about.ready.clone());
            waste.detail = Some(about.detail.clone());
        }
        (waste.stack, waste.culprit) = Profile::by_samples(&self.evidence).source();
    }
}

impl Tracer {
    /// `found` is what a thread has wasted since it was last surveyed.
    pub fn look_into(
        &mut self,
        slot: u32,
        found: &[Waste],
        waste_fds: &WasteFds,
        now: u64,
    ) -> Option<()> {
        let tid =
            self.members.get(&slot).filter(|member| !member.is_gone && !found.is_empty())?.tid;
        let mut is_new = false;
        for waste in found {
            let known = self.row_of(slot)?.sources.fds.get(&waste.kind).map(|about| about.at);
            is_new |= known.is_none_or(|at| now > at + 10 * FDS_LAST_NS);
            if known.is_none_or(|at| now > at + FDS_LAST_NS) {
                let about = about(&self.probes, tid, waste.kind, waste_fds, now);
                self.row_of(slot)?.sources.fds.insert(waste.kind, about);
            }
        }
        let has_room = self.hunts.len() < MOST_HUNTS && !self.hunts.contains_key(&slot);
        let sources = &mut self.row_of(slot)?.sources;
        if is_new {
            sources.hunted_at = None;
        }
        if has_room && sources.hunted_at.is_none_or(|at| now > at + STACKS_LAST_NS) {
            (sources.evidence, sources.hunted_at) = (Evidence::default(), Some(now));
            // The clock on each CPU samples it too, only slower.
            self.hunts
                .insert(slot, Hunt { began: now, _clock: self.probes.clock_thread(tid).ok() });
            self.probes.threads.slots.set(slot, field!(Thread, rules.wants_stacks), 1);
            self.targets
                .get_mut(&self.members.get(&slot)?.pid)?
                .image
                .as_mut()?
                .modules
                .refresh(&mut self.binaries);
        }
        Some(())
    }

    pub fn end_old_hunt(&mut self, slot: u32, now: u64) {
        if self.hunts.get(&slot).is_some_and(|hunt| now > hunt.began + LONGEST_HUNT_NS) {
            self.end_hunt(slot);
        }
    }

    pub fn end_hunt(&mut self, slot: u32) {
        if self.hunts.remove(&slot).is_some() {
            self.probes.threads.slots.set(slot, field!(Thread, rules.wants_stacks), 0);
        }
    }

    pub fn take_waste_sample(&mut self, sample: &Sample) -> Option<()> {
        let slot = Some(sample.head.thread).filter(|_| sample.head.is_wasting != 0)?;
        let pid = self.members.get(&slot).filter(|_| self.hunts.contains_key(&slot))?.pid;
        let activity = self.probes.threads.slots.get(slot, field!(Thread, activity));
        if activity.did_work_in(sample.head.spin_pass, self.probes.now()) {
            return None;
        }
        let age = Duration::from_nanos(self.probes.now().saturating_sub(sample.head.time));
        if self.targets.get(&pid)?.must_read_at_once() && age > 2 * AT_ONCE {
            return None;
        }
        let mut evidence = std::mem::take(&mut self.row_of(slot)?.sources.evidence);
        let target = self.targets.get_mut(&pid)?;
        Unread::running(sample).read(target, false, &mut evidence);
        evidence.place_new_frames(|frames| target.place(frames));
        let has_scripts = matches!(target.runtime(), Runtime::Node | Runtime::Python);
        if evidence.samples >= ENOUGH_SAMPLES
            && (!has_scripts || users_stacks(&evidence) >= ENOUGH_USERS)
        {
            self.end_hunt(slot);
        }
        self.row_of(slot)?.sources.evidence = evidence;
        Some(())
    }
}

fn about(probes: &Probes, tid: Tid, kind: WasteKind, waste_fds: &WasteFds, at: u64) -> About {
    let is_ready = kind == WasteKind::ReadyUnserved && waste_fds.ready_events != 0;
    let (call, fd) = match kind {
        WasteKind::Eagain | WasteKind::SleepPoll => {
            (waste_fds.futile_call, Some(waste_fds.futile_fd))
        }
        WasteKind::ReadyUnserved => {
            (waste_fds.wait_call, is_ready.then(|| ready_fd(tid, waste_fds)).flatten())
        }
        _ => (waste_fds.wait_call, waste_fds.wait_kind.has_fd().then_some(waste_fds.wait_fd)),
    };
    let detail = fd.map(|fd| detail::of_fd(probes, tid, fd)).unwrap_or_default();
    let ready = READY_BITS
        .iter()
        .filter(|(bit, _)| waste_fds.ready_events & bit != 0)
        .map(|&(_, name)| name.into());
    About {
        detail: Detail { syscall: call_name(call.into()).map(Into::into), ..detail },
        ready: is_ready.then(|| ready.collect()),
        at,
    }
}

fn ready_fd(tid: Tid, waste_fds: &WasteFds) -> Option<u32> {
    if waste_fds.wait_kind != WaitKind::Epoll {
        return waste_fds.ready_key.try_into().ok();
    }
    let info = std::fs::File::open(format!("/proc/{tid}/fdinfo/{}", waste_fds.wait_fd)).ok()?;
    registered_with(BufReader::new(info.take(MOST_FDINFO)), waste_fds.ready_key)
}
