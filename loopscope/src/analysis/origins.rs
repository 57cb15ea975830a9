//! What a stall was for, from looks at it while it lasted. A wrong request is worse than none, so one
//! is named only if several looks agree, and stand for most of the time that was looked at.

use std::collections::BTreeMap;

use crate::record::{Frame, HttpRequest, Language};
use crate::stack::request::{Origin, Page};

const AGREEING_LOOKS: u32 = 2;
/// They must also stand for one part in so many of the thread's own time in the stall.
const LEAST_PART: u64 = 4;
/// They must be so many times as many as those that show another. A callback that goes through many
/// requests can be held up in one of them, as by the collector.
const LEAST_LEAD: u32 = 3;
const MOST_KINDS: usize = 32;

#[derive(Clone, Default)]
pub struct Origins {
    /// With its identity, and whether it is in flight.
    requests: Votes<(HttpRequest, u64, bool)>,
    awaiting: Votes<Vec<Frame>>,
    pages: Votes<Page>,
    /// Of all looks.
    weight: u64,
    looks: u32,
    /// The requests that were waiting for the loop when they were last counted, its own among them.
    pub waiting: Option<u32>,
}

/// The weight and the number of the looks that showed each.
#[derive(Clone, Default)]
struct Votes<T>(BTreeMap<T, (u64, u32)>);

impl<T: Ord> Votes<T> {
    fn add(&mut self, item: T, weight: u64) {
        if self.0.len() < MOST_KINDS || self.0.contains_key(&item) {
            let votes = self.0.entry(item).or_default();
            *votes = (votes.0 + weight, votes.1 + 1);
        }
    }

    fn above(&self, least_weight: u64) -> Option<&T> {
        let mut all = self.0.iter();
        all.find(|&(_, &(weight, looks))| weight > least_weight && looks >= AGREEING_LOOKS)
            .map(|it| it.0)
    }
}

impl Origins {
    pub fn add(&mut self, origin: Origin, weight: u64) {
        (self.weight, self.looks) = (self.weight + weight, self.looks + 1);
        if let Some(request) = origin.request {
            self.requests.add((request, origin.identity, origin.is_in_flight), weight);
        }
        if let Some(page) = origin.page {
            self.pages.add(page, weight);
        }
        if !origin.awaiting.is_empty() {
            self.awaiting.add(origin.awaiting, weight);
        }
    }

    pub fn has_any(&self) -> bool {
        self.looks > 0
    }

    /// Whether one look that differs would leave the others a majority.
    pub fn are_enough(&self) -> bool {
        self.looks > AGREEING_LOOKS
    }

    fn least_weight(&self, own_ns: u64) -> u64 {
        (self.weight / 2).max(own_ns / LEAST_PART)
    }

    pub fn request(&self, own_ns: u64) -> Option<&HttpRequest> {
        let (key, all) = (self.requests.above(self.least_weight(own_ns))?, &self.requests.0);
        let others: u32 = all.iter().filter(|(it, _)| *it != key).map(|(_, votes)| votes.1).sum();
        (all[key].1 >= LEAST_LEAD * others).then_some(&key.0)
    }

    pub fn async_stack(&self, own_ns: u64) -> Option<&Vec<Frame>> {
        self.awaiting.above(self.least_weight(own_ns))
    }

    pub fn page(&self, own_ns: u64) -> Option<&Page> {
        self.pages.above(self.least_weight(own_ns))
    }

    /// Those that were waiting, without the one that is named.
    pub fn held(&self, named: Option<&HttpRequest>) -> Option<u32> {
        let is_counted =
            self.requests.0.keys().any(|(it, _, is_in_flight)| Some(it) == named && *is_in_flight);
        Some(self.waiting?.saturating_sub(is_counted.into()))
    }

    /// Applies source maps to the callers' frames. A page's map is looked for too, so that a missing
    /// one is told even if no sample fell in the page's own code.
    pub fn place(&mut self, mut place: impl FnMut(&mut [Frame])) {
        for file in self.pages.0.keys().map(|page| page.script.clone()) {
            place(&mut [Frame { language: Language::Javascript, file, ..Frame::default() }]);
        }
        let placed = |(mut frames, votes): (Vec<Frame>, _)| {
            place(&mut frames);
            (frames, votes)
        };
        self.awaiting.0 = std::mem::take(&mut self.awaiting.0).into_iter().map(placed).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::Sources;
    use crate::record::{LimitKind, Pid};

    /// Each look stands for 10 ms. It has the identity of a request, or 0 for none.
    fn named(looks: &[u64], own_ms: u64) -> (bool, Option<u32>) {
        let mut origins = Origins { waiting: Some(50), ..Origins::default() };
        for &identity in looks {
            let request = (identity > 0).then(HttpRequest::default);
            origins.add(Origin { request, identity, is_in_flight: true, ..Origin::default() }, 10);
        }
        let request = origins.request(own_ms);
        (request.is_some(), origins.held(request))
    }

    #[test]
    fn a_page_that_no_sample_fell_in_is_said_to_lack_a_map_only_if_it_does() {
        let chunks = "var R=require(\"../chunks/[turbopack]_runtime.js\")(\"page.js\")\nR.m(1)\n";
        let (minified, empty_map) = ("a();".repeat(99), r#"{"version":3,"sections":[]}"#);
        for (text, map, is_told) in [
            (chunks, None, true),
            (&minified, None, true),
            (chunks, Some(empty_map), false),
            ("a();\n", None, false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let script = folder.path().join("page.js").display().to_string();
            std::fs::write(&script, text).unwrap();
            map.inspect(|map| std::fs::write(format!("{script}.map"), map).unwrap());
            let page = Some(Page { script: Some(script), ..Page::default() });
            let mut origins = Origins::default();
            origins.add(Origin { page, ..Origin::default() }, 10);
            let mut sources = Sources::open(Pid(std::process::id()), &[], false);
            origins.place(|frames| sources.place(frames));
            let told: Vec<_> = sources.limits().iter().map(|it| it.kind).collect();
            assert_eq!(told, Vec::from_iter(is_told.then_some(LimitKind::Minified)), "{text}");
        }
    }

    #[test]
    fn a_request_is_named_only_if_most_looks_agree_on_it() {
        assert_eq!(named(&[1, 1], 60), (true, Some(49)));
        assert_eq!(named(&[0, 1, 1, 1, 2], 60), (true, Some(49)));
        for (looks, own_ms, why) in [
            (&[1][..], 20, "one look may be of the next callback"),
            (&[0, 0, 1, 1], 60, "a timer took as long"),
            (&[1, 2, 3, 4, 5], 60, "it writes to many clients that look alike"),
            (&[1, 2, 2, 2, 3], 60, "it was held up while it wrote to one of them"),
            (&[1, 1], 500, "most of it was not looked at"),
        ] {
            assert_eq!(named(looks, own_ms), (false, Some(50)), "{why}");
        }
    }
}
