//! Adds to a loop's handles what JavaScript knows of them: their callbacks, and the timers.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::super::function::definition;
use super::super::heap::{Objects, Tagged};
use super::super::requests::connections::owner_of;
use super::super::script::Scripts;
use super::Isolate;
use super::timers::Timers;
use crate::process::MOST_PATH;
use crate::process::identity::describe::file_name;
use crate::record::{Frame, Handle, HandleKind};
use crate::stack::package::is_runtime;
use crate::stack::survey::{Cut, List, ListedHandle, Survey};

/// A handle's callback is its first listener for one of these that is not Node's own.
const EVENTS: [&str; 9] =
    ["request", "stream", "connection", "message", "data", "change", "exit", "close", "connect"];
const MOST_LISTENERS: u64 = 8;
/// More timers with one callback become one handle, as do those of more callbacks than this.
const MOST_ALIKE: usize = Handle::MOST_ALIKE;
const MOST_CALLBACKS: usize = 1024;

pub struct Describer<'a> {
    objects: Objects<'a>,
    scripts: &'a mut Scripts,
    /// By SharedFunctionInfo.
    frames: FxHashMap<Tagged, Option<Frame>>,
}

#[derive(Default)]
struct AlikeTimers {
    count: u32,
    /// Those of the first.
    periods_ns: Vec<Option<u64>>,
    have_one_period: bool,
}

impl<'a> Describer<'a> {
    pub fn new(objects: Objects<'a>, scripts: &'a mut Scripts) -> Self {
        Self { objects, scripts, frames: FxHashMap::default() }
    }

    pub fn describe(&mut self, survey: &Survey, isolate: &Isolate, all: &mut Vec<ListedHandle>) {
        let wraps = all.iter_mut().filter(|it| it.data != 0 && !it.handle.accepted);
        for listed in wraps.take_while(|_| survey.has_time_for(List::Handles)) {
            self.objects.heap.memory.renew();
            self.describe_wrap(listed.data, &mut listed.handle);
        }
        let is_own = |it: &ListedHandle, kind| it.handle.kind == kind && isolate.owns(it.address);
        if let Some(timers) = Timers::of(survey, self.objects, isolate) {
            // Node starts this handle for as long as there are immediates.
            for listed in all.iter_mut().filter(|it| is_own(it, HandleKind::Idle)) {
                if listed.handle.keeps_alive == Some(true) {
                    listed.handle.kind = HandleKind::Immediate;
                    listed.handle.callback = timers.next_immediate().and_then(|it| self.frame(it));
                }
            }
            let found = self.timers(survey, &timers);
            // Its timer handle says whether those that were not reached keep the loop alive.
            if found.iter().any(|it| it.keeps_alive == Some(true))
                || survey.cuts().iter().all(|(list, _)| *list != List::Timers)
            {
                all.retain(|it| !is_own(it, HandleKind::Timer));
            }
            all.extend(found.into_iter().map(|handle| ListedHandle {
                address: 0,
                data: 0,
                handle,
            }));
        } else {
            survey.cut(List::Timers, Cut::NotFound);
        }
    }

    fn describe_wrap(&mut self, wrap: u64, handle: &mut Handle) -> Option<()> {
        let (objects, owner) = (self.objects, owner_of(self.objects, wrap)?);
        if let Some(program) = objects.text(&owner, &["spawnfile"], MOST_PATH) {
            handle.detail.get_or_insert_default().child = Some(file_name(&program).into());
        }
        let events = objects.object(&owner, &["_events"])?;
        let listeners = EVENTS.iter().filter_map(|name| objects.get(&events, &[name]));
        handle.callback = listeners
            .flat_map(|it| objects.items(it, MOST_LISTENERS).chain([it]))
            .filter_map(|it| self.frame(it))
            .find(|frame| frame.file.as_deref().is_some_and(|it| !is_runtime(it)));
        Some(())
    }

    fn frame(&mut self, function: Tagged) -> Option<Frame> {
        self.frame_of_shared(self.objects.shared_of(function)?)
    }

    fn frame_of_shared(&mut self, shared: Tagged) -> Option<Frame> {
        self.objects.heap.memory.renew();
        let read = || definition(self.objects.heap, self.scripts, shared);
        self.frames.entry(shared).or_insert_with(read).clone()
    }

    fn timers(&mut self, survey: &Survey, timers: &Timers) -> Vec<Handle> {
        let (objects, mut groups) = (self.objects, BTreeMap::<_, AlikeTimers>::new());
        timers.each(survey, |timer| {
            let shared = timer.callback.and_then(|it| objects.shared_of(it)).map(|it| it.0);
            let key = (shared, timer.is_referenced, timer.repeats);
            let has_room = groups.len() < MOST_CALLBACKS || groups.contains_key(&key);
            let alike = groups.entry((shared.filter(|_| has_room), key.1, key.2)).or_default();
            alike.have_one_period = alike.count == 0
                || (alike.have_one_period && alike.periods_ns.first() == Some(&timer.period_ns));
            alike
                .periods_ns
                .extend((alike.periods_ns.len() < MOST_ALIKE).then_some(timer.period_ns));
            alike.count += 1;
            true
        });
        let mut found = Vec::new();
        for ((shared, is_referenced, repeats), alike) in groups {
            let callback = shared.and_then(|it| self.frame_of_shared(Tagged(it)));
            let (kind, keeps_alive) = (HandleKind::Timer, Some(is_referenced));
            let common = Handle { kind, keeps_alive, callback, repeats, ..Handle::default() };
            let mut periods_ns = alike.periods_ns.into_iter();
            if alike.count as usize > MOST_ALIKE {
                let period_ns = periods_ns.next().flatten().filter(|_| alike.have_one_period);
                found.push(Handle { period_ns, count: Some(alike.count), ..common });
            } else {
                found.extend(periods_ns.map(|period_ns| Handle { period_ns, ..common.clone() }));
            }
        }
        found
    }
}
