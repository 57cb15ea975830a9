//! Asks a process what a long callback is for, and how many requests wait for it.

use std::sync::Arc;

use super::image::Image;
use super::{Reader, Request, StretchRef};
use crate::process::kernel::Kernel;
use crate::record::{RequestDetail, Tid};
use crate::stack::capture::Capture;
use crate::stack::request::Origin;

/// A read fails if the collector moves what it is following.
const TRIES: usize = 3;

impl Reader {
    /// `capture` is of the callback. Unanswered unless its stretch outlasts the read.
    pub fn origin(
        &self,
        of: StretchRef,
        capture: Arc<Capture>,
        detail: RequestDetail,
    ) -> Request<Origin> {
        self.ask(move |Image { stacks, modules, memory, .. }, kernel| {
            let read =
                |_| stacks.ask(modules, &capture, memory, |it, thread| it.origin(thread, detail));
            (0..TRIES)
                .take_while(|_| of.is_open(kernel))
                .find_map(read)
                .filter(|_| of.is_open(kernel))
        })
    }

    /// The requests that the loop has read and not answered, and those that it has yet to read. Gives
    /// the time that counting took too.
    pub fn count_requests(
        &self,
        of: StretchRef,
        capture: Arc<Capture>,
        tid: Tid,
        uv_loop: u64,
    ) -> Request<(Option<u32>, u64)> {
        self.ask(move |Image { stacks, modules, memory, .. }, kernel| {
            let began = kernel.now();
            let all =
                stacks.ask(modules, &capture, memory, |it, thread| it.connections(thread, uv_loop));
            let count = all.and_then(|it| {
                it.in_flight.checked_add(kernel.unread(tid, &it.idle, &it.listeners)?)
            });
            Some((count.filter(|_| of.is_open(kernel)), kernel.now().saturating_sub(began)))
        })
    }
}

impl StretchRef {
    pub(super) fn is_open(self, kernel: &dyn Kernel) -> bool {
        kernel.stretch(self.thread, kernel.now()).began == self.began
    }
}
