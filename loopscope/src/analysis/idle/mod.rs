//! What a loop holds while it has time: unanswered requests, handles, threads and a heap.

pub mod handles;
pub mod heap;
#[cfg(test)]
mod tests;
pub mod waiting;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::blame;
use crate::record::{Frame, Pid, RequestGroup, StackGroup, Threadpool, Work};
use crate::stack::interpreter::MAX_FRAMES;
use crate::stack::package::package_of;
use crate::stack::survey::{FullPool, InFlight};

const MOST_ROUTES: usize = 64;

/// Each request comes with its age. Those beyond the largest groups make up one without a route.
pub fn request_groups<'a>(
    requests: impl IntoIterator<Item = (&'a InFlight, Option<u64>)>,
) -> Vec<RequestGroup> {
    let mut alike = BTreeMap::<_, (u32, _)>::new();
    for (request, age_ns) in requests {
        let (count, oldest_ns) = alike.entry(request).or_default();
        (*count, *oldest_ns) = (*count + 1, age_ns.max(*oldest_ns));
    }
    let group = |(InFlight { request, is_answering }, (count, oldest_ns)): (&InFlight, _)| {
        let (route, path) = request.clone().map(|it| (it.route, it.path)).unzip();
        RequestGroup { route, path: path.flatten(), count, oldest_ns, answering: *is_answering }
    };
    let mut groups: Vec<_> = alike.into_iter().map(group).collect();
    groups.sort_by_key(|it| (it.answering, Reverse(it.count)));
    let rest = groups.split_off(MOST_ROUTES.min(groups.len()));
    let oldest_ns = rest.iter().filter_map(|it| it.oldest_ns).max();
    let count = rest.iter().map(|it| it.count).sum();
    groups.extend((count > 0).then(|| RequestGroup {
        count,
        oldest_ns,
        ..RequestGroup::default()
    }));
    groups
}

/// Merges those that are at the same lines, and gives each its culprit. The largest come first.
pub fn stack_groups(groups: Vec<StackGroup>) -> Vec<StackGroup> {
    let mut counts = BTreeMap::<Vec<Frame>, u32>::new();
    for StackGroup { count, mut stack, .. } in groups {
        if stack.len() > MAX_FRAMES {
            stack.truncate(MAX_FRAMES);
            Frame::mark_cut(&mut stack);
        }
        stack.iter_mut().for_each(|it| it.package = it.file.as_deref().and_then(package_of));
        *counts.entry(stack).or_default() += count;
    }
    let group = |(stack, count): (Vec<Frame>, _)| {
        let culprit =
            stack.iter().min_by_key(|it| blame::rank(it)).filter(|it| blame::is_written(it));
        StackGroup { count, culprit: culprit.cloned(), stack }
    };
    let mut groups: Vec<_> = counts.into_iter().map(group).collect();
    groups.sort_by_key(|it| Reverse(it.count));
    groups
}

pub fn full_pool(pid: Pid, FullPool { library, size, queued }: FullPool) -> Threadpool {
    let (busy, busy_now) = (size.into(), Some(size.into()));
    let work = Work { busy, busy_now, queued: Some(queued), ..Work::default() };
    Threadpool {
        pid,
        library: Some(library.into()),
        size,
        full: true,
        work,
        ..Threadpool::default()
    }
}
