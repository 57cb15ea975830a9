//! Searches for the one request that a callback is working for.
//!
//! It goes from what is nearest to what is furthest, and ends with the first step that finds any. If
//! that finds two, there is no answer. Later steps are taken only to find a holder that has its route.
//! 1. The arguments of the calls on the stack, and the variables that their functions have captured.
//! 2. Those of the code that awaits the running microtask.
//! 3. What callbacks among all those have captured; and of streams, where they are piped to and who
//!    is told of their errors.
//! 4. The stores of `AsyncLocalStorage`.
//!
//! Only an argument on the stack counts by itself. Any other request must still be in flight, and
//! only variables that are never assigned again are read: a closure may outlive the request that it was
//! made for, and a variable may hold whichever came last.

use std::mem::take;

use rustc_hash::FxHashSet;

use super::super::heap::{Object, Objects, Tagged};
use super::calls::Calls;
use super::message::{Incoming, is_open_stream};
use super::promises::{self, Waiters};

const MOST_VALUES: usize = 1024;
/// How many callbacks or pipes may lie between the work and its request.
const MOST_HOPS: usize = 6;
const MOST_LINKS: u64 = 8;
const MOST_STORES: usize = 16;
/// Where a promise, a timer or another async resource has a store, or from Node 24 a `Map` of them.
const STORE: &str = "@kResourceStore";
const ASYNC_CONTEXTS: [&str; 2] = ["@kAsyncContextFrame", "@context_frame"];

pub struct Search<'a> {
    objects: Objects<'a>,
    /// The stack is a sample from some time ago, so its request may have been answered since.
    is_late: bool,
    seen: FxHashSet<Tagged>,
    /// Values that are no request, and may lead to one.
    leads: Vec<Tagged>,
    waiters: Waiters,
    found: Vec<Incoming<'a>>,
    /// An earlier step has found them.
    is_settled: bool,
}

fn is_stream(object: &Object) -> bool {
    object.has("_readableState") || object.has("_writableState")
}

impl<'a> Search<'a> {
    pub fn new(objects: Objects<'a>, is_late: bool) -> Self {
        let (seen, leads, waiters, found) = Default::default();
        Self { objects, is_late, seen, leads, waiters, found, is_settled: false }
    }

    /// Takes the first step alone.
    pub fn has_on_stack(&mut self, calls: &Calls) -> bool {
        let (objects, job) = (self.objects, calls.job());
        let of_job = job.into_iter().flat_map(|it| promises::arguments_of(objects, it));
        for argument in of_job.chain(calls.arguments()) {
            self.examine(&[argument], false);
            // A profile has many samples, so speed matters more than a wrong one among them.
            if self.is_late && self.found.first().is_some_and(Incoming::knows_its_router) {
                return true;
            }
        }
        if !self.is_late || self.found.is_empty() {
            let own = job.and_then(|it| promises::context_of(objects, it));
            let variables = self.variables(calls.contexts().chain(own));
            self.examine(&variables, !self.is_late);
        }
        !self.found.is_empty()
    }

    pub fn request_of(mut self, calls: &Calls) -> Option<Incoming<'a>> {
        self.has_on_stack(calls);
        if self.goes_on() {
            self.waiters.add_job(self.objects, calls);
            self.examine_waiters(!self.is_late);
        }
        self.follow_leads(!self.is_late);
        if self.goes_on() {
            let stores = self.stores(calls);
            self.leads.clear();
            self.examine(&stores, true);
            self.follow_leads(true);
        }
        self.only()
    }

    /// Adds the holders of a request that the listeners of its response have captured.
    pub fn with_holders(mut self, request: Incoming<'a>, response: &Object) -> Incoming<'a> {
        let objects = self.objects;
        self.found.push(request.clone());
        // The package on-finished, which Koa uses, keeps its own on a function, each bound to another.
        let queue =
            objects.get(response, &["__onFinished"]).and_then(|it| objects.open_function(it));
        let events = ["finish", "close"].map(|name| objects.get(response, &["_events", name]));
        let listeners =
            events.into_iter().chain(queue.map(|it| objects.get(&it, &["queue"]))).flatten();
        let listeners = listeners.flat_map(|it| objects.items(it, MOST_LINKS).chain([it]));
        self.leads.extend(listeners.map(|it| objects.bound_argument(it).unwrap_or(it)));
        self.follow_leads(true);
        self.only().unwrap_or(request)
    }

    pub fn only(mut self) -> Option<Incoming<'a>> {
        self.found.pop().filter(|_| self.found.is_empty())
    }

    /// Ends a step.
    fn goes_on(&mut self) -> bool {
        self.is_settled = !self.found.is_empty();
        match &self.found[..] {
            [] => true,
            [only] => !self.is_late && !only.knows_its_router(),
            _ => false,
        }
    }

    fn is_new(&mut self, value: Tagged) -> bool {
        value.is_object() && self.seen.len() < MOST_VALUES && self.seen.insert(value)
    }

    fn examine(&mut self, values: &[Tagged], must_be_in_flight: bool) {
        let objects = self.objects;
        let has_open_stream = || {
            values.iter().filter_map(|it| objects.open(*it)).any(|it| is_open_stream(objects, &it))
        };
        for &value in values {
            if !self.is_new(value) {
                continue;
            }
            let Some(mut request) = Incoming::held_by(objects, value) else {
                self.leads.push(value);
                continue;
            };
            if let Some(known) =
                self.found.iter_mut().find(|it| it.message.at == request.message.at)
            {
                known.holders.append(&mut request.holders);
            } else if !self.is_settled
                && (!must_be_in_flight || request.is_in_flight().unwrap_or_else(has_open_stream))
            {
                self.found.push(request);
            }
        }
    }

    fn variables(&mut self, contexts: impl IntoIterator<Item = Tagged>) -> Vec<Tagged> {
        let (objects, mut values) = (self.objects, Vec::new());
        for innermost in contexts {
            for context in objects.call_contexts(innermost).take_while(|it| self.is_new(*it)) {
                values.extend(objects.variables(context, |it| it.is_constant));
            }
        }
        values
    }

    fn examine_waiters(&mut self, must_be_in_flight: bool) {
        let (mut values, contexts) =
            (take(&mut self.waiters.arguments), take(&mut self.waiters.contexts));
        values.extend(self.variables(contexts));
        self.examine(&values, must_be_in_flight);
    }

    fn follow_leads(&mut self, must_be_in_flight: bool) {
        let objects = self.objects;
        for _ in 0..MOST_HOPS {
            if self.leads.is_empty() || !self.goes_on() {
                return;
            }
            for lead in take(&mut self.leads) {
                if let Some(context) = objects.context_of(lead) {
                    self.waiters.contexts.push(context);
                    // It may be the `resolve` of a promise.
                    for held in objects.builtin_slots(context) {
                        self.waiters.add(objects, held);
                    }
                } else if let Some(stream) = objects.open(lead).filter(is_stream) {
                    let links = [["_readableState", "pipes"], ["_events", "error"]];
                    for link in links.iter().filter_map(|path| objects.get(&stream, path)) {
                        self.waiters
                            .arguments
                            .extend(objects.items(link, MOST_LINKS).chain([link]));
                    }
                }
            }
            self.examine_waiters(must_be_in_flight);
        }
    }

    /// The stores of the running callback and of its waiters, and what each store holds.
    fn stores(&self, calls: &Calls) -> Vec<Tagged> {
        let (objects, mut opened) = (self.objects, FxHashSet::default());
        let mut frames = self.waiters.async_contexts.clone();
        let mut stores = Vec::new();
        for resource in calls.arguments().chain(self.waiters.promises.iter().copied()) {
            let Some(resource) = objects.open(resource) else { continue };
            stores.extend(objects.values(&resource, |name| name == STORE));
            frames.extend(objects.values(&resource, |name| ASYNC_CONTEXTS.contains(&name)));
        }
        for frame in frames.into_iter().filter(|it| opened.insert(*it)).take(MOST_STORES) {
            stores.extend(objects.map_values(frame, MOST_STORES as u64));
        }
        let with_contents = |store| {
            let mut values = objects.map_values(store, MOST_STORES as u64);
            objects.open(store).inspect(|it| values.extend(objects.values(it, |_| true)));
            values.push(store);
            values
        };
        stores.retain(|it| opened.insert(*it));
        stores.into_iter().take(MOST_STORES).flat_map(with_contents).collect()
    }
}
