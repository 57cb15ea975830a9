//! Finds where waste comes from: the fd, and the calling stack.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use loopscope_common::activity::WasteFds;
use loopscope_common::call::WaitKind;
use loopscope_common::cpu::call_name;
use loopscope_common::wire;

use crate::analysis::blame::{is_script, written_stacks};
use crate::analysis::evidence::Evidence;
use crate::analysis::stall::WeighedSamples;
use crate::probe::{Hint, Links, ThreadSlot};
use crate::process::kernel::Kernel;
use crate::process::procfs::epoll::registered_with;
use crate::reader::{Observation, Request, Sample, Sources, detail};
use crate::record::{Body, Detail, LoopRef, Tid, Waste, WasteKind};
use crate::trace::processes::Target;
use crate::trace::schedule::AT_ONCE;
use crate::trace::tracer::Context;

/// Sampling ends with this many samples, or at this age. In a spin of empty callbacks few samples
/// have any code but the loop's own, so it waits for some that do.
const ENOUGH_SAMPLES: u32 = 24;
const ENOUGH_WRITTEN: usize = 3;
const LONGEST_SAMPLING_NS: u64 = 3_000_000_000;
/// The age for a spin that is seen to run scripts, as the user's may be in only a few samples a second.
const LONGEST_IN_SCRIPTS_NS: u64 = 12_000_000_000;
/// In the whole trace, at one time.
const MOST_SAMPLERS: usize = 4;
const MOST_UNREAD: usize = 64;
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
pub struct WasteSampler {
    thread: ThreadSlot,
    began: u64,
    _clock: Option<Links>,
    _count: Arc<()>,
}

impl WasteSampler {
    pub fn is_too_old(&self, now: u64, in_scripts: bool) -> bool {
        let longest = if in_scripts { LONGEST_IN_SCRIPTS_NS } else { LONGEST_SAMPLING_NS };
        now > self.began + longest
    }

    pub fn stop(self, cx: &mut Context) {
        cx.backend.threads().tell(self.thread, Hint::WantsStacks(false));
    }
}

struct About {
    detail: Detail,
    ready: Option<Vec<String>>,
    at: u64,
}

/// Where one row's waste comes from.
#[derive(Default)]
pub struct WasteSources {
    evidence: Evidence,
    unread: VecDeque<Request<Vec<Observation>>>,
    sampled_at: Option<u64>,
    fds: BTreeMap<WasteKind, About>,
}

impl WasteSources {
    /// `found` is what a thread has wasted since it was last surveyed.
    pub fn note(&mut self, cx: &Context, tid: Tid, found: &[Waste], fds: &WasteFds, now: u64) {
        for waste in found {
            let known = self.fds.get(&waste.kind).map(|about| about.at);
            if known.is_none_or(|at| now > at + 10 * FDS_LAST_NS) {
                self.sampled_at = None;
            }
            if known.is_none_or(|at| now > at + FDS_LAST_NS) {
                self.fds.insert(waste.kind, about(&*cx.readers.kernel, tid, waste.kind, fds, now));
            }
        }
    }

    /// `None` if the stacks that it has still hold, or too many threads are being sampled.
    pub fn start_sampler(
        &mut self,
        cx: &mut Context,
        (thread, tid): (ThreadSlot, Tid),
        now: u64,
    ) -> Option<WasteSampler> {
        let is_due = self.sampled_at.is_none_or(|at| now > at + STACKS_LAST_NS);
        (is_due && Arc::strong_count(&cx.waste_samplers) <= MOST_SAMPLERS).then_some(())?;
        (self.evidence, self.unread, self.sampled_at) =
            (Evidence::default(), VecDeque::new(), Some(now));
        cx.backend.threads().tell(thread, Hint::WantsStacks(true));
        // Without this one, the clock on each CPU still samples it, only slower.
        let _clock = cx.backend.host_wide().clock_thread(tid);
        Some(WasteSampler { thread, began: now, _clock, _count: cx.waste_samplers.clone() })
    }

    pub fn has_seen_scripts(&self) -> bool {
        self.evidence.frames.iter().any(is_script)
    }

    pub fn has_enough(&self, target: &Target) -> bool {
        self.evidence.samples >= ENOUGH_SAMPLES
            && (target.facts().is_none_or(|it| !it.has_scripts)
                || written_stacks(&self.evidence) >= ENOUGH_WRITTEN)
    }

    pub fn add_sample(&mut self, cx: &mut Context, target: &Target, sample: &wire::Sample) {
        let (activity, now) =
            (cx.backend.threads().activity(ThreadSlot(sample.head.thread)), cx.now());
        let age = Duration::from_nanos(now.saturating_sub(sample.head.time));
        let is_late = target.must_read_at_once() && age > 2 * AT_ONCE;
        if !is_late
            && !activity.may_have_worked_in(sample.head.spin_pass)
            && self.unread.len() < MOST_UNREAD
        {
            let is_first = self.evidence.samples == 0 && self.unread.is_empty();
            self.unread.push_back(target.reader.read(
                vec![Sample::running(sample)],
                false,
                is_first,
            ));
        }
    }

    pub fn take_answers(&mut self) {
        while let Some(answer) = self.unread.front_mut().and_then(Request::take_answer) {
            self.unread.pop_front();
            for mut observation in answer.into_iter().flatten() {
                // Whose code a frame is decides when there are enough.
                Sources::default().place(&mut observation.stack.frames);
                self.evidence.add(observation);
            }
        }
    }

    /// Writes the waste of the interval that `began`, with where it comes from.
    pub fn write(&self, target: &mut Target, of: LoopRef, mut wastes: Vec<Waste>, began: u64) {
        if wastes.is_empty() {
            return;
        }
        for waste in &mut wastes {
            if let Some(about) = self.fds.get(&waste.kind) {
                (waste.fd, waste.ready) = (about.detail.fd, about.ready.clone());
                waste.detail = Some(about.detail.clone());
            }
        }
        let evidence = self.evidence.clone();
        target.write_later(move |sources| {
            let mut evidence = evidence.clone();
            sources.place(&mut evidence.frames);
            let (stack, culprit) = WeighedSamples::by_samples(&evidence).source();
            let source = culprit.as_ref().and_then(|frame| sources.excerpt(frame));
            let explained = |waste: &Waste| Waste {
                of,
                stack: stack.clone(),
                culprit: culprit.clone(),
                source: source.clone(),
                ..waste.clone()
            };
            wastes.iter().map(|waste| (began, Body::Waste(Box::new(explained(waste))))).collect()
        });
    }
}

fn about(kernel: &dyn Kernel, tid: Tid, kind: WasteKind, fds: &WasteFds, at: u64) -> About {
    let is_ready = kind == WasteKind::ReadyUnserved && fds.ready_events != 0;
    let (call, fd) = match kind {
        WasteKind::Eagain | WasteKind::SleepPoll => (fds.futile_call, Some(fds.futile_fd)),
        WasteKind::ReadyUnserved => (fds.wait_call, is_ready.then(|| ready_fd(tid, fds)).flatten()),
        _ => (fds.wait_call, fds.wait_kind.has_fd().then_some(fds.wait_fd)),
    };
    let detail = fd.map(|fd| detail::of_fd(kernel, tid, fd)).unwrap_or_default();
    let ready = READY_BITS
        .iter()
        .filter(|(bit, _)| fds.ready_events & bit != 0)
        .map(|&(_, name)| name.into());
    About {
        detail: Detail { syscall: call_name(call.into()).map(Into::into), ..detail },
        ready: is_ready.then(|| ready.collect()),
        at,
    }
}

fn ready_fd(tid: Tid, fds: &WasteFds) -> Option<u32> {
    if fds.wait_kind != WaitKind::Epoll {
        return fds.ready_key.try_into().ok();
    }
    let info = std::fs::File::open(format!("/proc/{tid}/fdinfo/{}", fds.wait_fd)).ok()?;
    registered_with(BufReader::new(info.take(MOST_FDINFO)), fds.ready_key)
}
