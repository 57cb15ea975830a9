//! Follows promises to the code that waits for them.
//!
//! ```text
//! async function → its promise → reaction ─┬→ await's closure → the async function that awaits
//!                                          ├→ a combinator's closure → the combined promise
//!                                          └→ a `then` handler, and the promise for its result
//! ```

use std::iter::successors;

use rustc_hash::FxHashSet;

use super::super::code::Site;
use super::super::function::bytecode_of;
use super::super::heap::{Objects, Tagged};
use super::super::layout::Kind;
use super::super::positions;
use super::calls::Calls;

const PROMISE_REACTIONS: u64 = 24;
const PROMISE_FLAGS: u64 = 32;
const STATUS: i32 = 3;
const CAPABILITY_PROMISE: u64 = 8;
const REQUEST_PROMISE: u64 = 32;

// From V8 12 a reaction or a microtask begins with its async context, and these come a word later.
const ADOPTING: u64 = 16;
const ADOPTED: u64 = 24;
const REACTION_NEXT: u64 = 8;
const REACTION_HANDLER: u64 = 24;
const REACTION_RESULT: u64 = 32;
const REACTION_ASYNC_CONTEXT: u64 = 8;

// Of an async function or generator.
const FUNCTION: u64 = 24;
const CONTEXT: u64 = 32;
const RECEIVER: u64 = 40;
const SUSPENDED_AT: u64 = 48;
const REGISTERS: u64 = 72;
/// The function's promise, or the first of the generator's requests for a value.
const RESULT: u64 = 80;

const MOST_PARAMETERS: u64 = 8;
const MOST_REACTIONS: usize = 16;
const MOST_VISITED: usize = 256;

/// The promise that this is or stands for, if it has not settled.
pub fn pending(objects: Objects, value: Tagged) -> Option<Tagged> {
    let promise = match objects.heap.kind(value)? {
        Kind::Promise => value,
        Kind::Capability => objects.field(value, CAPABILITY_PROMISE)?,
        Kind::AsyncFunction => objects.field(value, RESULT)?,
        Kind::AsyncGenerator => {
            let request = objects.field(value, RESULT)?;
            objects.field(objects.heap.expect(request, Kind::GeneratorRequest)?, REQUEST_PROMISE)?
        }
        _ => return None,
    };
    let flags =
        objects.field(objects.heap.expect(promise, Kind::Promise)?, PROMISE_FLAGS)?.smi()?;
    (flags & STATUS == 0).then_some(promise)
}

fn is_resumable(objects: Objects, value: Tagged) -> bool {
    matches!(objects.heap.kind(value), Some(Kind::AsyncFunction | Kind::AsyncGenerator))
}

/// The context of an async function; none for any other value.
pub fn context_of(objects: Objects, call: Tagged) -> Option<Tagged> {
    objects.field(call, CONTEXT).filter(|_| is_resumable(objects, call))
}

/// The SharedFunctionInfo of an async function.
pub fn shared_of(objects: Objects, call: Tagged) -> Option<Tagged> {
    let function = objects.field(call, FUNCTION).filter(|_| is_resumable(objects, call))?;
    objects.field(function, objects.heap.layout.function_shared)
}

/// The `await` at which an async function is suspended.
pub fn site_of(objects: Objects, call: Tagged) -> Option<Site> {
    let heap = objects.heap;
    let shared = shared_of(objects, call)?;
    let position = || {
        let offset = i64::from(heap.field(call, SUSPENDED_AT)?.smi()?);
        let offset = offset.checked_sub(heap.layout.bytecode_data.cast_signed() - 1)?;
        positions::in_bytecode(heap, bytecode_of(heap, shared)?, offset)
    };
    Some(Site::new(shared, position()))
}

/// The receiver and the arguments of an async function; none for any other value.
pub fn arguments_of(objects: Objects, call: Tagged) -> Vec<Tagged> {
    let heap = objects.heap;
    let read = || {
        let shared = shared_of(objects, call)?;
        // It counts the receiver.
        let count = u64::from(heap.u32(shared, objects.layout.parameter_count)? as u16);
        let registers = objects.field(call, REGISTERS)?;
        let parameters = (0..count.saturating_sub(1).min(MOST_PARAMETERS))
            .map_while(|index| Some(heap.moved(heap.element(registers, index)?)));
        Some(objects.field(call, RECEIVER).into_iter().chain(parameters).collect())
    };
    read().unwrap_or_default()
}

/// All that waits for some promises, directly or not.
#[derive(Default)]
pub struct Waiters {
    /// The arguments of async functions, and the contexts of those and of handlers.
    pub arguments: Vec<Tagged>,
    pub contexts: Vec<Tagged>,
    /// `AsyncLocalStorage` keeps their stores on the promises, or from Node 24 in these `Map`s.
    pub promises: Vec<Tagged>,
    pub async_contexts: Vec<Tagged>,
    /// An async function that returns a promise follows it only once a microtask has run. These are
    /// the promises that such microtasks have yet to tie: the returned one, and the function's own.
    adoptions: Vec<(Tagged, Tagged)>,
    visited: FxHashSet<Tagged>,
}

fn shift(objects: Objects) -> u64 {
    if objects.heap.layout.major >= 12 { 8 } else { 0 }
}

impl Waiters {
    /// Adds those of the job that the calls are in, if any. Gives what `add` does.
    pub fn add_job(&mut self, objects: Objects, calls: &Calls) -> Vec<Tagged> {
        let Some(job) = calls.job() else { return Vec::new() };
        let field = |task, offset| {
            objects.field(objects.heap.expect(task, Kind::Adoption)?, offset + shift(objects))
        };
        self.adoptions = calls
            .queued()
            .into_iter()
            .filter_map(|it| field(it, ADOPTED).zip(field(it, ADOPTING)))
            .collect();
        self.add(objects, job)
    }

    /// Adds those of an async function or a promise. Gives the longest chain of async functions
    /// among them, the outermost first.
    pub fn add(&mut self, objects: Objects, value: Tagged) -> Vec<Tagged> {
        let Some(promise) = pending(objects, value) else { return Vec::new() };
        if self.visited.len() >= MOST_VISITED || !self.visited.insert(promise) {
            return Vec::new();
        }
        self.promises.push(promise);
        let shift = shift(objects);
        let next = |reaction: &Tagged| objects.field(*reaction, REACTION_NEXT + shift);
        let reactions = successors(objects.field(promise, PROMISE_REACTIONS), next);
        let adopting =
            self.adoptions.iter().find(|(adopted, _)| *adopted == promise).map(|it| it.1);
        let mut longest = adopting.map(|it| self.add(objects, it)).unwrap_or_default();
        for reaction in
            reactions.take_while(|it| objects.is(*it, Kind::Reaction)).take(MOST_REACTIONS)
        {
            let field = |offset| objects.field(reaction, offset);
            self.async_contexts.extend(field(REACTION_ASYNC_CONTEXT).filter(|_| shift > 0));
            let context = field(REACTION_HANDLER + shift).and_then(|it| objects.context_of(it));
            self.contexts.extend(context);
            let held = context.map(|it| objects.builtin_slots(it)).unwrap_or_default();
            for waiter in held.into_iter().chain(field(REACTION_RESULT + shift)) {
                let mut chain = self.add(objects, waiter);
                if is_resumable(objects, waiter) {
                    self.arguments.extend(arguments_of(objects, waiter));
                    self.contexts.extend(context_of(objects, waiter));
                    chain.push(waiter);
                }
                longest = std::cmp::max_by_key(chain, longest, Vec::len);
            }
        }
        longest
    }
}
