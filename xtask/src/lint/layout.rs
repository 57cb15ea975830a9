//! Checks the layout of the Rust source: one-way imports, small folders, and aya in one place.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::workspace;

const SOURCE: &str = "loopscope/src";
/// Each folder imports only those of earlier rows. The files beside `lib.rs` come before them all.
const LAYERS: [&[&str]; 14] = [
    &["cpu", "record"],
    &["config"],
    &["process"],
    &["stack"],
    &["runtime"],
    &["reader"],
    &["analysis"],
    &["probe"],
    &["trace"],
    &["inspect"],
    &["output"],
    &["check"],
    &["daemon", "doctor"],
    &["cli"],
];
const MOST_FILES: usize = 14;

pub fn check(sources: &[&Path]) -> Result<()> {
    let files = super::files()?;
    let mut faults = crowded_folders(&Vec::from_iter(files.iter().map(Path::new)));
    for file in sources {
        let Ok(below) = file.strip_prefix(SOURCE) else { continue };
        let text = fs::read_to_string(workspace::root().join(file))?;
        let found = faults_in(below, &text).with_context(|| format!("cannot read {file:?}"))?;
        faults.extend(found.iter().map(|fault| format!("{}:{fault}", file.display())));
    }
    ensure!(faults.is_empty(), "the layout is broken:\n{}", faults.join("\n"));
    Ok(())
}

/// Files of every kind count. A lone Rust file among workloads or fixtures does not make its
/// folder one of Rust source.
fn crowded_folders(files: &[&Path]) -> Vec<String> {
    let mut folders = BTreeMap::<_, (usize, usize)>::new();
    for file in files {
        let (all, rust) = folders.entry(file.parent().unwrap_or(file)).or_default();
        *all += 1;
        *rust += usize::from(file.extension().is_some_and(|it| it == "rs"));
    }
    folders.retain(|_, &mut (all, rust)| all > MOST_FILES && rust > 1);
    let fault = |(folder, (all, _)): (&Path, _)| {
        let folder = folder.display();
        format!("{folder}: {all} files are over {MOST_FILES}; group some in a subfolder")
    };
    folders.into_iter().map(fault).collect()
}

fn layer_of(name: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&name))
}

/// Each begins with its line. `file` is relative to [`SOURCE`].
fn faults_in(file: &Path, text: &str) -> Result<Vec<String>> {
    let name = file.with_extension("").to_string_lossy().into_owned();
    let module: Vec<_> = name.trim_end_matches("/mod").split('/').collect();
    let mut source =
        Source { top: module[0], is_bpf: file.starts_with("probe/bpf"), faults: Vec::new() };
    if name.contains('/') && layer_of(source.top).is_none() {
        let fix = "add it to LAYERS in xtask/src/lint/layout.rs";
        return Ok(vec![format!("1: {}/ has no place among the layers; {fix}", source.top)]);
    }
    source.scan(text.parse().map_err(|error| anyhow!("{error}"))?, module.len());
    Ok(source.faults)
}

/// One file. It is read as tokens, which leaves out comments and takes in the arguments of macros.
struct Source<'a> {
    /// The folder that holds it, or its own name if it is beside `lib.rs`.
    top: &'a str,
    is_bpf: bool,
    faults: Vec<String>,
}

impl Source<'_> {
    /// `depth` is how many `super`s lead from here to the crate's root.
    fn scan(&mut self, stream: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(stream);
        for (at, token) in tokens.iter().enumerate() {
            let (before, after, line) = (&tokens[..at], &tokens[at + 1..], line_of(token));
            match token {
                TokenTree::Group(group) => {
                    let is_module = matches!(before, [.., word, _] if is(word, "mod"));
                    self.scan(group.stream(), depth + usize::from(is_module));
                }
                // Attributes such as serde's name their functions in strings.
                TokenTree::Literal(text) if before.last().is_some_and(|it| is(it, "=")) => {
                    let path = text.to_string().trim_matches('"').parse::<TokenStream>();
                    self.follow(&Vec::from_iter(path.unwrap_or_default()), depth, line);
                }
                _ if is_probe_detail(token, after) && !self.is_bpf => {
                    self.faults.push(format!("{line}: `{token}` belongs under probe/bpf/"));
                }
                // A path is followed from its start only.
                _ if matches!(before, [.., a, b, c] if is_relative(a) && is(b, ":") && is(c, ":")) =>
                    {}
                _ => self.follow(&tokens[at..], depth, line),
            }
        }
    }

    /// Follows a path, or a tree of them, for as long as it may lead to the crate's root.
    fn follow(&mut self, path: &[TokenTree], depth: usize, line: usize) {
        match path {
            [first, a, b, rest @ ..] if is_relative(first) && is(a, ":") && is(b, ":") => {
                let depth = depth_after(first, depth);
                match rest.first() {
                    Some(TokenTree::Group(tree)) if tree.delimiter() == Delimiter::Brace => {
                        self.follow_each(tree.stream(), depth);
                    }
                    _ => self.follow(rest, depth, line),
                }
            }
            [first, word, ..]
                if is(word, "as") && is_relative(first) && depth_after(first, depth) == 0 =>
            {
                self.import("*", line)
            }
            [first, ..] if depth == 0 => self.import(&first.to_string(), line),
            _ => {}
        }
    }

    fn follow_each(&mut self, tree: TokenStream, depth: usize) {
        for branch in Vec::from_iter(tree).split(|it| is(it, ",")) {
            match branch {
                [TokenTree::Group(inner)] => self.follow_each(inner.stream(), depth),
                [first, ..] => self.follow(branch, depth, line_of(first)),
                [] => {}
            }
        }
    }

    /// `name` is an item of the crate's root, or `*` for all of them.
    fn import(&mut self, name: &str, line: usize) {
        let top = self.top;
        let is_below = layer_of(name).is_some() && layer_of(name) >= layer_of(top) && name != top;
        if (is_below || name == "*") && !["lib", "main"].contains(&top) {
            let fix = "move what they share to an earlier layer";
            self.faults.push(format!("{line}: {top} may not import `crate::{name}`; {fix}"));
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_relative(token: &TokenTree) -> bool {
    ["crate", "self", "super"].iter().any(|word| is(token, word))
}

fn depth_after(word: &TokenTree, depth: usize) -> usize {
    if is(word, "crate") { 0 } else { depth.saturating_sub(is(word, "super").into()) }
}

/// aya, or the macro that gives the place of a field in a map's value.
fn is_probe_detail(token: &TokenTree, after: &[TokenTree]) -> bool {
    let is_macro = matches!(after, [mark, TokenTree::Group(_), ..] if is(mark, "!"));
    is(token, "aya") || is(token, "aya_obj") || is(token, "field") && is_macro
}

fn line_of(token: &TokenTree) -> usize {
    token.span().start().line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(file: &str, text: &str) -> Vec<String> {
        faults_in(Path::new(file), text).unwrap()
    }

    #[test]
    fn a_later_layer_is_refused_by_any_spelling() {
        for (file, text) in [
            ("stack/a.rs", "use crate::trace::Tracer;"),
            ("stack/a.rs", "use crate::{record, trace};"),
            ("stack/a.rs", "use crate::{record::{Pid, Tid}, {trace::{self, Tracer}}};"),
            ("stack/a.rs", "use {std::fs, crate::trace as other};"),
            ("stack/a.rs", "fn f(a: crate::trace::Tracer) {}"),
            ("stack/a.rs", "fn f() { assert!(crate::trace::is_on()) }"),
            ("stack/a.rs", "macro_rules! m { () => { $crate::trace::f() } }"),
            ("stack/a.rs", "#[serde(with = \"crate::trace::f\")] struct A;"),
            ("stack/a.rs", "use super::super::trace;"),
            ("stack/a.rs", "use self::super::{b, super::trace};"),
            ("stack/mod.rs", "use super::trace;"),
            ("stack/a/b.rs", "use super::super::super::{trace};"),
            ("stack/mod.rs", "#[cfg(test)] mod tests { use super::super::trace; }"),
            ("failure.rs", "use super::trace;"),
        ] {
            let found = faults(file, &format!("\n{text}"));
            let is_told = |it: &str| it.starts_with("2: ") && it.contains("`crate::trace`");
            assert!(matches!(&found[..], [one] if is_told(one)), "{text}: {found:?}");
        }
    }

    #[test]
    fn the_whole_root_or_a_folder_of_the_same_layer_is_refused() {
        for text in ["use crate::*;", "use crate as root;", "use crate::doctor;"] {
            assert_eq!(faults("daemon/mod.rs", text).len(), 1, "{text}");
        }
    }

    #[test]
    fn earlier_layers_and_namesakes_are_allowed() {
        for (file, text) in [
            ("stack/a.rs", "use crate::{failure::Failure, process, record, stack::b};"),
            ("output/a.rs", "use super::check; use crate::record::check; use self::cli::A;"),
            ("output/mod.rs", "mod tests { use super::{check, *}; }"),
            ("stack/a.rs", "/// See `crate::trace`.\nfn f() { g(\"crate::trace\") } // crate::cli"),
            ("fd.rs", "use crate::failure::Failure;"),
            ("lib.rs", "mod cli; fn main() { crate::cli::execute() }"),
        ] {
            assert_eq!(faults(file, text), [""; 0], "{text}");
        }
    }

    #[test]
    fn a_folder_without_a_layer_is_refused() {
        assert!(faults("helpers/mod.rs", "")[0].contains("helpers/ has no place"));
    }

    #[test]
    fn aya_and_the_layout_of_maps_are_for_one_folder() {
        for text in ["use aya::Ebpf;", "fn f(_: aya_obj::Map) {}", "fn f() { g(field!(A, b)) }"] {
            assert!(faults("probe/a.rs", text)[0].contains("belongs under probe/bpf/"), "{text}");
            assert_eq!(faults("probe/bpf/a.rs", text), [""; 0]);
        }
        assert_eq!(faults("trace/a.rs", "fn f() -> bool { field != (1) } // aya"), [""; 0]);
    }

    #[test]
    fn a_folder_of_rust_source_holds_at_most_14_files() {
        let crowded = |rust: usize, others: usize| {
            let names = (0..rust).map(|n| format!("a/{n}.rs"));
            let names = names.chain((0..others).map(|n| format!("a/{n}.js")));
            let names = Vec::from_iter(names.chain(["a/below/mod.rs".into()]));
            crowded_folders(&Vec::from_iter(names.iter().map(Path::new)))
        };
        assert!(crowded(14, 0).is_empty() && crowded(1, 30).is_empty());
        for found in [crowded(15, 0), crowded(13, 2)] {
            assert!(found[0].starts_with("a: 15 files are over 14"), "{found:?}");
        }
    }
}
