//! A long stretch, and what was seen of it, as a stall.

mod causes;
pub mod spent_on;
mod variants;

use std::collections::BTreeMap;

use loopscope_common::account::{Off, Phase, Stretch};

use self::spent_on::Tasks;
use super::blame;
use super::evidence::{Evidence, Kind, MANY_CALLBACKS, heaviest, share};
use crate::record::{Cause, Frame, Language, SpentOn, Stall, WeightedStack};

/// How many stacks a stall's last Record holds, and how many the ones before it.
pub const MOST_STACKS: usize = 64;
pub const MOST_STACKS_SO_FAR: usize = 8;
/// A lone sample names a culprit only for up to this many times the time that it stands for.
const LONE_SAMPLE_REACH: u64 = 4;
/// Where most stacks are partial, this many whole samples must each blame the culprit.
const AGREEING_SAMPLES: u32 = 2;
/// `own_ns` is left out if the thread was held for less than one part in this many.
const HELD_PART: u64 = 10;

#[derive(Clone, Copy)]
pub struct Lengths {
    /// From which a stretch is a stall, and from which a callback is slow.
    pub threshold_ns: u64,
    pub slow_ns: u64,
}

/// `stretch` is settled up to `duration_ns` after it began.
pub fn describe(
    stretch: &Stretch,
    duration_ns: u64,
    evidence: &Evidence,
    Lengths { threshold_ns, slow_ns }: Lengths,
    most_stacks: usize,
) -> Stall {
    let mut stretch = *stretch;
    let held_helpers = causes::count_held_helpers(&mut stretch, evidence);
    causes::count_helpers_as_gc(&mut stretch, evidence);
    stretch.end_callback(duration_ns);
    let times = causes::timed(&stretch, duration_ns);
    let (causes_ns, mut estimated) = causes::split(&times, evidence);
    estimated.extend(held_helpers.filter(|cause| causes_ns.contains_key(cause)));
    if stretch.has(Stretch::LATE_SWITCH) {
        estimated = causes_ns.keys().copied().collect();
    }
    let cause = heaviest(&causes_ns).copied();
    let events = u32::try_from(stretch.result).ok().filter(|_| stretch.has(Stretch::HAS_RESULT));
    let phase = Some(stretch.phase).filter(|&phase| phase != Phase::Unknown).or(evidence.phase());
    let own_ns = duration_ns.saturating_sub(stretch.kept_waiting_ns());
    let saturated = is_saturated(&stretch, events, evidence, slow_ns.min(own_ns / 3));
    let is_mostly_own = own_ns * 2 > duration_ns && !cause.is_some_and(Cause::is_held);
    let is_blamed = !saturated && (own_ns >= threshold_ns || is_mostly_own);
    let was_held = duration_ns - own_ns >= duration_ns / HELD_PART;

    let samples = WeighedSamples::new(evidence, &times);
    let stacks = samples.stacks(most_stacks);
    let own_causes = causes_ns.iter().filter(|(cause, _)| !cause.is_held());
    let own_cause = heaviest(own_causes).copied().filter(|_| is_blamed);
    let details = evidence.details.iter().filter(|((of, _), _)| Some(*of) == own_cause.or(cause));
    let trigger =
        stretch.callbacks.longest_fd.checked_sub(1).and_then(|fd| evidence.reads.get(&fd));
    let ended = stretch.began + duration_ns;
    let timer_due = evidence.timer_due.filter(|&due| due < ended);
    let has_culprit = is_blamed && !rests_on_one_sample(evidence, own_ns);
    let detail =
        heaviest(details.map(|((_, detail), &weight)| (detail, weight))).cloned().flatten();
    // The holder of a lock does not work for what the loop was doing.
    let is_loops = is_blamed && detail.as_ref().is_none_or(|it| it.lock.is_none());
    let request = evidence.origins.request(own_ns).filter(|_| is_loops);
    let async_stack = evidence.origins.async_stack(own_ns).filter(|_| is_loops);
    let culprit = samples.culprit().filter(|_| has_culprit).map(|running| {
        let awaiting = async_stack.into_iter().flatten().find(|it| blame::is_users(it));
        awaiting.filter(|_| !blame::is_users(&running)).cloned().unwrap_or(running)
    });
    let stall = Stall {
        duration_ns,
        startup: stretch.has(Stretch::STARTUP),
        began_before_trace: stretch.has(Stretch::BEFORE_TRACE),
        own_ns: (was_held && own_ns >= threshold_ns).then_some(own_ns),
        saturated,
        events,
        phase: phase.map(Into::into),
        cause,
        causes_ns,
        estimated,
        queue: samples.queue().filter(|_| !saturated),
        detail,
        trigger: (trigger.cloned())
            .filter(|read| matches!(read.fd_type.as_deref(), Some("tcp" | "udp" | "unix")))
            .filter(|_| is_loops && matches!(phase, None | Some(Phase::Poll))),
        timer_delay_ns: timer_due.map(|due| ended - due.max(stretch.began)),
        samples: evidence.samples,
        stack: stacks.iter().map(|it| &it.stack).find(|stack| !stack.is_empty()).cloned(),
        stacks: (!stacks.is_empty()).then_some(stacks),
        async_stack: async_stack.cloned(),
        culprit,
        request: request.cloned(),
        held_requests: evidence.origins.held(request),
        ..Stall::default()
    };
    if is_blamed { with_spent_on(stall, &samples, own_ns) } else { stall }
}

fn with_spent_on(mut stall: Stall, samples: &WeighedSamples, own_ns: u64) -> Stall {
    let Evidence { tasks, origins, .. } = samples.evidence;
    let shown = |(kind, ns, _): (&Kind, _, _)| spent_on::Shown {
        frames: samples.frames(&kind.frames),
        ns,
        continues_call: kind.continues_call,
    };
    let shown: Vec<_> = samples.kinds(|_| true).map(shown).collect();
    let tasks = match tasks.are_many_and_under(own_ns / 3) {
        true => Tasks::ManyShort,
        false if tasks.count > 0 && tasks.unknown < own_ns / 2 => Tasks::SomeLong,
        false => Tasks::Unknown,
    };
    stall.spent_on = spent_on::of(&stall, &shown, tasks);
    if stall.spent_on == Some(SpentOn::Rendering) && !rests_on_one_sample(samples.evidence, own_ns)
    {
        stall.culprit = spent_on::culprit_of_rendering(stall.culprit.take(), &shown);
        stall.page =
            origins.page(own_ns).filter(|_| stall.request.is_some()).map(|it| it.name.clone());
    }
    stall
}

/// Whether only one sample can name a culprit, and it covers little of the thread's time.
fn rests_on_one_sample(evidence: &Evidence, own_ns: u64) -> bool {
    let mut fit = evidence.stacks.iter().filter(|(kind, _)| kind.is_whole());
    matches!((fit.next(), fit.next()), (Some((_, &(weight, 1))), None) if weight.saturating_mul(LONE_SAMPLE_REACH) < own_ns)
}

/// Callbacks are told apart by their receives, or else by their stacks.
fn is_saturated(
    stretch: &Stretch,
    events: Option<u32>,
    evidence: &Evidence,
    short_ns: u64,
) -> bool {
    let reads = &stretch.callbacks;
    let has_short_reads =
        reads.count.min(events.unwrap_or(0)) >= MANY_CALLBACKS && reads.longest_ns < short_ns;
    !stretch.has(Stretch::STARTUP)
        && (has_short_reads || evidence.runs.are_many_and_under(short_ns))
}

/// The samples, scaled so that those of each way of being on or off the CPU add up to its time.
pub struct WeighedSamples<'a> {
    evidence: &'a Evidence,
    weights_ns: Vec<u64>,
}

impl<'a> WeighedSamples<'a> {
    fn new(evidence: &'a Evidence, times: &[u64; Off::ALL.len()]) -> Self {
        let wholes = evidence.causes.each_ref().map(|weights| weights.values().sum());
        let scale =
            |(kind, &(weight, _)): (&Kind, _)| share(times[kind.off], weight, wholes[kind.off]);
        Self { evidence, weights_ns: evidence.stacks.iter().map(scale).collect() }
    }

    pub fn by_samples(evidence: &'a Evidence) -> Self {
        Self { evidence, weights_ns: evidence.stacks.values().map(|&(weight, _)| weight).collect() }
    }

    /// The stack and the culprit of waste. Most of a spin is the loop's own overhead, so the few
    /// samples that have the user's code or a package's count alone, if there are any.
    pub fn source(mut self) -> (Option<Vec<Frame>>, Option<Frame>) {
        let kinds = self.evidence.stacks.keys();
        let has_written: Vec<_> = kinds
            .map(|kind| self.frames(&kind.frames).into_iter().any(blame::is_written))
            .collect();
        if has_written.contains(&true) {
            for (ns, counts) in self.weights_ns.iter_mut().zip(has_written) {
                *ns *= u64::from(counts);
            }
        }
        let heaviest = self.stacks(2).into_iter().next().map(|weighted| weighted.stack);
        (heaviest.filter(|stack| !stack.is_empty()), self.culprit())
    }

    fn frames(&self, indices: &[usize]) -> Vec<&'a Frame> {
        indices.iter().filter_map(|&index| self.evidence.frames.get(index)).collect()
    }

    /// Heaviest first. What does not fit comes last, as one empty stack.
    fn stacks(&self, most: usize) -> Vec<WeightedStack> {
        let mut merged = BTreeMap::<Vec<&Frame>, (u64, u32)>::new();
        for ((kind, &(_, count)), ns) in self.evidence.stacks.iter().zip(&self.weights_ns) {
            let (total_ns, samples) = merged.entry(self.frames(&kind.frames)).or_default();
            (*total_ns, *samples) = (*total_ns + ns, *samples + count);
        }
        let mut merged = variants::merge(merged);
        merged.sort_by_key(|(frames, (ns, _))| (frames.is_empty(), std::cmp::Reverse(*ns)));
        if merged.len() > most {
            let rest = merged
                .drain(most - 1..)
                .fold((0, 0), |sum, (_, (ns, count))| (sum.0 + ns, sum.1 + count));
            merged.push((Vec::new(), rest));
        }
        let weighted = |(frames, (weight_ns, samples)): (Vec<&Frame>, _)| WeightedStack {
            weight_ns,
            samples,
            stack: frames.into_iter().cloned().collect(),
        };
        merged.into_iter().map(weighted).collect()
    }

    /// A partial stack shows functions that did run, and may hide one that they called. So the
    /// whole stacks may point further in than all stacks together do, and nowhere else.
    fn culprit(&self) -> Option<Frame> {
        let whole = self.weighted(Kind::is_whole);
        let inner = Frame { cut: false, ..blame::culprit(&whole)? };
        let partial_ns = self.time_of(|kind| kind.is_partial);
        if partial_ns == 0 {
            return Some(inner);
        }
        let outer = blame::culprit(&self.weighted(|kind| !kind.frames.is_empty()))
            .filter(|outer| !blame::calls(&whole, outer, &inner));
        let culprit = Frame { cut: false, ..outer.unwrap_or(inner) };
        let whole_ns = self.time_of(Kind::is_whole);
        let is_supported = match culprit.language {
            // A stack that lost a frame had a script on it.
            Language::Native => partial_ns * 4 < whole_ns,
            _ => partial_ns < whole_ns || self.agreeing_samples(&culprit) >= AGREEING_SAMPLES,
        };
        is_supported.then_some(culprit)
    }

    /// How many whole samples blame this function, each taken alone.
    fn agreeing_samples(&self, culprit: &Frame) -> u32 {
        let agrees = |kind: &Kind, ns| {
            let blamed = blame::culprit(&[(self.frames(&kind.frames), ns)]);
            blamed.is_some_and(|it| blame::function_of(&it) == blame::function_of(culprit))
        };
        let whole = self.kinds(Kind::is_whole);
        whole.filter(|&(kind, ns, _)| agrees(kind, ns)).map(|(.., samples)| samples).sum()
    }

    /// The wanted kinds that stand for any time, each with that time and its count of samples.
    fn kinds(&self, is_wanted: fn(&Kind) -> bool) -> impl Iterator<Item = (&Kind, u64, u32)> {
        (self.evidence.stacks.iter().zip(&self.weights_ns))
            .map(|((kind, &(_, samples)), &ns)| (kind, ns, samples))
            .filter(move |&(kind, ns, _)| ns > 0 && is_wanted(kind))
    }

    fn weighted(&self, is_wanted: fn(&Kind) -> bool) -> Vec<(Vec<&'a Frame>, u64)> {
        self.kinds(is_wanted).map(|(kind, ns, _)| (self.frames(&kind.frames), ns)).collect()
    }

    fn time_of(&self, is_wanted: fn(&Kind) -> bool) -> u64 {
        self.kinds(is_wanted).map(|(_, ns, _)| ns).sum()
    }

    fn queue(&self) -> Option<crate::record::Queue> {
        let mut queues = BTreeMap::<_, u64>::new();
        for (kind, ns) in self.evidence.stacks.keys().zip(&self.weights_ns) {
            *queues.entry(kind.queue).or_default() += ns;
        }
        heaviest(queues).flatten()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::reader::Observation;
    use crate::stack::Stack;

    const MS: u64 = 1_000_000;
    const LENGTHS: Lengths = Lengths { threshold_ns: 50 * MS, slow_ns: 50 * MS };

    fn sample(off: Off, in_gc: bool, callback: u64) -> Observation {
        let (file, language) = (Some("app.js".into()), Language::Javascript);
        let frame = Frame { file, language, ..Frame::default() };
        let stack =
            Stack { frames: vec![frame], in_gc, callback: Some(callback), ..Stack::default() };
        Observation { stack, weight: 5 * MS, ..Observation::of(off) }
    }

    fn stall(
        ms: u64,
        off_ms: &[(Off, u64)],
        samples: impl IntoIterator<Item = Observation>,
    ) -> Stall {
        let (mut stretch, mut evidence) = (Stretch::zeroed(), Evidence::default());
        off_ms.iter().for_each(|&(off, ms)| stretch.off_ns[off as usize] = ms * MS);
        samples.into_iter().for_each(|sample| evidence.add(sample));
        describe(&stretch, ms * MS, &evidence, LENGTHS, MOST_STACKS)
    }

    #[test]
    fn a_collection_that_waits_for_its_helpers_is_gc() {
        let found = stall(100, &[(Off::Lock, 60)], (0..4).map(|n| sample(Off::No, n > 0, 0)));
        assert_eq!(found.causes_ns, [(Cause::Cpu, 10 * MS), (Cause::Gc, 90 * MS)].into());
        assert_eq!(found.estimated, [Cause::Cpu, Cause::Gc]);
    }

    #[test]
    fn only_a_collections_wait_counts_as_held_while_other_threads_are() {
        let causes = |in_gc| {
            let (mut stretch, mut evidence) = (Stretch::zeroed(), Evidence::default());
            (stretch.off_ns[Off::Lock as usize], stretch.siblings_held_ns) = (100 * MS, 70 * MS);
            evidence.add(sample(Off::Lock, in_gc, 0));
            describe(&stretch, 100 * MS, &evidence, LENGTHS, MOST_STACKS).causes_ns
        };
        assert_eq!(causes(true), [(Cause::Gc, 30 * MS), (Cause::Preempted, 70 * MS)].into());
        assert_eq!(causes(false), [(Cause::Lock, 100 * MS)].into());
    }

    #[test]
    fn code_that_was_kept_from_running_is_blamed_if_its_own_time_is_a_stall() {
        let held = |ms: u64, own_ms: u64| {
            let samples = (0..own_ms / 5).map(|_| sample(Off::No, false, 0));
            let found = stall(ms, &[(Off::Throttled, ms - own_ms)], samples);
            (found.cause, found.blamed().is_some(), found.own_ns)
        };
        assert_eq!(held(840, 250), (Some(Cause::Throttled), true, Some(250 * MS)));
        assert_eq!(held(840, 50), (Some(Cause::Throttled), true, Some(50 * MS)));
        assert_eq!(held(840, 45), (Some(Cause::Throttled), false, None));
        assert_eq!(held(260, 250), (Some(Cause::Cpu), true, None));
    }

    #[test]
    fn the_shares_are_estimated_if_a_switch_was_seen_late() {
        let estimated = |flags| {
            let mut stretch = Stretch { flags, ..Stretch::zeroed() };
            stretch.off_ns[Off::Preempted as usize] = 4 * MS;
            describe(&stretch, 60 * MS, &Evidence::default(), LENGTHS, MOST_STACKS).estimated
        };
        assert_eq!(estimated(0), []);
        assert_eq!(estimated(Stretch::LATE_SWITCH), [Cause::Cpu, Cause::Preempted]);
    }

    #[test]
    fn one_sample_of_a_long_stall_blames_nothing() {
        let blames = |ms, count| {
            stall(ms, &[], (0..count).map(|_| sample(Off::No, false, 0))).culprit.is_some()
        };
        assert_eq!([blames(100, 1), blames(15, 1), blames(100, 15)], [false, true, true]);
    }

    #[test]
    fn native_code_is_not_blamed_for_scripts_that_could_not_be_read() {
        let native = |is_partial| {
            let (function, language) = (Some("init".into()), Language::Native);
            let frame = Frame { function, language, ..Frame::default() };
            let stack = Stack { frames: vec![frame], is_partial, ..Stack::default() };
            Observation { stack, ..sample(Off::No, false, 0) }
        };
        let blames = |lost| stall(100, &[], (0..20).map(|n| native(n < lost))).culprit.is_some();
        assert_eq!([blames(1), blames(12)], [true, false]);
    }

    #[test]
    fn a_few_whole_stacks_do_not_override_what_the_partial_ones_show() {
        // Innermost first. A `?` stands where a frame may be missing.
        let blamed = |stacks: &[(&str, usize)]| {
            let observed = |text: &str| {
                let mut observation = sample(Off::No, false, 0);
                let frame = observation.stack.frames.remove(0);
                let named = |name: &str| Frame { function: Some(name.into()), ..frame.clone() };
                let names = text.split(' ').filter(|&name| name != "?");
                observation.stack.frames = names.map(named).collect();
                observation.stack.is_partial = text.starts_with('?');
                observation
            };
            let samples = stacks.iter().flat_map(|&(text, n)| (0..n).map(move |_| observed(text)));
            stall(60, &[], samples).culprit?.function
        };
        assert_eq!(blamed(&[("? hot run main", 9), ("hot run main", 1), ("main", 1)]), None);
        assert_eq!(blamed(&[("? hot run main", 9), ("main", 2)]), None);
        assert_eq!(blamed(&[("? run main", 9), ("hot run main", 1), ("run main", 1)]), None);
        assert_eq!(blamed(&[("? run main", 9), ("hot run main", 2)]).unwrap(), "hot");
        assert_eq!(blamed(&[("? hot main", 6), ("hot main", 3), ("log main", 3)]).unwrap(), "hot");
    }

    #[test]
    fn many_short_callbacks_are_saturated_unless_one_is_slow() {
        let short = stall(300, &[], (0..60).map(|n| sample(Off::No, false, n)));
        assert_eq!((short.saturated, short.culprit), (true, None));
        let one_slow = stall(300, &[], (0..60).map(|n| sample(Off::No, false, n.min(40))));
        assert!(!one_slow.saturated && one_slow.culprit.is_some());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn causes_add_up_to_the_duration(
            ms in 1..500u64,
            off_ms in prop::collection::vec((prop::sample::select(&Off::ALL[1..]), 0..200u64), 0..5),
            samples in prop::collection::vec((prop::sample::select(&Off::ALL[..]), any::<bool>()), 0..30),
        ) {
            let found = stall(ms, &off_ms, samples.into_iter().map(|(off, in_gc)| sample(off, in_gc, 0)));
            prop_assert_eq!(found.causes_ns.values().sum::<u64>(), ms * MS);
            prop_assert!(found.stacks.iter().flatten().map(|stack| stack.weight_ns).sum::<u64>() <= ms * MS);
        }
    }
}
