//! Frames through maps on disk. The maps are encoded by `sourcemap`'s builder.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};
use sourcemap::SourceMapBuilder;

use super::*;
use crate::process::fixtures::output_of;

const SCRIPT: &str = "function t(e){return n(e)}var r=e=>t(e);\n";

fn map_json() -> Value {
    let mut builder = SourceMapBuilder::new(None);
    for (column, line, origin_column, name) in [
        (0, 0, 0, None),
        (9, 0, 9, Some("render")),
        (21, 1, 9, Some("helper")),
        (30, 4, 6, Some("handler")),
        (35, 5, 2, Some("render")),
    ] {
        builder.add(0, column, line, origin_column, Some("../src/a.ts"), name, false);
    }
    to_json(builder)
}

fn to_json(builder: SourceMapBuilder) -> Value {
    let mut bytes = Vec::new();
    builder.into_sourcemap().to_writer(&mut bytes).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

fn frame(file: &Path, function: &str, at: (u32, u32), defined_at: Option<(u32, u32)>) -> Frame {
    Frame {
        function: Some(function.into()),
        file: Some(file.to_str().unwrap().into()),
        line: Some(at.0),
        column: Some(at.1),
        defined_at,
        language: Language::Javascript,
        ..Frame::default()
    }
}

fn mapped(maps: &mut SourceMaps, mut frame: Frame) -> String {
    maps.apply(std::slice::from_mut(&mut frame));
    let name = frame.file.as_deref().unwrap().rsplit('/').next().unwrap();
    format!("{} {name}:{}:{}", frame.function.unwrap(), frame.line.unwrap(), frame.column.unwrap())
}

fn with_map(script: &str, map: &str) -> (tempfile::TempDir, PathBuf, SourceMaps) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.js");
    fs::write(&path, script).unwrap();
    fs::write(folder.path().join("a.js.map"), map).unwrap();
    (folder, path, SourceMaps::new(Pid(std::process::id()), &[]))
}

#[test]
fn a_name_comes_from_the_definition_or_stays_as_generated() {
    let (_folder, path, mut maps) = with_map(SCRIPT, &map_json().to_string());
    for (function, at, defined_at, expected) in [
        ("t", (1, 22), Some((1, 11)), "render a.ts:2:10"),
        ("r", (1, 37), Some((1, 33)), "handler a.ts:6:3"),
        ("t", (1, 22), None, "t a.ts:2:10"),
        ("other", (1, 22), Some((1, 11)), "other a.ts:2:10"),
        ("t", (2, 1), None, "t a.js:2:1"),
    ] {
        assert_eq!(mapped(&mut maps, frame(&path, function, at, defined_at)), expected);
    }
}

#[test]
fn the_map_in_a_loaded_text_stands_before_the_one_on_disk() {
    let (_folder, path, mut maps) = with_map(SCRIPT, &map_json().to_string());
    let mut map = map_json();
    map["sources"] = json!(["loaded.ts"]);
    let map = data_encoding::BASE64.encode(map.to_string().as_bytes());
    let text = format!("{SCRIPT}//# sourceMappingURL=data:application/json;base64,{map}\n}}}});");
    let on_disk = frame(&path, "t", (1, 22), None);
    let text = std::sync::Arc::new(text);
    let mut frames = [Frame { loaded: Some(LoadedText::new(7, &text)), ..on_disk.clone() }];
    maps.apply(&mut frames);
    maps.apply(&mut frames);
    assert_eq!(frames[0].file.as_deref(), path.with_file_name("loaded.ts").to_str());
    assert_eq!(frames[0].line, Some(2));
    assert_eq!(mapped(&mut maps, on_disk), "t a.ts:2:10");
}

#[test]
fn the_sections_of_an_index_map_start_at_their_offsets() {
    let mut second = map_json();
    second["sources"] = json!(["b.ts"]);
    let index = json!({"version": 3, "sections": [
        {"offset": {"line": 0, "column": 0}, "map": map_json()},
        {"offset": {"line": 1, "column": 3}, "map": second},
    ]});
    let (_folder, path, mut maps) = with_map(&format!("{SCRIPT};;;{SCRIPT}"), &index.to_string());
    assert_eq!(mapped(&mut maps, frame(&path, "t", (1, 22), None)), "t a.ts:2:10");
    assert_eq!(mapped(&mut maps, frame(&path, "t", (2, 25), Some((2, 14)))), "render b.ts:2:10");
}

#[test]
fn a_map_that_cannot_be_trusted_is_a_limit_and_changes_nothing() {
    let endless = json!({"version": 3, "mappings": "A,".repeat(16_000_001)});
    let unsorted = json!({"version": 3, "mappings": "C,D,".repeat(1_500_001)});
    for (script, map, why) in [
        (SCRIPT, "{\"password\": \"secret\"}".into(), "is not a valid source map"),
        (SCRIPT, json!({"version": 3, "mappings": "AADA"}).to_string(), "not a valid"),
        (SCRIPT, endless.to_string(), "has too many mappings"),
        (SCRIPT, unsorted.to_string(), "has too many mappings"),
        ("function t(e) {\n}\n", map_json().to_string(), "another version of the script"),
    ] {
        let (_folder, path, mut maps) = with_map(script, &map);
        assert_eq!(mapped(&mut maps, frame(&path, "t", (1, 12), Some((1, 11)))), "t a.js:1:12");
        let limits = String::from_iter(maps.limits().map(|it| &*it.text));
        assert!(limits.contains(why) && !limits.contains("secret"), "{limits}");
    }
}

#[test]
fn the_script_used_longest_ago_is_forgotten() {
    let mut maps = SourceMaps::new(Pid(std::process::id()), &[]);
    for turn in 0..=MOST_SCRIPTS {
        maps.turn += 1;
        maps.keep((turn.to_string(), None), None);
    }
    assert_eq!(maps.known.len(), MOST_SCRIPTS);
    assert!(!maps.known.contains_key(&("0".into(), None)));
}

#[test]
fn six_of_the_largest_maps_fit_in_the_cache_together() {
    let folder = tempfile::tempdir().unwrap();
    let writer = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/workloads/big_bundles.js");
    output_of("node", &[writer, "write", folder.path().to_str().unwrap()]);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let (text, json) = (read("bundle0.js"), read("bundle0.js.map"));
    assert!(text.len() >= 50_000_000 && json.len() >= 60_000_000);
    let map = decode::decode(json.as_bytes(), "/a.map", Some(&text)).unwrap();
    assert!(6 * map.bytes() <= MOST_BYTES, "{}", map.bytes());

    let line = text.lines().position(|it| it.starts_with("function b(e){Atomics")).unwrap() as u32;
    let mut frame = frame("/a.js".as_ref(), "b", (line + 1, 23), Some((line + 1, 11)));
    map.rewrite("/a.js", &mut frame);
    let found = (frame.function.as_deref(), frame.file.as_deref(), frame.line);
    assert_eq!(found, (Some("block"), Some("/src/block0.ts"), Some(42)));
}

/// A map with up to `most` tokens on each line, at columns that are in order or not.
fn random_map(random: &mut fastrand::Rng, most: u32, is_sorted: bool) -> String {
    let mut fields = [0; 4];
    let lines = (0..6).map(|_| {
        let mut columns: Vec<_> =
            (0..random.u32(..=most)).map(|it| 3 * i64::from(it) + 1).collect();
        if !is_sorted {
            random.shuffle(&mut columns);
        }
        // Some lines come from one line, and some from one but for a few tokens.
        let jumps = random.choice([0.0, 0.001, 0.3]).unwrap();
        fields[0] = 0;
        let segments = columns.into_iter().map(|column| {
            let mut next = [column, fields[1], fields[2], random.i64(0..200)];
            if random.f64() < jumps {
                (next[1], next[2]) = (random.i64(0..2), random.i64(0..1 << 30));
            }
            let present = if random.f64() < jumps { 1 } else { 4 };
            let steps =
                (0..present).map(|at| next[at] - std::mem::replace(&mut fields[at], next[at]));
            sourcemap::vlq::generate_vlq_segment(&steps.collect::<Vec<_>>()).unwrap()
        });
        segments.collect::<Vec<_>>().join(",")
    });
    let mappings = lines.collect::<Vec<_>>().join(";");
    json!({"version": 3, "sources": ["/a.ts", "/b.ts"], "names": [], "mappings": mappings})
        .to_string()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn lookups_agree_with_the_sourcemap_crate(
        seed: u64,
        most in prop::sample::select(&[2_u32, 40, 5000][..]),
        is_sorted: bool,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let json = random_map(&mut random, most, is_sorted);
        let theirs = sourcemap::SourceMap::from_slice(json.as_bytes()).unwrap();
        let ours = decode::decode(json.as_bytes(), "/a.map", None).unwrap();
        let look_up = |line: u32, column: Option<u32>| {
            let (line, column) = (Some(line + 1), column.map(|it| it + 1));
            let mut frame = Frame { line, column, ..Frame::default() };
            ours.rewrite("/a.js", &mut frame);
            frame.file.map(|file| (file, frame.line.unwrap() - 1, frame.column.map(|it| it - 1)))
        };
        let origin = |it: sourcemap::Token| Some((it.get_source()?.to_owned(), it.get_src_line()));
        // Two tokens in a row are on both sides of each edge of a block.
        let edges = theirs.tokens().enumerate().filter(|(at, _)| (at + 1) % 1024 < 2);
        let anywhere = (0..30).map(|_| (random.u32(..7), random.u32(..3 * most + 3)));
        for (line, column) in edges.map(|(_, it)| it.get_dst()).chain(anywhere) {
            // That crate lets a token run on into later lines.
            let token = theirs.lookup_token(line, column).filter(|it| it.get_dst_line() == line);
            let expected = token.and_then(|it| Some((origin(it)?, it.get_src_col())));
            let expected = expected.map(|((file, line), column)| (file, line, Some(column)));
            prop_assert_eq!(look_up(line, Some(column)), expected);
        }
        for line in 0..7 {
            let mut origins = theirs.tokens().filter(|it| it.get_dst_line() == line).map(origin);
            let only = origins.next().filter(|first| origins.all(|it| it == *first)).flatten();
            prop_assert_eq!(look_up(line, None), only.map(|(file, line)| (file, line, None)));
        }
    }

    #[test]
    fn every_encoded_position_is_found_again(
        tokens in prop::collection::btree_map((0..9_u32, 0..9999_u32), (0..9999_u32, 0..99_u32), 1..40),
    ) {
        let mut builder = SourceMapBuilder::new(None);
        for (at, origin) in &tokens {
            builder.add(at.0, at.1, origin.0, origin.1, Some("a.ts"), None, false);
        }
        let map = decode::decode(to_json(builder).to_string().as_bytes(), "/a.map", None).unwrap();
        for (at, origin) in tokens {
            let mut frame = frame("/a.js".as_ref(), "f", (at.0 + 1, at.1 + 1), None);
            map.rewrite("/a.js", &mut frame);
            prop_assert_eq!((frame.line, frame.column), (Some(origin.0 + 1), Some(origin.1 + 1)));
        }
    }

    #[test]
    fn any_mappings_give_an_error_or_a_listed_source(
        letters in prop::collection::vec(prop::sample::select(&b"AAACDg/+,,;!"[..]), 0..40),
        at: (u32, u32),
    ) {
        let mappings = String::from_utf8(letters).unwrap();
        let json = json!({"version": 3, "sources": ["a.ts"], "names": ["n"], "mappings": mappings});
        if let Ok(map) = decode::decode(json.to_string().as_bytes(), "/a.map", Some(SCRIPT)) {
            let mut frame = frame("/a.js".as_ref(), "t", (at.0 % 3, at.1), Some(at));
            map.rewrite("/a.js", &mut frame);
            prop_assert!(matches!(frame.file.as_deref(), Some("/a.js" | "/a.ts")));
        }
    }
}
