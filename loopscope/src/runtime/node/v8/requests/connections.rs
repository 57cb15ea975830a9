//! Finds the requests that a loop's HTTP servers have in flight.
//!
//! ```text
//! uv handle → its wrap → the wrap's object → socket → response
//!               └→ the wrap that reads it: TLS, and then an HTTP/2 session → its streams
//! ```

use super::super::heap::{Object, Objects, Tagged};
use super::super::layout::Kind;
use super::message::Incoming;
use super::search::Search;
use crate::process::Memory;
use crate::record::RequestDetail;
use crate::runtime::libuv::{stream_on, streams_of};
use crate::stack::request::{Connections, Message};
use crate::stack::survey::{Cut, InFlight, List, Served, Survey};

const MOST_HANDLES: usize = 4096;
const MOST_STREAMS: u64 = 1024;
/// A server whose routes so many searches do not find has none to find.
const MOST_VAIN_SEARCHES: usize = 16;
/// Among the flags of an HTTP/2 stream.
const HEADERS_SENT: u64 = 4;
/// In a wrap, the handle of its JavaScript object.
const PERSISTENT: u64 = 8;
/// Among these of its words is the `StreamListener` that reads it, which points back in its second.
const LISTENER: std::ops::Range<u64> = 7..20;
const WRAP_BYTES: u64 = 256;
/// Before a vtable's functions: how far its part lies from the start of the whole object.
const OFFSET_TO_TOP: u64 = 16;

enum Role {
    Listener,
    /// A connection of HTTP/1, with the response that it is to send.
    Serving(Option<Object>),
    /// One of HTTP/2, with the `Map` of its streams.
    Session(Tagged),
    /// One that has become a WebSocket, or the like.
    Upgraded,
    Other,
}

/// `None` if the loop serves no HTTP, has too many handles, or could not be read whole.
pub fn of_loop(objects: Objects, uv_loop: u64) -> Option<Connections> {
    let (memory, mut all) = (&objects.heap.memory, Connections::default());
    let mut serves_http = false;
    for stream in streams_of(memory, uv_loop, MOST_HANDLES)? {
        // The collector may have moved its objects since those of the last were read.
        let again = || {
            memory.forget();
            role_of(objects, stream.data)
        };
        let requests = match role_of(objects, stream.data).or_else(again)? {
            Role::Other | Role::Upgraded => continue,
            Role::Listener => None,
            Role::Serving(response) => Some(response.is_some().into()),
            Role::Session(streams) => Some(objects.map_size(streams)?.try_into().ok()?),
        };
        match requests {
            None => all.listeners.push(stream.fd),
            Some(0) => all.idle.push(stream.fd),
            Some(count) => all.in_flight = all.in_flight.checked_add(count)?,
        }
        serves_http = true;
    }
    serves_http.then_some(all)
}

/// What is in flight on each of these fds.
pub fn served(
    survey: &Survey,
    objects: Objects,
    uv_loops: &[u64],
    fds: &[u32],
    detail: RequestDetail,
) -> Served {
    let (memory, mut served) = (&objects.heap.memory, Served::default());
    let mut searches = MOST_VAIN_SEARCHES;
    let mut group_of = |holder: &Object| {
        let mut request =
            (detail != RequestDetail::Off).then(|| Incoming::held_by(objects, holder.at))??;
        if searches > 0 && !request.knows_its_router() {
            request = Search::new(objects, false).with_holders(request, holder);
            searches -= usize::from(!request.knows_its_router());
        }
        request.group(detail)
    };
    let is_set = |object: &Object, path: &[&str]| objects.is_truthy(objects.get(object, path)?);
    for &fd in fds.iter().take_while(|_| survey.has_time_for(List::Requests)) {
        memory.renew();
        let stream = uv_loops.iter().find_map(|&it| stream_on(memory, it, fd));
        let mut read = || {
            Some(
                match stream.as_ref().map_or(Some(Role::Other), |it| role_of(objects, it.data))? {
                    Role::Listener | Role::Other => None,
                    Role::Upgraded | Role::Serving(None) => Some(Vec::new()),
                    Role::Serving(Some(response)) => {
                        let is_answering = is_set(&response, &["_headerSent"])?
                            || is_set(&response, &["req", "complete"]) == Some(false);
                        Some(vec![InFlight { request: group_of(&response), is_answering }])
                    }
                    Role::Session(streams) => {
                        let streams = objects.map_values(streams, MOST_STREAMS).into_iter();
                        let in_flight = streams.filter_map(|it| objects.open(it)).map(|stream| {
                            let flags =
                                objects.get(&stream, &["@state", "flags"]).and_then(Tagged::index);
                            let is_answering = flags.is_none_or(|it| it & HEADERS_SENT != 0);
                            InFlight { request: group_of(&stream), is_answering }
                        });
                        Some(in_flight.collect())
                    }
                },
            )
        };
        let found = read().or_else(|| {
            memory.forget();
            read()
        });
        match found {
            Some(requests) => _ = served.connections.insert(fd, requests),
            None => survey.cut(List::Requests, Cut::Changed),
        }
    }
    served
}

/// The socket, server, watcher or child that a handle's wrap belongs to.
pub fn owner_of(objects: Objects, wrap: u64) -> Option<Object> {
    objects.object(&object_of(objects, wrap)?, &["@owner_symbol"])
}

fn object_of(objects: Objects, wrap: u64) -> Option<Object> {
    let memory = &objects.heap.memory;
    let object = memory.word(memory.word(wrap.checked_add(PERSISTENT)?)?)?;
    objects.open(objects.heap.moved(Tagged(object)))
}

fn role_of(objects: Objects, mut wrap: u64) -> Option<Role> {
    // An addon's handle is tied to no wrap.
    let Some(handle) = object_of(objects, wrap) else { return Some(Role::Other) };
    let owner = objects.get(&handle, &["@owner_symbol"]);
    let Some(mut owner) = owner.and_then(|it| objects.open(it)) else {
        return owner.is_none_or(|it| objects.heap.kind(it).is_some()).then_some(Role::Other);
    };
    if owner.has("_connections") {
        let is_http = owner.has("httpAllowHalfOpen") || owner.has("@options");
        return Some(if is_http { Role::Listener } else { Role::Other });
    } else if objects.object(&owner, &["server"]).is_none() {
        return Some(Role::Other);
    }
    for _ in 0..3 {
        if owner.has("parser") {
            // One that has been upgraded, as to a WebSocket, has given its parser back.
            return Some(
                match (
                    objects.object(&owner, &["_httpMessage"]),
                    objects.object(&owner, &["parser"]),
                ) {
                    (None, None) => Role::Upgraded,
                    (response, _) => Role::Serving(response),
                },
            );
        } else if let Some(streams) = objects.get(&owner, &["@state", "streams"]) {
            return objects.heap.expect(streams, Kind::Collection).map(Role::Session);
        }
        let reader = reader_of(&objects.heap.memory, wrap);
        let next = reader.and_then(|it| owner_of(objects, it));
        let Some(both) = reader.zip(next) else { break };
        (wrap, owner) = both;
    }
    Some(Role::Other)
}

fn reader_of(memory: &dyn Memory, wrap: u64) -> Option<u64> {
    let own = wrap..wrap.checked_add(WRAP_BYTES)?;
    LISTENER.into_iter().find_map(|index| {
        let listener = memory.word(wrap + 8 * index).filter(|&it| it != 0 && !own.contains(&it))?;
        memory.word(listener.checked_add(8)?).filter(|stream| own.contains(stream))?;
        let to_top = memory.word(memory.word(listener)?.checked_sub(OFFSET_TO_TOP)?)?.cast_signed();
        (-WRAP_BYTES.cast_signed()..0)
            .contains(&to_top)
            .then(|| listener.wrapping_add_signed(to_top))
    })
}
