//! Counts the requests that a loop's HTTP servers have in flight.
//!
//! ```text
//! uv handle → its wrap → the wrap's object → socket → response
//!               └→ the wrap that reads it: TLS, and then an HTTP/2 session → its streams
//! ```

use super::super::heap::{Object, Objects, Tagged};
use crate::process::Memory;
use crate::runtime::libuv::streams_of;
use crate::stack::request::Connections;

const MOST_HANDLES: usize = 4096;
/// In a wrap, the handle of its JavaScript object.
const PERSISTENT: u64 = 8;
/// Among these of its words is the `StreamListener` that reads it, which points back in its second.
const LISTENER: std::ops::Range<u64> = 7..20;
const WRAP_BYTES: u64 = 256;
/// Before a vtable's functions: how far its part lies from the start of the whole object.
const OFFSET_TO_TOP: u64 = 16;

enum Role {
    Listener,
    /// A connection with this many requests.
    Serving(u64),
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
        match role_of(objects, stream.data).or_else(again)? {
            Role::Other => continue,
            Role::Listener => all.listeners.push(stream.fd),
            Role::Serving(0) => all.idle.push(stream.fd),
            Role::Serving(count) => {
                all.in_flight = all.in_flight.checked_add(count.try_into().ok()?)?
            }
        }
        serves_http = true;
    }
    serves_http.then_some(all)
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
                    (Some(_), _) => Role::Serving(1),
                    (None, Some(_)) => Role::Serving(0),
                    (None, None) => Role::Other,
                },
            );
        } else if let Some(streams) = objects.get(&owner, &["@state", "streams"]) {
            return objects.map_size(streams).map(Role::Serving);
        }
        let reader = reader_of(&objects.heap.memory, wrap);
        let next =
            reader.and_then(|it| objects.object(&object_of(objects, it)?, &["@owner_symbol"]));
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
