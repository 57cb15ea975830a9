//! The folder that holds the code under test, and names for its files that are the same in any
//! checkout.

use std::path::{Path, PathBuf};

use crate::file_url;
use crate::process::identity::describe::file_name;

pub struct Checkout(pub PathBuf);

impl Checkout {
    /// The top of the git checkout around the current directory, or else that directory.
    pub fn here() -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        Self(here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).into())
    }

    /// A frame's file from the top, if it is in there.
    pub fn relative(&self, file: &str) -> Option<String> {
        let path = file_url::to_path(file);
        let inside =
            Path::new(&*path).strip_prefix(&self.0).ok().filter(|_| self.0.parent().is_some());
        Some(inside?.to_str()?.into())
    }

    pub fn stable_name(&self, file: &str) -> String {
        let path = file_url::to_path(file);
        let name = (path.rfind("node_modules/").map(|at| path[at..].to_owned()))
            .or_else(|| self.relative(file))
            .unwrap_or_else(|| file_name(&path).into());
        let folder = &name[..name.len() - file_name(&name).len()];
        folder.to_owned() + &without_hash(file_name(&name))
    }
}

/// `chunk-5QX2ZK7M.js` and `main.3f9a1c2e.js` become `chunk-*.js` and `main.*.js`. A bundler puts
/// its hash after a name, or else writes it in hex or as a number.
fn without_hash(name: &str) -> String {
    let is_hash = |word: &str, is_first: bool| {
        let digits = word.chars().filter(char::is_ascii_digit).count();
        let is_hex = word.len() >= 8 && word.chars().all(|it| it.is_ascii_hexdigit());
        (digits > 0 && (digits == word.len() || is_hex)) || (!is_first && looks_random(word))
    };
    let part = |(at, part): (usize, &str)| {
        let word = part.trim_end_matches(['.', '-']);
        if is_hash(word, at == 0) { part.replacen(word, "*", 1) } else { part.into() }
    };
    name.split_inclusive(['.', '-']).enumerate().map(part).collect()
}

/// Whether a name in a baseline may stand for this file. One that was saved by an earlier release
/// has a star for more words than are hashes.
pub fn is_same_file(saved: &str, now: &str) -> bool {
    let words = |name| str::split_inclusive(name, ['.', '-', '/']);
    let is_like = |(saved, now): (&str, &str)| {
        saved == now || saved.strip_prefix('*').is_some_and(|end| now.ends_with(end))
    };
    words(saved).count() == words(now).count() && words(saved).zip(words(now)).all(is_like)
}

/// A word of a name has five small letters in a row, as `HTTPParser` has.
fn looks_random(word: &str) -> bool {
    let capitals = word.chars().filter(char::is_ascii_uppercase).count();
    let digits = word.chars().filter(char::is_ascii_digit).count();
    let is_spelt = word.split(|it: char| !it.is_ascii_lowercase()).any(|run| run.len() >= 5);
    word.len() >= 8 && (capitals >= 3 || digits > 0 && digits + capitals >= 2) && !is_spelt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_in_a_saved_name_stands_for_one_word() {
        let now = ["src/HTTPParser.js", "lib/HTTPParser.js", "src/a.min.js", "src/HTTPParser.ts"];
        assert_eq!(now.map(|it| is_same_file("src/*.js", it)), [true, false, false, false]);
    }

    #[test]
    fn a_name_keeps_neither_the_checkout_nor_a_hash() {
        for (file, name) in [
            ("/ci/my app/src/userService.js", "src/userService.js"),
            ("file:///ci/my%20app/dist/chunk-5QX2ZK7M.mjs?v=1", "dist/chunk-*.mjs"),
            ("/elsewhere/dist/main.3f9a1c2e.js", "main.*.js"),
            ("/ci/my app/.next/chunks/418.js", ".next/chunks/*.js"),
            ("/ci/my app/sha256.js", "sha256.js"),
            ("/ci/my app/HTTPParser.js", "HTTPParser.js"),
            ("/ci/my app/JSONParser.js", "JSONParser.js"),
            ("/ci/my app/base64url.js", "base64url.js"),
            ("/ci/my app/lib-HTTPParser.js", "lib-HTTPParser.js"),
            ("/ci/my app/3f9a1c2e77.js", "*.js"),
            ("/ci/my app/index-BxT9kQ2a.js", "index-*.js"),
            ("/store/.pnpm/ms@2.1.3/node_modules/ms/index.js", "node_modules/ms/index.js"),
        ] {
            assert_eq!(Checkout("/ci/my app".into()).stable_name(file), name);
        }
    }
}
