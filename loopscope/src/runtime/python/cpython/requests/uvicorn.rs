//! Finds the requests that uvicorn has in flight.

use rustc_hash::FxHashSet;

use super::Call;
use super::asgi::Scope;
use super::stacks::{Group, Stacks};
use crate::record::RequestDetail;
use crate::runtime::libuv::stream_at;
use crate::runtime::python::cpython::heap::Heap;
use crate::runtime::python::cpython::objects::SECOND_FIELD;
use crate::stack::request::{Connections, Message};
use crate::stack::survey::{InFlight, List, Served};

/// In the set of connections: while a stall is counted, and where there is more time.
const MOST_SLOTS: u64 = 8192;
const MOST_SLOTS_AT_REST: u64 = 1 << 19;
/// A server listens before it opens much else.
const LISTENING_FDS: u32 = 64;

/// The `self` of each of uvicorn's methods, innermost first.
fn receivers<'a>(heap: &'a Heap, calls: &'a [Call]) -> impl Iterator<Item = u64> + 'a {
    let is_uvicorns =
        |call: &&Call| call.frame.file.as_deref().is_some_and(|it| it.contains("/uvicorn/"));
    calls.iter().filter(is_uvicorns).filter_map(|call| call.argument(heap, "self"))
}

fn is_complete(heap: &Heap, cycle: u64) -> Option<bool> {
    Some(heap.number(heap.attribute(cycle, &["response_complete"])?)? != 0)
}

/// Whether these calls are for a request that is counted. A background task's has been answered.
pub fn is_in_flight(heap: &Heap, calls: &[Call]) -> bool {
    receivers(heap, calls).find_map(|it| is_complete(heap, it)) == Some(false)
}

/// The server is known if it has started the loop, or if the calls are for a request.
fn protocols(heap: &Heap, calls: &[Call]) -> Option<u64> {
    receivers(heap, calls).find_map(|receiver| {
        let protocol = heap
            .attribute(receiver, &["on_response"])
            .and_then(|it| heap.pointer(it, SECOND_FIELD));
        heap.attribute(protocol.unwrap_or(receiver), &["server_state", "connections"])
    })
}

/// What is in flight on each of these fds. `None` without uvicorn.
pub fn served(stacks: &mut Stacks, fds: &[u32], detail: RequestDetail) -> Option<Served> {
    let (heap, threads) = (stacks.namer.heap, stacks.threads());
    let among = |groups: &[Group]| groups.iter().find_map(|it| protocols(heap, &it.calls));
    let set = among(&threads).or_else(|| among(&stacks.tasks(&threads)?))?;
    let (mut left, mut served) = (FxHashSet::from_iter(fds.iter().copied()), Served::default());
    for protocol in heap.members(set, MOST_SLOTS_AT_REST)? {
        if !stacks.survey.has_time_for(List::Requests) {
            return Some(served);
        }
        stacks.blocks.renew();
        let fd = heap.attribute(protocol, &["transport"]).and_then(|it| fd_of(heap, it));
        let Some(fd) = fd.filter(|fd| left.remove(fd)) else { continue };
        let cycle =
            heap.attribute(protocol, &["cycle"]).filter(|&it| is_complete(heap, it) == Some(false));
        let in_flight = cycle.map(|cycle| {
            let is_set =
                |name| heap.attribute(cycle, &[name]).and_then(|it| heap.number(it)) > Some(0);
            let scope = heap.attribute(cycle, &["scope"]).map(|it| Scope::alone(heap, it));
            let request = scope.and_then(|it| it.group(detail));
            InFlight { request, is_answering: is_set("response_started") || is_set("more_body") }
        });
        served.connections.insert(fd, Some(Vec::from_iter(in_flight)));
    }
    served.connections.extend(left.into_iter().map(|fd| (fd, None)));
    if served.has_unanswered() {
        let is_timed = |it: &&Group| {
            ["sleep", "wait_for"].iter().any(|name| it.has(name, "/asyncio/tasks.py"))
                && !it.has("main_loop", "/uvicorn/server.py")
        };
        let tasks = stacks.tasks(&threads).unwrap_or_default();
        served.timers = tasks.iter().filter(is_timed).map(|it| it.members.len()).sum();
    }
    Some(served)
}

pub fn connections(heap: &Heap, calls: &[Call]) -> Option<Connections> {
    let set = protocols(heap, calls)?;
    let mut all = Connections { listeners: (0..LISTENING_FDS).collect(), ..Connections::default() };
    for protocol in heap.members(set, MOST_SLOTS)? {
        // That of a WebSocket has none.
        let Some(cycle) = heap.attribute(protocol, &["cycle"]) else { continue };
        match is_complete(heap, cycle) {
            Some(false) => all.in_flight += 1,
            _ => all
                .idle
                .extend(heap.attribute(protocol, &["transport"]).and_then(|it| fd_of(heap, it))),
        }
    }
    Some(all)
}

/// A transport of uvloop holds its handle, which points back to it.
fn fd_of(heap: &Heap, transport: u64) -> Option<u32> {
    let under_tls = heap.attribute(transport, &["_ssl_protocol", "_transport"]);
    if let Some(fd) = heap.attribute(under_tls.unwrap_or(transport), &["_sock_fd"]) {
        return heap.number(fd);
    }
    let stream = stream_at(heap.memory, heap.word(transport, SECOND_FIELD)?)?;
    (stream.data == transport).then_some(stream.fd)
}
