//! What a thread is working for. All that is written of a request passes through here.

use std::sync::Arc;

use crate::record::{Frame, HttpRequest, RequestDetail, Route};

/// The most bytes that are read of a request's target, and of a header's value.
pub const LONGEST_TARGET: usize = 512;
pub const LONGEST_HEADER: usize = 128;
/// Headers beyond this many are not searched.
pub const MOST_HEADERS: usize = 128;
/// An async stack keeps this many callers, the innermost.
pub const MOST_AWAITING: usize = 32;
/// Stands for the part of a route that its router was mounted at, where that cannot be read.
pub const ANY_MOUNT: &str = "/*";

/// Those of HTTP and of WebDAV. A client may send any word.
const METHODS: [&str; 19] = [
    "GET",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "HEAD",
    "OPTIONS",
    "CONNECT",
    "TRACE",
    "QUERY",
    "COPY",
    "LOCK",
    "MKCOL",
    "MOVE",
    "PROPFIND",
    "PROPPATCH",
    "REPORT",
    "SEARCH",
    "UNLOCK",
];

/// A request as a runtime holds it.
pub trait Message {
    fn method(&self) -> Option<String>;

    fn pattern(&self) -> Option<String>;

    /// As the client sent it, with its query.
    fn target(&self) -> Option<String>;

    /// The values of a header whose name is given in lower case. `None` if that cannot be told.
    fn header(&self, name: &str) -> Option<Vec<String>>;

    fn route(&self) -> Option<Route> {
        let method = self.method()?;
        let method = METHODS.into_iter().find(|known| *known == method).unwrap_or("_OTHER");
        Some(Route { method: method.into(), pattern: self.pattern() }.bounded())
    }

    /// What it has in common with others. That is its path only where it has no pattern.
    fn group(&self, detail: RequestDetail) -> Option<HttpRequest> {
        let route = (detail != RequestDetail::Off).then(|| self.route())??;
        let has_path = detail == RequestDetail::Path && route.pattern.is_none();
        let path = has_path.then(|| path_in(&self.target()?)).flatten();
        Some(HttpRequest { route, path, ..HttpRequest::default() })
    }

    /// Reads no more than `detail` allows.
    fn describe(&self, detail: RequestDetail) -> Option<HttpRequest> {
        let trace_id = match &self.header("traceparent")?[..] {
            [only] => trace_id_in(only),
            _ => None,
        };
        let mut request = HttpRequest { route: self.route()?, trace_id, ..HttpRequest::default() };
        if detail == RequestDetail::Path {
            request.path = self.target().as_deref().and_then(path_in);
            request.request_id = self.header("x-request-id")?.into_iter().next();
        }
        Some(request)
    }
}

/// What a running callback is for.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub request: Option<HttpRequest>,
    /// Tells that request from others that read the same, for as long as it lasts.
    pub identity: u64,
    /// It is among `Connections::in_flight`.
    pub is_in_flight: bool,
    pub page: Option<Page>,
    /// The callers that await the callback, innermost first.
    pub awaiting: Vec<Frame>,
}

/// The code that a framework has chosen to answer a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page {
    /// Such as `app/report/page`.
    pub name: String,
    /// The path of what it was built into.
    pub script: Option<String>,
}

/// The HTTP servers of one loop.
#[derive(Clone, Debug, Default)]
pub struct Connections {
    /// Requests that have been read, and not answered in full.
    pub in_flight: u32,
    /// The fds of connections that have none.
    pub idle: Vec<u32>,
    /// Fds among which are those that it listens on.
    pub listeners: Vec<u32>,
}

/// What a stack of a profile, or its outer part, was running for.
#[derive(Clone)]
pub struct Lookup {
    /// Innermost first. An interpreter leaves them out if they are those of the sample.
    pub frames: Vec<Arc<Frame>>,
    /// `None` if it was for no request.
    pub route: Option<Route>,
}

/// Joins the patterns that routers are mounted at, the outermost first, and that of a route.
pub fn mounted(mounts: impl IntoIterator<Item = String>, route: &str) -> String {
    let base: String = mounts.into_iter().map(|it| it.trim_end_matches('/').to_owned()).collect();
    if route == "/" && !base.is_empty() { base } else { base + route }
}

/// W3C Trace Context: a version, the trace, the parent span and flags, in lower-case hexadecimal.
fn trace_id_in(traceparent: &str) -> Option<String> {
    let fields: Vec<_> = traceparent.trim().split('-').collect();
    let [version, trace, parent, flags, ref more @ ..] = fields[..] else { return None };
    let is_hex = |(field, digits): (&str, usize)| {
        field.len() == digits && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_valid = [(version, 2), (trace, 32), (parent, 16), (flags, 2)].into_iter().all(is_hex)
        && version != "ff"
        && (version != "00" || more.is_empty())
        && [trace, parent].iter().all(|id| id.bytes().any(|digit| digit != b'0'));
    is_valid.then(|| trace.into())
}

/// A target that is sent to a proxy begins with a scheme and a host, and may hold a password.
fn path_in(target: &str) -> Option<String> {
    let target = target.split(['?', '#']).next()?;
    let path = match target.starts_with('/') {
        true => target,
        false => target.split_once("://").and_then(|(_, rest)| Some(&rest[rest.find('/')?..]))?,
    };
    Some(path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

    struct Sent(&'static str, &'static str, Vec<String>);

    impl Message for Sent {
        fn method(&self) -> Option<String> {
            Some(self.0.into())
        }

        fn pattern(&self) -> Option<String> {
            None
        }

        fn target(&self) -> Option<String> {
            Some(self.1.into())
        }

        fn header(&self, _: &str) -> Option<Vec<String>> {
            Some(self.2.clone())
        }
    }

    #[test]
    fn a_trace_id_is_taken_only_from_one_valid_header() {
        let (parent, zeros) = ("b7ad6b7169203331", "0".repeat(32));
        for (values, is_valid) in [
            (vec![format!("00-{TRACE}-{parent}-01")], true),
            (vec![format!("01-{TRACE}-{parent}-00-more")], true),
            (vec![format!("00-{TRACE}-{parent}-01-more")], false),
            (vec![format!("ff-{TRACE}-{parent}-01")], false),
            (vec![format!("00-{zeros}-{parent}-01")], false),
            (vec![format!("00-{}-{parent}-01", TRACE.to_uppercase())], false),
            (vec![format!("00-{}-{parent}-01", "\x1b".repeat(32))], false),
            (vec![format!("00-{TRACE}-{parent}-01"); 2], false),
        ] {
            let request = Sent("GET", "/", values.clone()).describe(RequestDetail::Route).unwrap();
            assert_eq!(request.trace_id.as_deref(), is_valid.then_some(TRACE), "{values:?}");
        }
    }

    #[test]
    fn a_path_is_given_on_request_and_has_no_query_or_password() {
        for (target, path) in [
            ("/a/b?token=1", Some("/a/b")),
            ("/a#b?c", Some("/a")),
            ("http://user:password@host/a?b", Some("/a")),
            ("http://user:password@host?a=/b", None),
            ("user:password@host:443", None),
        ] {
            let of = |detail| Sent("GET", target, vec!["7".into()]).describe(detail).unwrap();
            assert_eq!(of(RequestDetail::Path).path.as_deref(), path);
            let HttpRequest { path, request_id, .. } = of(RequestDetail::Route);
            assert_eq!((path, request_id), (None, None));
        }
    }

    #[test]
    fn a_method_of_the_clients_own_making_is_not_written() {
        assert_eq!(Sent("SECRET", "/", Vec::new()).route().unwrap().method, "_OTHER");
    }
}
