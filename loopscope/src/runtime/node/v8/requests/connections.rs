//! Finds the requests that a loop's HTTP servers have in flight.
//!
//! ```text
//! uv handle → its wrap → the wrap's object → socket → response
//!               └→ the wrap that reads it: TLS, and then an HTTP/2 session → its streams
//! ```

use std::mem::take;
use std::thread::sleep;

use super::super::WAITS_FOR_COLLECTOR;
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

/// What is in flight on each of these fds. Those that cannot be read are tried again after the others.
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
    let mut read = |fd| {
        let stream = uv_loops.iter().find_map(|&it| stream_on(memory, it, fd));
        let holders = match stream.map_or(Some(Role::Other), |it| role_of(objects, it.data))? {
            Role::Listener | Role::Other => return Some(None),
            Role::Upgraded | Role::Serving(None) => Vec::new(),
            Role::Serving(Some(response)) => vec![(is_answering(objects, &response)?, response)],
            Role::Session(streams) => streams_in(objects, streams)?,
        };
        let in_flight = |(is_answering, it)| InFlight { request: group_of(&it), is_answering };
        Some(Some(holders.into_iter().map(in_flight).collect()))
    };
    let (mut left, mut waits) = (fds.to_vec(), WAITS_FOR_COLLECTOR.into_iter());
    loop {
        for fd in take(&mut left).into_iter().take_while(|_| survey.has_time_for(List::Requests)) {
            memory.renew();
            match read(fd) {
                Some(requests) => _ = served.connections.insert(fd, requests),
                None => {
                    memory.forget();
                    left.push(fd);
                }
            }
        }
        let Some(wait) = waits.next().filter(|_| !left.is_empty()) else { break };
        sleep(wait);
        memory.forget();
    }
    if !left.is_empty() {
        survey.cut(List::Requests, Cut::Changed);
    }
    served
}

/// See `InFlight::is_answering`.
fn is_answering(objects: Objects, response: &Object) -> Option<bool> {
    let is_set = |object: &Object, name| {
        objects.is_truthy(objects.heap.expect(objects.get(object, &[name])?, Kind::Oddball)?)
    };
    let request = objects.object_if_any(response, "req")?.filter(|it| it.has("complete"));
    Some(
        is_set(response, "_headerSent")?
            || !request.map_or(Some(true), |it| is_set(&it, "complete"))?,
    )
}

/// The first streams of a session, each after whether its reply has begun.
fn streams_in(objects: Objects, map: Tagged) -> Option<Vec<(bool, Object)>> {
    // An entry that was deleted holds no object, so only the count shows that one was unreadable.
    let entries = objects.map_values(map, MOST_STREAMS);
    let is_cut = entries.len() as u64 == MOST_STREAMS;
    let streams = Vec::from_iter(entries.into_iter().filter_map(|it| objects.open(it)));
    (is_cut || streams.len() as u64 == objects.map_size(map)?).then_some(())?;
    let with_state = |stream| {
        let flags = objects.get(&stream, &["@state", "flags"])?.index()?;
        Some((flags & HEADERS_SENT != 0, stream))
    };
    streams.into_iter().map(with_state).collect()
}

/// The socket, server, watcher or child that a handle's wrap belongs to.
pub fn owner_of(objects: Objects, wrap: u64) -> Option<Object> {
    owner_if_any(objects, wrap)?
}

/// `None` if it cannot be read.
fn owner_if_any(objects: Objects, wrap: u64) -> Option<Option<Object>> {
    let memory = &objects.heap.memory;
    let handle = wrap.checked_add(PERSISTENT).and_then(|at| memory.word(memory.word(at)?));
    // An addon's handle is tied to no wrap.
    let Some(handle) = handle.map(Tagged).filter(|it| it.is_object()) else { return Some(None) };
    objects.object_if_any(&objects.open(objects.heap.moved(handle))?, "@owner_symbol")
}

/// `None` if an object on the way cannot be read, as that may be the one that has a request.
fn role_of(objects: Objects, mut wrap: u64) -> Option<Role> {
    let Some(mut owner) = owner_if_any(objects, wrap)? else { return Some(Role::Other) };
    if owner.has("_connections") {
        let is_http = owner.has("httpAllowHalfOpen") || owner.has("@options");
        return Some(if is_http { Role::Listener } else { Role::Other });
    } else if objects.object_if_any(&owner, "server")?.is_none() {
        return Some(Role::Other);
    }
    for _ in 0..3 {
        if owner.has("parser") {
            let response = objects.object_if_any(&owner, "_httpMessage")?;
            // One that has been upgraded, as to a WebSocket, has given its parser back.
            let is_upgraded =
                response.is_none() && objects.object_if_any(&owner, "parser")?.is_none();
            return Some(if is_upgraded { Role::Upgraded } else { Role::Serving(response) });
        } else if let Some(state) = objects.object_if_any(&owner, "@state")?
            && state.has("streams")
        {
            let streams = objects.get(&state, &["streams"])?;
            return objects.heap.expect(streams, Kind::Collection).map(Role::Session);
        }
        let Some(reader) = reader_of(&objects.heap.memory, wrap) else { break };
        let Some(next) = owner_if_any(objects, reader)? else { break };
        (wrap, owner) = (reader, next);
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
