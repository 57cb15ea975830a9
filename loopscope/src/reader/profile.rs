//! Names the samples of a process's profile.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::image::Image;
use super::samples::asleep;
use super::{Reader, Request, Sleeper, StretchRef};
use crate::stack::capture::Capture;
use crate::stack::profile::ProfileStack;
use crate::stack::request::Lookup;

/// Reading the map holds up the process's own changes to it, so it is read this seldom, and only once
/// a sample lies outside it.
const MAP_GAP: Duration = Duration::from_secs(2);

pub struct Named {
    /// One for each sample.
    pub stacks: Vec<ProfileStack>,
    pub lookups: Vec<Lookup>,
    /// What all that took.
    pub cpu_ns: u64,
}

impl Reader {
    /// Also looks up the routes of so many of the last.
    pub fn name_for_profile(&self, captures: Vec<Capture>, looked_up: usize) -> Request<Named> {
        self.ask(move |image, _| {
            Some(timed(|lookups| {
                refresh_if_outside(image, &captures);
                let Image { stacks, modules, memory, .. } = image;
                // Lookups that are all of the present would show the same.
                let looked_up =
                    if stacks.must_read_at_once() { looked_up.min(1) } else { looked_up };
                let name = |(age, capture)| {
                    stacks.profile(
                        modules,
                        capture,
                        memory,
                        (age < looked_up).then_some(&mut *lookups),
                    )
                };
                let mut named: Vec<_> = captures.iter().rev().enumerate().map(name).collect();
                named.reverse();
                named
            }))
        })
    }

    /// Takes the stack of a thread that sleeps, if it still does. Its sleep was not sampled.
    pub fn sleeper_for_profile(&self, of: StretchRef, sleeper: Sleeper) -> Request<Named> {
        self.ask(move |image, kernel| {
            Some(timed(|_| {
                let stack = asleep(image, kernel, of, &sleeper).map(|it| it.into_stack(image));
                Vec::from_iter(stack.map(|it| image.stacks.for_profile(it)))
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

fn timed(work: impl FnOnce(&mut Vec<Lookup>) -> Vec<ProfileStack>) -> Named {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (before, mut lookups) = (cpu(), Vec::new());
    let stacks = work(&mut lookups);
    Named { stacks, lookups, cpu_ns: cpu().saturating_sub(before).as_nanos() as u64 }
}
