//! Finds an ASGI request among the arguments of a task's frames, and its route in Starlette, FastAPI
//! and Django. Other locals are not read, as they may be left over from earlier work.

use super::Call;
use crate::runtime::python::cpython::heap::Heap;
use crate::stack::request::{
    ANY_MOUNT, LONGEST_HEADER, LONGEST_TARGET, MOST_HEADERS, Message, mounted,
};

pub struct Scope<'a> {
    heap: &'a Heap<'a>,
    dict: u64,
    /// From the one that has it outward.
    calls: &'a [Call],
}

impl<'a> Scope<'a> {
    /// The innermost has most of what the routers have added.
    pub fn among(heap: &'a Heap<'a>, calls: &'a [Call]) -> Option<Self> {
        calls.iter().enumerate().find_map(|(depth, call)| {
            let of_request = || heap.attribute(call.argument(heap, "request")?, &["scope"]);
            let dict = call.argument(heap, "scope").or_else(of_request)?;
            let scope = Self { heap, dict, calls: &calls[depth..] };
            (scope.text("type")? == "http").then_some(scope)
        })
    }

    /// Without the calls, Django's pattern and those of mounts are not known.
    pub fn alone(heap: &'a Heap<'a>, dict: u64) -> Self {
        Self { heap, dict, calls: &[] }
    }

    fn text(&self, key: &str) -> Option<String> {
        self.heap.string(self.heap.entry(self.dict, key)?)
    }

    /// Copies of a scope share it.
    pub fn identity(&self) -> Option<u64> {
        self.heap.entry(self.dict, "headers")
    }

    fn djangos_pattern(&self) -> Option<String> {
        let heap = self.heap;
        let of = |call: &Call| {
            heap.attribute(call.argument(heap, "request")?, &["resolver_match", "route"])
        };
        let route = heap.string(self.calls.iter().find_map(of)?)?;
        Some(if route.starts_with('^') { route } else { format!("/{route}") })
    }

    /// The outermost first. A scope has only the client's text for them, in `root_path`, which is
    /// measured to see that none is missing.
    fn mounts(&self) -> Vec<String> {
        let (heap, depth) = (self.heap, |path: &String| path.matches('/').count());
        let Some(above) = self.text("app_root_path") else { return Vec::new() };
        let handlers =
            self.calls.iter().rev().filter(|call| call.is_in("handle", "/starlette/routing.py"));
        let mounts = handlers
            .filter_map(|call| call.argument(heap, "self"))
            .filter(|&it| heap.is(it, "Mount"));
        let mounts: Vec<_> =
            mounts.filter_map(|it| heap.string(heap.attribute(it, &["path"])?)).collect();
        let whole = depth(&above) + mounts.iter().map(depth).sum::<usize>();
        if self.text("root_path").as_ref().map(depth) == Some(whole) {
            mounts
        } else {
            vec![ANY_MOUNT.into()]
        }
    }
}

impl Message for Scope<'_> {
    fn method(&self) -> Option<String> {
        self.text("method")
    }

    fn pattern(&self) -> Option<String> {
        let heap = self.heap;
        let Some(route) = heap.entry(self.dict, "route") else { return self.djangos_pattern() };
        // An application that is mounted has its own routes, if any.
        if heap.is(route, "Mount") {
            return Some(mounted(
                self.mounts(),
                &self.djangos_pattern().unwrap_or(ANY_MOUNT.into()),
            ));
        }
        // FastAPI keeps the prefixes of included routers apart from their routes.
        let included = heap
            .entry(self.dict, "fastapi")
            .and_then(|it| heap.entry(it, "effective_route_context"));
        let included =
            included.filter(|&it| heap.attribute(it, &["original_route"]) == Some(route));
        let path =
            |holder| heap.string(heap.attribute(holder, &["path"])?).filter(|it| !it.is_empty());
        Some(mounted(self.mounts(), &included.and_then(path).or_else(|| path(route))?))
    }

    /// The other form of the path is decoded, and may have a `?` that begins no query.
    fn target(&self) -> Option<String> {
        let raw = self.heap.bytes(self.heap.entry(self.dict, "raw_path")?, LONGEST_TARGET)?;
        Some(String::from_utf8_lossy(&raw).into_owned())
    }

    fn header(&self, name: &str) -> Option<Vec<String>> {
        let (heap, mut values) = (self.heap, Vec::new());
        for pair in heap.items(heap.entry(self.dict, "headers")?, MOST_HEADERS as u64) {
            let [key, value] = heap.items(pair, 2)[..] else { return None };
            if heap.bytes(key, name.len() + 1)? == name.as_bytes() {
                values.push(
                    String::from_utf8_lossy(&heap.bytes(value, LONGEST_HEADER)?).into_owned(),
                );
            }
        }
        Some(values)
    }
}
