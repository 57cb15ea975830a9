//! Reads what a process holds between its stalls: its heap, its requests and its threads.

use std::time::{Duration, Instant};

use super::image::Image;
use super::{Reader, Request, thread_cpu_time};
use crate::record::{Limit, RequestDetail, StackGroup};
use crate::stack::survey::{FullPool, HeapReading, Served, Survey};

/// A stall's stacks wait meanwhile.
const LONGEST: Duration = Duration::from_millis(40);

pub struct IdleQuery {
    pub uv_loops: Vec<u64>,
    /// The connections to ask about.
    pub fds: Vec<u32>,
    pub detail: RequestDetail,
    pub wants_threads: bool,
}

#[derive(Default)]
pub struct IdleLook {
    pub served: Option<Served>,
    pub pool: Option<FullPool>,
    pub threads: Vec<StackGroup>,
    pub cpu: Duration,
}

impl Reader {
    /// Unanswered for a runtime that has no such heap.
    pub fn heap(&self, uv_loop: u64) -> Request<Result<HeapReading, Limit>> {
        self.ask(move |Image { stacks, modules, memory, .. }, _| {
            let survey = Survey::new(modules, memory, Instant::now() + LONGEST);
            stacks.interpreter()?.heap(&survey, uv_loop)
        })
    }

    pub fn idle_look(&self, query: IdleQuery) -> Request<IdleLook> {
        self.ask(move |Image { stacks, modules, memory, .. }, _| {
            let (began, IdleQuery { uv_loops, fds, detail, wants_threads }) =
                (thread_cpu_time(), query);
            let Some(interpreter) = stacks.interpreter() else { return Some(IdleLook::default()) };
            let survey = || Survey::new(modules, memory, Instant::now() + LONGEST);
            let served = match fds.is_empty() {
                true => Some(Served::default()),
                false => interpreter.served(&survey(), &uv_loops, &fds, detail),
            };
            let pool = interpreter.full_pool(&survey());
            let threads = wants_threads.then(|| interpreter.threads(&survey())).flatten();
            Some(IdleLook {
                served,
                pool,
                threads: threads.unwrap_or_default(),
                cpu: thread_cpu_time().saturating_sub(began),
            })
        })
    }
}
