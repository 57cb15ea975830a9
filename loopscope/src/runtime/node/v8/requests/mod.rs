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
use super::heap::{Objects, Tagged};
use super::script::Scripts;
use crate::record::{RequestDetail, Route};
use crate::stack::blocks::Blocks;
use crate::stack::interpreter::Thread;
use crate::stack::request::{MOST_AWAITING, Message, Origin};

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
        origin.page = request.page();
        origin.identity = request.identity().unwrap_or(0);
        origin.is_in_flight = request.is_in_flight().unwrap_or(true);
    }
    let awaiting = Waiters::default().add_job(objects, &calls);
    for &call in awaiting.iter().rev().take(MOST_AWAITING) {
        let site = promises::site_of(objects, call)?;
        origin.awaiting.push(step(objects.heap, scripts, &site, 0, false)?.frame);
    }
    Some(origin)
}

/// What a sample of a profile was for. It is some milliseconds old, and `None` if what would have told
/// is gone. With a SharedFunctionInfo, the answer is for that function, and not for the sample's stack.
pub fn route(objects: Objects, thread: &Thread) -> Option<(Option<Route>, Option<Tagged>)> {
    let (stack, mut search) = (Blocks::of_objects(thread.live), Search::new(objects, true));
    // The outer part of a stack that is too deep for a sample may still be there.
    let captured = Some(Calls::captured(objects, thread)).filter(Calls::are_whole);
    let captured = captured
        .or_else(|| Some(Calls::remaining(objects, thread, &stack)).filter(|it| !it.is_empty()))?;
    let (request, function) = match captured.job_now(&stack) {
        None => (search.request_of(&captured), None),
        Some(_) if search.has_on_stack(&captured) => (search.only(), None),
        // A promise that has settled has forgotten who waited for it. The job that is running in its
        // place is as fair a sample.
        Some(live) => {
            promises::pending(objects, live.job()?)?;
            (Search::new(objects, true).request_of(&live), Some(live.function_of_job()?))
        }
    };
    match request {
        Some(request) => Some((Some(request.route()?), function)),
        None => (function.is_some() || captured.are_intact()).then_some((None, function)),
    }
}
