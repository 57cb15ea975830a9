//! Names the samples of a process's profile.

use std::time::{Duration, Instant};

use super::image::Image;
use super::samples::asleep;
use super::{Reader, Request, Sleeper, StretchRef, thread_cpu_time};
use crate::stack::capture::Capture;
use crate::stack::profile::ProfileStack;
use crate::stack::request::Lookup;

/// Reading the map holds up the process's own changes to it, so it is read this seldom, and only once
/// a sample lies outside it.
const MAP_GAP: Duration = Duration::from_secs(2);

pub struct Named {
    /// One for each sample.
    pub stacks: Vec<ProfileStack>,
    pub lookup: Option<Lookup>,
    /// What all that took.
    pub cpu_ns: u64,
}

impl Reader {
    /// With `looks_up`, it first looks up the route of the last.
    pub fn name_for_profile(&self, captures: Vec<Capture>, looks_up: bool) -> Request<Named> {
        self.ask(move |image, _| {
            Some(timed(|| {
                refresh_if_outside(image, &captures);
                let Image { stacks, modules, memory, .. } = image;
                let last = captures.last().filter(|_| looks_up);
                let mut lookup = last.and_then(|it| {
                    stacks.ask(modules, it, memory, |it, thread| it.look_up(thread))
                });
                let named: Vec<_> =
                    captures.iter().map(|it| stacks.profile(modules, it, memory)).collect();
                if let Some((lookup, last)) =
                    lookup.as_mut().filter(|it| it.frames.is_empty()).zip(named.last())
                {
                    lookup.frames.clone_from(&last.frames);
                }
                (named, lookup)
            }))
        })
    }

    /// Takes the stack of a thread that sleeps, if it still does. Its sleep was not sampled.
    pub fn sleeper_for_profile(&self, of: StretchRef, sleeper: Sleeper) -> Request<Named> {
        self.ask(move |image, kernel| {
            Some(timed(|| {
                let stack = asleep(image, kernel, of, &sleeper).map(|it| it.into_stack(image));
                (Vec::from_iter(stack.map(|it| image.stacks.for_profile(it))), None)
            }))
        })
    }
}

fn refresh_if_outside(image: &mut Image, captures: &[Capture]) {
    let mut addresses = captures.iter().flat_map(|it| [it.saved.pc, it.saved.sp]);
    if image.refreshed_at.is_none_or(|at| at.elapsed() > MAP_GAP)
        && addresses.any(|address| image.modules.mapping_at(address).is_none())
    {
        image.modules.refresh();
        image.refreshed_at = Some(Instant::now());
    }
}

fn timed(work: impl FnOnce() -> (Vec<ProfileStack>, Option<Lookup>)) -> Named {
    let (before, (stacks, lookup)) = (thread_cpu_time(), work());
    Named { stacks, lookup, cpu_ns: thread_cpu_time().saturating_sub(before).as_nanos() as u64 }
}
