//! The URLs in scripts and maps, as paths. Nothing here touches a file.

use super::bundlers::NEXTS_OUTPUT;
use crate::file_url;
use crate::record::Frame;

/// Longer paths are not ones that a build tool wrote.
pub const LONGEST: usize = 1024;
/// How deep in its project a bundle may lie.
const MOST_FOLDERS: usize = 12;

/// The file that V8's name for a script stands for, if any: ES modules are named by URL.
pub fn of_script(name: &str) -> Option<String> {
    let path = file_url::to_path(name);
    (path.starts_with('/') && path.len() <= LONGEST).then(|| path.into())
}

/// Whether a file is in a language that V8 cannot run as it is.
pub fn needs_compiling(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, end)| ["ts", "tsx", "mts", "cts", "jsx"].contains(&end))
}

/// The file that a script's `sourceMappingURL` names, unless it is on another host.
pub fn of_map(script: &str, url: &str) -> Option<String> {
    match url.strip_prefix("file://") {
        Some(_) => of_script(url),
        None if has_scheme(url) || url.starts_with("//") => None,
        None => Some(beside(script, &url_path(url))),
    }
}

/// How one of the `sources` of the map at `map` is shown.
pub fn of_source(map: &str, root: &str, source: &str) -> String {
    let source = if root.is_empty() || source.starts_with('/') || has_scheme(source) {
        source.into()
    } else {
        format!("{}/{source}", root.strip_suffix('/').unwrap_or(root))
    };
    match source.split_once("://") {
        // `webpack://<project>/./src/a.ts` is relative to a project folder that is not recorded.
        Some(("webpack" | "webpack-internal" | "turbopack", rest)) => {
            let path = match rest.split_once("/./") {
                Some((_, path)) => path,
                None => rest.split_once('/').map_or(rest, |(_, path)| path),
            };
            normalise(url_path(path).trim_start_matches("[project]/"))
        }
        _ if has_scheme(&source) => match file_url::to_path(&source) {
            path if path.starts_with('/') => normalise(&path),
            url => url.into(),
        },
        _ => normalise(&beside(map, &file_url::decoded(&source))),
    }
}

/// Where a frame's file may be. webpack's paths are from a project folder that is not recorded, which
/// is one of those around the script.
pub fn of_original(frame: &Frame) -> Vec<String> {
    let Some(file) = &frame.file else { return Vec::new() };
    match (of_script(file), &frame.generated) {
        (None, Some(generated)) if frame.package.is_none() && !has_scheme(file) => {
            let folders = generated.script.rmatch_indices('/').take(MOST_FOLDERS);
            let paths =
                folders.map(|(at, _)| normalise(&format!("{}/{file}", &generated.script[..at])));
            // A bundle may have the path of its source, and Next's all do.
            paths.filter(|it| *it != generated.script && !it.contains(NEXTS_OUTPUT)).collect()
        }
        (path, _) => path.into_iter().collect(),
    }
}

/// Where a map may lie under a `--source-maps` directory: at each tail of its path, the longest
/// first. A package's `index.js` must not get the map of the user's own, so its tails stop early.
pub fn tails(map: &str) -> Vec<String> {
    let path = normalise(map);
    let last = path.rfind("/node_modules/").unwrap_or(path.len());
    let slashes = path.match_indices('/').map(|(at, _)| at).filter(|&at| at <= last);
    slashes.map(|at| path[at + 1..].into()).collect()
}

pub fn url_path(url: &str) -> String {
    file_url::decoded(url.split(['?', '#']).next().unwrap_or(url)).into()
}

fn has_scheme(url: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    url.split_once(':')
        .is_some_and(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(is_letter))
}

pub fn beside(file: &str, path: &str) -> String {
    match file.rsplit_once('/') {
        Some((directory, _)) if !path.starts_with('/') => format!("{directory}/{path}"),
        _ => path.into(),
    }
}

fn normalise(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if !root.is_empty() || parts.last().is_some_and(|&it| it != "..") => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    format!("{root}{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_become_the_paths_that_their_author_knows() {
        for (root, source, shown) in [
            ("", "../src/a.ts", "/app/src/a.ts"),
            ("../lib/", "a.ts", "/app/lib/a.ts"),
            ("/build", "./a.ts", "/build/a.ts"),
            ("/", "a.ts", "/a.ts"),
            ("lib", "/src/a.ts", "/src/a.ts"),
            ("", "file:///src/caf%C3%A9.ts", "/src/café.ts"),
            ("", "webpack://shop/./src/a.ts?1f2e", "src/a.ts"),
            ("", "webpack://@acme/shop/./src/a.ts", "src/a.ts"),
            ("", "webpack:///../node_modules/ms/index.js", "../node_modules/ms/index.js"),
            ("webpack:///", "src/a.ts", "src/a.ts"),
            ("", "turbopack:///[project]/app/page.tsx", "app/page.tsx"),
            ("", "turbopack:///%5Bproject%5D/app/%5Bid%5D/page.tsx", "app/[id]/page.tsx"),
            ("", "../app/%5Bid%5D/page.tsx", "/app/app/[id]/page.tsx"),
            ("", "../100%.ts", "/app/100%.ts"),
            ("", "file:///app//src/../a.ts", "/app/a.ts"),
            ("https://example.com/src", "a.ts", "https://example.com/src/a.ts"),
        ] {
            assert_eq!(of_source("/app/dist/a.js.map", root, source), shown);
        }
    }

    #[test]
    fn only_local_urls_name_a_file() {
        assert_eq!(of_script("file:///my%20app/a.mjs?v=2").unwrap(), "/my app/a.mjs");
        assert_eq!(of_map("/app/a.js", "maps/a%20b.map?v=2").unwrap(), "/app/maps/a b.map");
        assert_eq!([of_script("node:fs"), of_script("[eval]")], [None, None]);
        for url in ["https://example.com/a.map", "//example.com/a.map", "file://host/a.map"] {
            assert_eq!(of_map("/app/a.js", url), None);
        }
    }

    #[test]
    fn a_packages_map_is_looked_for_under_its_own_name_only() {
        assert_eq!(tails("/app/dist/a.map"), ["app/dist/a.map", "dist/a.map", "a.map"]);
        let in_package = ["app/node_modules/ms/a.map", "node_modules/ms/a.map"];
        assert_eq!(tails("/app/node_modules/ms/a.map"), in_package);
    }
}
