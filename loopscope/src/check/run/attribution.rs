//! Splits a stall, by its stacks, into the time that is judged and the time that is set apart. One
//! stretch may load a module, run the test runner and block in the user's code.

use std::collections::BTreeMap;

use loopscope_common::wire::sample_gap;

use super::tooling;
use crate::analysis::blame;
use crate::analysis::evidence::{heaviest, share};
use crate::check::rules::{Included, Rules};
use crate::check::verdict::Apart;
use crate::record::{Cause, Frame, Language, Phase, Stall, WeightedStack};

/// Samples lie further apart as a stall goes on. One that stands for more than this is too coarse
/// to be charged in full to the code that it happened to hit.
const COARSE_NS: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Judged,
    Apart(Apart),
    /// By the allowance with this index.
    Allowed(usize),
}

/// Where in its process's life a stack was taken.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    pub is_tool: bool,
    pub is_startup: bool,
    pub is_outside: bool,
}

pub struct Split {
    /// Adds up to `own_ns`.
    pub classes: BTreeMap<Class, u64>,
    /// The stall without the time for which it was held, unless that is judged too.
    pub own_ns: u64,
    /// The stall as its judged part would be alone.
    pub judged: Stall,
}

pub fn classify(stack: &[Frame], setting: Setting, rules: &Rules) -> Class {
    let apart = |kind: Included, applies: bool| applies && !rules.includes(kind);
    let has_users = stack.iter().any(blame::is_users);
    let is_callback = |frame: &Frame| tooling::runs_a_test(frame) || tooling::runs_timers(frame);
    let entry = stack.iter().find(|frame| tooling::is_loader(frame) || is_callback(frame));
    let in_callback = has_users && entry.is_some_and(is_callback);
    let innermost = stack.iter().find(|frame| blame::is_users(frame) || tooling::is_runner(frame));
    let is_loading = entry.is_some_and(tooling::is_loader);
    let is_startup = (setting.is_startup && !in_callback) || (setting.is_outside && !has_users);
    if apart(Included::Tooling, setting.is_tool) {
        Class::Apart(Apart::Tooling)
    } else if apart(Included::Startup, is_startup) {
        Class::Apart(Apart::Startup)
    } else if apart(Included::Loading, is_loading && !setting.is_startup) {
        Class::Apart(Apart::Loading)
    } else if apart(Included::Tooling, !is_loading && innermost.is_some_and(tooling::is_runner)) {
        Class::Apart(Apart::Tooling)
    } else {
        let allowed = rules.allow.iter().position(|it| stack.iter().any(|frame| it.covers(frame)));
        allowed.map_or(Class::Judged, Class::Allowed)
    }
}

pub fn split(stall: &Stall, is_tool: bool, rules: &Rules) -> Split {
    let is_left_out = |cause: Cause| cause.is_held() && !rules.includes(Included::Held);
    let causes = stall.causes_ns.iter().map(|(&cause, &ns)| (cause, ns));
    let held = causes.clone().filter(|&(cause, _)| is_left_out(cause));
    let own_ns = held.fold(stall.duration_ns, |left, (_, ns)| left.saturating_sub(ns));
    let is_outside = stall.phase == Some(Phase::Outside);
    let setting = Setting { is_tool, is_startup: stall.startup, is_outside };

    let only = stall.stack.clone().or_else(|| Some(vec![stall.culprit.clone()?]));
    let only = [WeightedStack { weight_ns: own_ns, samples: 1, stack: only.unwrap_or_default() }];
    let stacks = stall.stacks.as_deref().unwrap_or(&only);
    // Where there are scripts, a stack without one says nothing of whose time it is.
    let has_script =
        |it: &&WeightedStack| it.stack.iter().any(|frame| frame.language != Language::Native);
    let any_script = stacks.iter().any(|it| has_script(&it));
    let informative =
        stacks.iter().filter(|it| !it.stack.is_empty() && (!any_script || has_script(it)));
    let classed: Vec<_> = informative.map(|it| (classify(&it.stack, setting, rules), it)).collect();

    let overflow = stacks.iter().filter(|it| it.stack.is_empty()).map(|it| it.weight_ns);
    let weights = weigh(&classed, overflow.fold(0, u64::saturating_add));
    let mut classes = spread(own_ns, &weights);
    if classes.is_empty() {
        classes.insert(classify(&[], setting, rules), own_ns);
    }
    let sample_ns = share(sample_gap(stall.duration_ns), own_ns, stall.duration_ns);
    discount_coarse_sample(&mut classes, sample_ns);

    let judged: Vec<_> =
        classed.iter().filter(|(class, _)| *class == Class::Judged).map(|(_, it)| *it).collect();
    let weighted: Vec<_> =
        judged.iter().map(|it| (it.stack.iter().collect(), it.weight_ns.min(own_ns))).collect();
    let is_all_judged = judged.len() == classed.len();
    let was_held = own_ns <= stall.duration_ns / 2 || stall.cause.is_some_and(Cause::is_held);
    let is_awaiting = |culprit| stall.async_stack.iter().flatten().any(|it| it == culprit);
    let culprit = match &stall.culprit {
        // Baselines and allowances know code by what is on the stack.
        Some(culprit) if is_awaiting(culprit) => blame::culprit(&weighted),
        Some(culprit) if is_all_judged => Some(culprit.clone()),
        // Where the tracer blamed nothing, neither do we, unless its reason was the time left out.
        None if is_all_judged && !was_held => None,
        _ => blame::culprit(&weighted),
    };
    let judged_ns = classes.get(&Class::Judged).copied().unwrap_or(0);
    let judged = Stall {
        of: stall.of,
        duration_ns: judged_ns,
        cause: heaviest(causes.filter(|&(cause, _)| !is_left_out(cause))).or(stall.cause),
        stack: judged.first().map(|it| it.stack.clone()),
        source: stall.source.clone().filter(|_| culprit == stall.culprit),
        detail: stall.detail.clone(),
        queue: stall.queue,
        runtime: stall.runtime,
        // What the whole went to says nothing of a part, whose own stacks then tell.
        spent_on: stall.spent_on.filter(|_| judged_ns > own_ns / 10 * 9),
        page: stall.page.clone(),
        stacks: Some(judged.iter().map(|&it| it.clone()).collect()),
        async_stack: stall.async_stack.clone(),
        request: stall.request.clone(),
        culprit,
        ..Stall::default()
    };
    Split { classes, own_ns, judged }
}

/// A stall with its code blamed, even if it was held for most of the time.
pub fn whole(stall: &Stall) -> Stall {
    let stacks = stall.stacks.iter().flatten().filter(|it| !it.stack.is_empty());
    let weighted: Vec<_> =
        stacks.map(|it| (it.stack.iter().collect(), it.weight_ns.min(stall.duration_ns))).collect();
    let causes = stall.causes_ns.iter().map(|(&cause, &ns)| (cause, ns));
    let own = heaviest(causes.filter(|&(cause, _)| !cause.is_held() || cause == Cause::Stopped));
    let culprit = stall.culprit.clone().or_else(|| blame::culprit(&weighted));
    Stall { culprit, cause: own.or(stall.cause), ..stall.clone() }
}

/// Seconds of loading may end in a few milliseconds of tests, and one late sample there would stand
/// for a stall. What it has beyond `COARSE_NS` goes to the class with the most time, if not judged.
fn discount_coarse_sample(classes: &mut BTreeMap<Class, u64>, sample_ns: u64) {
    let Some(most) = heaviest(classes.iter().map(|(&class, &ns)| (class, ns))) else { return };
    let Some(judged) = classes.get_mut(&Class::Judged) else { return };
    let discount_ns = sample_ns.saturating_sub(COARSE_NS).min(*judged);
    *judged -= discount_ns;
    *classes.entry(most).or_default() += discount_ns;
}

/// A Record lists the heaviest stacks. Those that did not fit are taken to be like its lighter half.
fn weigh(classed: &[(Class, &WeightedStack)], overflow_ns: u64) -> BTreeMap<Class, u64> {
    let sum = |part: &[(Class, &WeightedStack)], mut sums: BTreeMap<Class, u64>| {
        for (class, it) in part {
            let total = sums.entry(*class).or_default();
            *total = total.saturating_add(it.weight_ns);
        }
        sums
    };
    sum(classed, spread(overflow_ns, &sum(&classed[classed.len() / 2..], BTreeMap::new())))
}

/// `total` in the proportions of `weights`; nothing if they are all 0.
fn spread(total: u64, weights: &BTreeMap<Class, u64>) -> BTreeMap<Class, u64> {
    let mut whole = weights.values().fold(0u64, |sum, &ns| sum.saturating_add(ns));
    let mut left = total;
    let part = |(&class, &weight): (&Class, &u64)| {
        let ns = share(left, weight.min(whole), whole);
        (left, whole) = (left - ns, whole.saturating_sub(weight));
        (class, ns)
    };
    weights.iter().filter(|(_, weight)| **weight > 0).map(part).collect()
}
