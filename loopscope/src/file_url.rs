//! The paths that `file://` URLs stand for. ES modules and source maps name their files so.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

/// Any other name, such as a path or the URL of a file on another host, stays as it is.
pub fn to_path(name: &str) -> Cow<'_, str> {
    let path = name.starts_with("file://").then(|| Url::parse(name).ok()?.to_file_path().ok());
    path.flatten().map_or(name.into(), |path| path.to_string_lossy().into_owned().into())
}

/// The path of a URL without its escapes, such as `%5B`.
pub fn decoded(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_url_of_a_local_file_becomes_a_path() {
        for (name, path) in [
            ("file:///my%20app/caf%C3%A9.mjs?v=2#top", "/my app/café.mjs"),
            ("file://localhost/a.mjs", "/a.mjs"),
            ("file:///%ff.mjs", "/\u{fffd}.mjs"),
            ("file://host/a.mjs", "file://host/a.mjs"),
            ("/100%20/a?b.js", "/100%20/a?b.js"),
            ("node:fs", "node:fs"),
        ] {
            assert_eq!(super::to_path(name), path);
        }
    }
}
