//! Rebuilds the whole pattern of an Express route, which NestJS uses too.
//!
//! A request knows its route's own pattern. For the routers around that it has only `baseUrl`, which is
//! the client's text and is never read. Their patterns come from the layers that they are at:
//!
//! ```text
//! req.next ─ closure ─┬→ stack[idx - 1]: the layer that this router is running
//!                     └→ done ─ closure → fn: the `next` of the router around it
//! ```

use std::iter::successors;

use super::super::heap::{Object, Objects, Tagged};
use super::super::layout::Kind;
use crate::record::Route;
use crate::stack::request::{ANY_MOUNT, mounted};

const REGEXP_SOURCE: u64 = 32;
const MOST_ROUTERS: usize = 16;
/// Of the patterns of one layer, and of the parameters of one pattern.
const MOST_PARTS: u64 = 8;
const LONGEST_SOURCE: usize = 1024;
/// How `path-to-regexp` ends the expression for a mount.
const ENDINGS: [&str; 3] = [r"\/?(?=\/|$)", r"(?:\/$)?(?=\/|$)", r"(?:\/(?=$))?(?=\/|$)"];

/// `None` before a route has matched, and once the request has been passed on from it.
pub fn pattern(objects: Objects, request: &Object) -> Option<String> {
    let route = objects.object(request, &["route"])?;
    let own = written(objects, objects.get(&route, &["path"])?)?;
    let next = objects.get(request, &["next"]);
    let layer = next.and_then(|next| running_layer(objects, next));
    if layer.is_some_and(|layer| objects.get(&layer, &["route"]) != Some(route.at)) {
        return None;
    }
    let base_length = objects.heap.string_length(objects.get(request, &["baseUrl"])?)?;
    let mounts = next.and_then(|next| mounts(objects, next, base_length));
    Some(mounted(mounts.unwrap_or_else(|| vec![ANY_MOUNT.into()]), &own))
}

/// A pattern as a program may give it: a string, a regular expression, or a list of those.
pub fn written(objects: Objects, value: Tagged) -> Option<String> {
    let one = |value| match objects.heap.kind(value)? {
        Kind::RegExp => Some(format!("/{}/", source_of(objects, value)?)),
        _ => objects.heap.text(value, Route::LONGEST),
    };
    let many = || objects.items(value, MOST_PARTS).map(one).collect::<Option<Vec<_>>>();
    if objects.is(value, Kind::Array) {
        Some(format!("{{{}}}", many()?.join(",")))
    } else {
        one(value)
    }
}

fn source_of(objects: Objects, regexp: Tagged) -> Option<String> {
    let source = objects.field(objects.heap.expect(regexp, Kind::RegExp)?, REGEXP_SOURCE)?;
    objects.heap.text(source, LONGEST_SOURCE)
}

fn running_layer(objects: Objects, next: Tagged) -> Option<Object> {
    let index = objects.captured(next, "idx")?.index()?.checked_sub(1)?;
    objects.open(objects.item(objects.captured(next, "stack")?, index)?)
}

/// The outermost first. They must account for all of `baseUrl`.
fn mounts(objects: Objects, mut next: Tagged, base_length: u64) -> Option<Vec<String>> {
    let (mut mounts, mut left) = (Vec::new(), base_length);
    for _ in 0..MOST_ROUTERS {
        if left == 0 {
            return Some(mounts);
        }
        // A mounted application, and a tracing library, put a function of their own in between.
        let wrapped =
            |it: &Tagged| ["next", "callback"].iter().find_map(|name| objects.captured(*it, name));
        let callback = objects.captured(objects.captured(next, "done")?, "fn");
        next = successors(callback, wrapped)
            .take(4)
            .find(|it| objects.captured(*it, "removed").is_some())?;
        let removed = objects.heap.string_length(objects.captured(next, "removed")?)?;
        if removed > 0 {
            mounts.insert(0, mount_of(objects, &running_layer(objects, next)?)?);
            left = left.saturating_sub(removed);
        }
    }
    None
}

/// Before version 5.3, a layer keeps only the regular expression that it has made of its pattern.
fn mount_of(objects: Objects, layer: &Object) -> Option<String> {
    if let Some(path) = objects.get(layer, &["rawPath"]) {
        return written(objects, path);
    }
    let part = |name| match objects.get(layer, &["matchers"]) {
        Some(matchers) if objects.array_length(matchers)? > 1 => None,
        Some(matchers) => objects.captured(objects.item(matchers, 0)?, name),
        None => objects.get(layer, &[name]),
    };
    let name = |key| objects.text(&objects.open(key)?, &["name"], Route::LONGEST);
    let names = objects.items(part("keys")?, MOST_PARTS).map(name);
    pattern_of(&source_of(objects, part("regexp")?)?, names)
}

/// Undoes `path-to-regexp` for a pattern of plain text and parameters.
fn pattern_of(source: &str, mut names: impl Iterator<Item = Option<String>>) -> Option<String> {
    let body = ENDINGS.iter().find_map(|ending| source.strip_suffix(ending))?.strip_prefix('^')?;
    let (mut pattern, mut chars) = (String::new(), body.chars());
    while let Some(character) = chars.next() {
        match character {
            '\\' => pattern.push(chars.next().filter(|it| !it.is_alphanumeric())?),
            '(' if chars.as_str().starts_with("?:") => _ = chars.nth(1),
            '(' => {
                skip_group(&mut chars)?;
                pattern += &format!(":{}", names.next()??);
            }
            ')' => {}
            '|' | '[' | '*' | '+' | '?' | '{' | '.' | '$' => return None,
            plain => pattern.push(plain),
        }
    }
    Some(pattern)
}

fn skip_group(chars: &mut std::str::Chars) -> Option<()> {
    let (mut depth, mut is_in_class) = (1, false);
    while depth > 0 {
        match chars.next()? {
            '\\' => _ = chars.next(),
            bracket @ ('[' | ']') => is_in_class = bracket == '[',
            '(' if !is_in_class => depth += 1,
            ')' if !is_in_class => depth -= 1,
            _ => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mounts_pattern_is_rebuilt_from_its_expression_or_not_at_all() {
        for (source, pattern) in [
            (r"^\/users(?:\/([^/]+?))\/?(?=\/|$)", Some("/users/:a")),
            (r"^\/v1\.0\/(?:([^\/]+?))\/x\/(?:(\d+))\/?(?=\/|$)", Some("/v1.0/:a/x/:b")),
            (r"^(?:\/users\/([^\/]+))(?:\/$)?(?=\/|$)", Some("/users/:a")),
            (r"^\/a\/?(?=\/|$)|^\/b\/?(?=\/|$)", None),
            (r"^\/users\/\d+", None),
            (r"^\/users\/([^\/?(?=\/|$)", None),
        ] {
            let names = ["a", "b"].into_iter().map(|name| Some(name.to_owned()));
            assert_eq!(pattern_of(source, names).as_deref(), pattern, "{source}");
        }
    }
}
