//! Knows a request by its properties, and by those of the objects that servers wrap it in.

use super::super::heap::{Object, Objects, Tagged};
use super::super::layout::Kind;
use super::express;
use crate::record::Route;
use crate::runtime::node::source_map::paths;
use crate::stack::request::{LONGEST_HEADER, LONGEST_TARGET, MOST_HEADERS, Message, Page};

/// An object with the first property holds its request, or another holder, in the second. Any other
/// object with a `req` may be one that outlives its requests.
const HOLDERS: [(&str, &str); 11] = [
    // Node's response.
    ("_header", "req"),
    // Koa's request and response, and its context.
    ("res", "ctx"),
    ("originalUrl", "req"),
    // Fastify's reply, and its request.
    ("raw", "request"),
    ("params", "raw"),
    // Next's request and response.
    ("_req", "_req"),
    ("_res", "_res"),
    // A message of Node-RED.
    ("_msgid", "req"),
    // HTTP/2: a request, a response, and their stream.
    ("@rawHeaders", "@headers"),
    ("@stream", "@stream"),
    ("@request", "@request"),
];
const MOST_HOLDERS: usize = 5;

/// Where Koa's router, Fastify and Next leave the pattern that they have matched.
const PATTERNS: [&[&str]; 3] = [
    &["_matchedRoute"],
    &["@fastify.context", "config", "url"],
    &["@NextInternalRequestMeta", "match", "definition", "pathname"],
];

/// An `IncomingMessage`, or the headers that an HTTP/2 server has received.
#[derive(Clone)]
pub struct Incoming<'a> {
    objects: Objects<'a>,
    pub message: Object,
    /// The objects that were found to hold it.
    pub holders: Vec<Object>,
}

/// Whether it is a stream of an HTTP/2 server that has not been closed.
pub fn is_open_stream(objects: Objects, object: &Object) -> bool {
    object.has("@proxySocket") && objects.object(object, &["@kHandle"]).is_some()
}

impl<'a> Incoming<'a> {
    pub fn held_by(objects: Objects<'a>, value: Tagged) -> Option<Self> {
        let (mut object, mut holders) = (objects.open(value)?, Vec::new());
        while holders.len() <= MOST_HOLDERS {
            // Headers that a program writes for a request of its own lack this symbol.
            let is_received =
                || object.has("@sensitiveHeaders") || object.has("@nodejs.http2.sensitiveHeaders");
            // A response that a client has received has no method.
            let has_method =
                || objects.get(&object, &["method"]).is_some_and(|it| objects.is(it, Kind::String));
            if object.has(":method") && is_received() || object.has("rawHeaders") && has_method() {
                return Some(Self { objects, message: object, holders });
            }
            let (_, link) =
                HOLDERS.iter().find(|(mark, link)| object.has(mark) && object.has(link))?;
            let held = objects.object(&object, &[link])?;
            holders.push(std::mem::replace(&mut object, held));
        }
        None
    }

    fn is_http2(&self) -> bool {
        self.message.has(":method")
    }

    /// The socket, or in HTTP/2 the stream.
    fn channel(&self) -> Option<Object> {
        match self.is_http2() {
            true => self.holders.iter().find_map(|it| self.objects.object(it, &["@stream"])),
            false => self.objects.object(&self.message, &["socket"]),
        }
    }

    /// Whether its response has yet to be sent in full. Headers alone do not tell.
    pub fn is_in_flight(&self) -> Option<bool> {
        let (objects, channel) = (self.objects, self.channel());
        if self.is_http2() {
            return channel.map(|stream| is_open_stream(objects, &stream));
        }
        let answered = channel.and_then(|socket| objects.get(&socket, &["_httpMessage", "req"]));
        Some(answered == Some(self.message.at))
    }

    /// Whether one of the objects that were found is where a router leaves the pattern.
    pub fn knows_its_router(&self) -> bool {
        let has_pattern = |object: &Object| PATTERNS.iter().any(|path| object.has(path[0]));
        self.message.has("baseUrl") || self.holders.iter().chain([&self.message]).any(has_pattern)
    }

    /// Only Next has one.
    pub fn page(&self) -> Option<Page> {
        self.holders.iter().chain([&self.message]).find_map(|object| {
            let text = |key, longest| {
                let path = ["@NextInternalRequestMeta", "match", "definition", key];
                self.objects.text(object, &path, longest)
            };
            let name = text("bundlePath", Route::LONGEST)?;
            Some(Page { name, script: text("filename", paths::LONGEST) })
        })
    }

    /// Its address will not do, as that changes.
    pub fn identity(&self) -> Option<u64> {
        self.objects.bits_of_number(self.objects.get(&self.channel()?, &["@async_id_symbol"])?)
    }
}

impl Message for Incoming<'_> {
    fn method(&self) -> Option<String> {
        let name = if self.is_http2() { ":method" } else { "method" };
        self.objects.text(&self.message, &[name], LONGEST_HEADER)
    }

    fn pattern(&self) -> Option<String> {
        let left_in = |object| {
            let value = PATTERNS.iter().find_map(|path| self.objects.get(object, path))?;
            self.objects
                .heap
                .text(value, Route::LONGEST)
                .or_else(|| express::written(self.objects, value))
        };
        let mut all = self.holders.iter().chain([&self.message]);
        all.find_map(left_in).or_else(|| express::pattern(self.objects, &self.message))
    }

    fn target(&self) -> Option<String> {
        // A router shortens `url` for the routers that are mounted in it.
        let text = |name| self.objects.text(&self.message, &[name], LONGEST_TARGET);
        ["originalUrl", "url", ":path"].into_iter().find_map(text)
    }

    fn header(&self, name: &str) -> Option<Vec<String>> {
        let (objects, heap) = (self.objects, self.objects.heap);
        if self.is_http2() {
            let values = objects.values(&self.message, |it| it == name);
            return values.map(|it| heap.text(it, LONGEST_HEADER)).collect();
        }
        let (raw, mut values) = (objects.get(&self.message, &["rawHeaders"])?, Vec::new());
        for at in (0..objects.array_length(raw)?).step_by(2).take(MOST_HEADERS) {
            let key = objects.item(raw, at)?;
            if heap.string_length(key)? == name.len() as u64
                && heap.text(key, name.len())?.eq_ignore_ascii_case(name)
            {
                values.push(heap.text(objects.item(raw, at + 1)?, LONGEST_HEADER)?);
            }
        }
        Some(values)
    }
}
