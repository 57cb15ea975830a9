//! Requests and routes in words. A client chooses some of this text, so all of it is cleaned and cut.

use super::explain::text;
use super::{ABSENT, about, count, duration, percent};
use crate::record::{HttpRequest, Route, RouteLoad};

pub const NO_PATTERN: &str = "no route pattern is known; --requests path gives a stall's path";
/// A line names up to so many routes, and only those with this share.
const MOST_NAMED: usize = 3;
const LEAST_NAMED_SHARE: f64 = 0.05;
/// A route without stalls is listed from this share on.
const LEAST_LISTED_SHARE: f64 = 0.01;

/// `GET /users/:id`
pub fn route(route: &Route) -> String {
    format!(
        "{} {}",
        text(&route.method),
        route.pattern.as_deref().map_or("(no pattern)".into(), text)
    )
}

/// `during GET /export`
pub fn during(request: &HttpRequest) -> String {
    let method = text(&request.route.method);
    match request.route.pattern.as_ref().or(request.path.as_ref()) {
        Some(place) => format!("during {method} {}", text(place)),
        None => format!("during a request ({method})"),
    }
}

/// What `during` leaves out: `path /users/7, trace id 4bf9…`
pub fn particulars(request: &HttpRequest) -> Option<String> {
    let HttpRequest { route, path, trace_id, request_id } = request;
    let also_path = path.as_ref().filter(|_| route.pattern.is_some());
    let parts =
        [("path", also_path), ("trace id", trace_id.as_ref()), ("request id", request_id.as_ref())];
    let mut words: Vec<_> = parts
        .iter()
        .filter_map(|(name, value)| Some(format!("{name} {}", text((*value)?))))
        .collect();
    words.extend((route.pattern.is_none() && path.is_none()).then(|| NO_PATTERN.into()));
    (!words.is_empty()).then(|| words.join(", "))
}

/// `held up 49 other requests`; nothing for none.
pub fn held(held_requests: Option<u32>, has_own: bool) -> Option<String> {
    let noun = if has_own { "other request" } else { "request" };
    held_requests
        .filter(|&held| held > 0)
        .map(|held| format!("held up {}", count(held.into(), noun)))
}

/// `by route: GET /export 60%, GET /users/:id 25%`
pub fn heaviest(routes: &[RouteLoad]) -> Option<String> {
    let has_share =
        |it: &&RouteLoad| it.route.pattern.is_some() && it.share >= Some(LEAST_NAMED_SHARE);
    let word = |it: &RouteLoad| format!("{} {}", route(&it.route), share(it));
    let words: Vec<_> = routes.iter().filter(has_share).take(MOST_NAMED).map(word).collect();
    (!words.is_empty()).then(|| format!("by route: {}", words.join(", ")))
}

pub fn listed(routes: &[RouteLoad]) -> impl Iterator<Item = &RouteLoad> {
    routes.iter().filter(|it| it.stalls > 0 || it.share >= Some(LEAST_LISTED_SHARE))
}

pub fn share(load: &RouteLoad) -> String {
    load.share.map_or(ABSENT.into(), |share| about(true, percent(share)))
}

/// `GET /export: ~60% of busy time; 3 stalls, total 900 ms`
pub fn lines(routes: &[RouteLoad], most: usize) -> Vec<String> {
    let line = |it: &RouteLoad| {
        let busy = it.share.map(|_| format!("{} of busy time", share(it)));
        let stalls = (it.stalls > 0)
            .then(|| format!("{}, total {}", count(it.stalls, "stall"), duration(it.stalled_ns)));
        format!(
            "{}: {}",
            route(&it.route),
            Vec::from_iter(busy.into_iter().chain(stalls)).join("; ")
        )
    };
    let mut lines: Vec<_> = listed(routes).take(most).map(line).collect();
    let left = listed(routes).skip(most).count() as u64;
    lines.extend((left > 0).then(|| format!("and {}", count(left, "more route"))));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(pattern: Option<&str>, path: Option<&str>) -> HttpRequest {
        let route = Route { method: "GET".into(), pattern: pattern.map(Into::into) };
        HttpRequest { route, path: path.map(Into::into), ..HttpRequest::default() }
    }

    #[test]
    fn a_request_is_named_by_its_pattern_else_its_path_else_its_method() {
        for (request, name, more) in [
            (get(Some("/u/:id"), None), "during GET /u/:id", None),
            (get(Some("/u/:id"), Some("/u/7")), "during GET /u/:id", Some("path /u/7")),
            (get(None, Some("/\x1b[2J")), r"during GET /\x1b[2J", None),
            (get(None, None), "during a request (GET)", Some(NO_PATTERN)),
        ] {
            assert_eq!((&*during(&request), particulars(&request).as_deref()), (name, more));
        }
    }

    #[test]
    fn a_route_is_listed_with_what_is_known_of_it() {
        let load = |pattern, share, stalls| RouteLoad {
            route: get(pattern, None).route,
            share,
            stalls,
            stalled_ns: stalls * 100_000_000,
        };
        let routes = [
            load(Some("/a"), Some(0.6), 3),
            load(None, Some(0.3), 0),
            load(Some("/b"), None, 1),
            load(Some("/c"), Some(0.001), 0),
        ];
        let expected = [
            "GET /a: ~60% of busy time; 3 stalls, total 300 ms",
            "GET (no pattern): ~30% of busy time",
            "GET /b: 1 stall, total 100 ms",
        ];
        assert_eq!(lines(&routes, 9), expected);
        assert_eq!(lines(&routes, 1)[1..], ["and 2 more routes"]);
        assert_eq!(heaviest(&routes).unwrap(), "by route: GET /a ~60%");
    }
}
