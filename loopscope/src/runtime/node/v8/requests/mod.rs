//! What a Node thread is working for: the request, and the callers that await the work.

mod calls;
pub mod connections;
mod express;
mod message;
mod promises;
mod search;

use self::calls::Calls;
use self::promises::Waiters;
use self::search::Search;
use super::frames::step;
use super::heap::Objects;
use super::script::Scripts;
use crate::record::RequestDetail;
use crate::stack::blocks::Blocks;
use crate::stack::interpreter::Thread;
use crate::stack::request::{Found, MOST_AWAITING, Message, Origin};

/// For the captured callback, while it still runs.
pub fn origin(
    objects: Objects,
    thread: &Thread,
    scripts: &mut Scripts,
    detail: RequestDetail,
) -> Option<Origin> {
    let stack = Blocks::of_stack(thread.live);
    let calls = Some(Calls::remaining(objects, thread, &stack)).filter(|it| !it.is_empty())?;
    let mut origin = Origin::default();
    if detail != RequestDetail::Off
        && let Some(request) = Search::new(objects, false).request_of(&calls)
    {
        origin.request = Some(request.describe(detail)?);
        origin.identity = request.identity().unwrap_or(0);
        origin.is_in_flight = request.is_in_flight().unwrap_or(true);
    }
    let awaiting = calls.job().map(|it| Waiters::default().add(objects, it)).unwrap_or_default();
    for &call in awaiting.iter().rev().take(MOST_AWAITING) {
        let site = promises::site_of(objects, call)?;
        origin.awaiting.push(step(objects.heap, scripts, &site, 0, false)?.frame);
    }
    Some(origin)
}

/// For a sample of a profile, which is some milliseconds old.
pub fn route(objects: Objects, thread: &Thread) -> Found {
    let route_of = |calls: &Calls| match Search::new(objects, true).request_of(calls) {
        Some(request) => request.route().map_or(Found::TooLate, Found::Route),
        None => Found::NoRequest,
    };
    let is_awaited =
        |calls: &Calls| calls.job().and_then(|it| promises::pending(objects, it)).is_some();
    let captured = Calls::captured(objects, thread);
    let found = route_of(&captured);
    if found != Found::NoRequest || !captured.is_in_job() || is_awaited(&captured) {
        return found;
    }
    // A promise that has settled has forgotten who waited for it. If the same function is running
    // again, whoever waits for that is as fair a sample.
    let stack = Blocks::of_stack(thread.live);
    let live = Calls::remaining(objects, thread, &stack);
    if live.is_in_job() && is_awaited(&live) { route_of(&live) } else { Found::TooLate }
}
