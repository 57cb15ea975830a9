//! What Python's threads and tasks are working for: the request, and the callers that await the work.

mod all_tasks;
mod asgi;
pub mod pools;
pub mod stacks;
mod tasks;
pub mod uvicorn;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use self::asgi::Scope;
use super::chain::{self, RawFrame};
use super::heap::Heap;
use super::profile::Profiler;
use crate::record::{Frame, RequestDetail, Route};
use crate::stack::profile::KnownObjects;
use crate::stack::request::{MOST_AWAITING, Message, Origin};

const MOST_CODES: usize = 896;

/// The names of functions' parameters, by their code objects.
pub struct Parameters(KnownObjects<u64, Arc<[String]>>);

impl Default for Parameters {
    fn default() -> Self {
        Self(KnownObjects::new(MOST_CODES))
    }
}

pub struct Call {
    raw: RawFrame,
    frame: Arc<Frame>,
    parameters: Arc<[String]>,
}

impl Call {
    fn argument(&self, heap: &Heap, name: &str) -> Option<u64> {
        heap.local(&self.raw, self.parameters.iter().position(|it| it == name)?)
    }

    fn is_in(&self, function: &str, module: &str) -> bool {
        super::known_functions::is(&self.frame, function, module)
    }
}

pub struct Namer<'a> {
    pub heap: &'a Heap<'a>,
    pub names: &'a mut Profiler,
    pub parameters: &'a mut Parameters,
}

impl Namer<'_> {
    fn name(&mut self, frames: &[RawFrame]) -> Option<Vec<Call>> {
        let heap = self.heap;
        self.parameters.0.set_time(Instant::now());
        let call = |&raw: &RawFrame| {
            let read = || heap.parameters(raw.code).map(Arc::from);
            let parameters =
                self.parameters.0.get(raw.code, || heap.stamp(raw.code), read)?.clone();
            Some(Call { raw, frame: self.names.frame(heap, &raw)?, parameters })
        };
        frames.iter().filter(|it| !chain::is_shim(heap.layout, it.owner)).map(call).collect()
    }
}

/// A thread as it is now.
pub struct Running<'a> {
    pub heap: &'a Heap<'a>,
    pub state: u64,
    pub c_stack: Range<u64>,
    pub frames: Vec<RawFrame>,
    pub namer: Namer<'a>,
}

impl Running<'_> {
    /// Innermost first.
    pub fn calls(&mut self) -> Option<Vec<Call>> {
        self.namer.name(&self.frames)
    }

    /// Whether the outermost coroutine that it was in, if any, is among the frames that it has now.
    pub fn is_still_in(&self, now: &[RawFrame]) -> bool {
        let task =
            tasks::outermost_coroutine(self.heap, &self.frames).map(|(at, _)| self.frames[at]);
        task.is_none_or(|task| {
            now.iter().any(|it| (it.address, it.code) == (task.address, task.code))
        })
    }

    /// Those of the tasks that wait for the one that is running.
    fn awaiting(&mut self) -> Option<Vec<Call>> {
        let marks = chain::marks(self.heap, self.state).filter(|it| self.c_stack.contains(it));
        let task = tasks::running(self.heap, &self.frames, &Vec::from_iter(marks));
        self.namer.name(&task.map(|it| tasks::awaiting(self.heap, it)).unwrap_or_default())
    }

    pub fn origin(&mut self, detail: RequestDetail) -> Option<Origin> {
        let (heap, mut calls, awaiting) = (self.heap, self.calls()?, self.awaiting()?);
        let frames = awaiting.iter().take(MOST_AWAITING).map(|it| Frame::clone(&it.frame));
        let mut origin = Origin { awaiting: frames.collect(), ..Origin::default() };
        calls.extend(awaiting);
        if detail != RequestDetail::Off
            && let Some(scope) = Scope::among(heap, &calls)
        {
            (origin.request, origin.identity) = (Some(scope.describe(detail)?), scope.identity()?);
            origin.is_in_flight = uvicorn::is_in_flight(heap, &calls);
        }
        Some(origin)
    }

    /// `None` if it could not be read, and no route if it is for no request.
    pub fn route(&mut self) -> Option<Option<Route>> {
        let (heap, mut calls) = (self.heap, self.calls()?);
        if let Some(scope) = Scope::among(heap, &calls) {
            return scope.route().map(Some);
        }
        calls.extend(self.awaiting()?);
        Scope::among(heap, &calls).map_or(Some(None), |it| it.route().map(Some))
    }
}
