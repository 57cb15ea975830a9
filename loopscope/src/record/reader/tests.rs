//! The reader and the writer, against a real recording and against each other.

use std::io::{self, Cursor, Read};
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::Reader;
use crate::failure::Failure;
use crate::record::compression::Compressor;
use crate::record::*;

const RECORDING: &str = include_str!("../../../../tests/fixtures/0.1.0.jsonl");
const NAMES: [&str; 3] = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst"];

fn open(bytes: impl Into<Vec<u8>>) -> Result<Reader, Failure> {
    Reader::new(Cursor::new(bytes.into()), "the file".into())
}

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<Record>, Failure> {
    open(bytes)?.collect()
}

fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    let failure = read(bytes).map(|records| records.len()).unwrap_err();
    assert_eq!(failure.exit_status(), 2);
    failure.to_string()
}

/// As the derived `Deserialize` has them, which shares nothing with the reader's own parser.
fn expected() -> Vec<Record> {
    RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn values() -> Vec<Value> {
    RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn joined(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn header() -> &'static str {
    RECORDING.split_inclusive('\n').next().unwrap()
}

/// The file, and its length after each line.
fn written(name: &str) -> (Vec<u8>, Vec<usize>) {
    let mut compressor = Compressor::for_name(Path::new(name)).unwrap();
    let (mut file, mut ends) = (Vec::new(), Vec::new());
    for line in RECORDING.split_inclusive('\n') {
        file.extend(compressor.push(line.as_bytes()).unwrap());
        ends.push(file.len());
    }
    file.extend(compressor.finish().unwrap());
    (file, ends)
}

#[test]
fn a_recording_reads_the_same_however_it_was_saved() {
    let spaced = RECORDING.replace('\n', "\n\n \t\n");
    let texts = [
        RECORDING.into(),
        RECORDING.trim_end().into(),
        format!("\u{feff}{}", RECORDING.replace('\n', "\r\n")),
        format!("\n{spaced}"),
        // With its keys sorted, `type` is no longer first.
        joined(&values()),
    ];
    let files = texts.map(String::into_bytes).into_iter().chain(NAMES.map(|name| written(name).0));
    for file in files {
        let mut reader = open(file).unwrap();
        assert!(reader.by_ref().map(Result::unwrap).eq(expected()));
        assert!(!reader.was_cut());
    }
}

#[test]
fn what_a_later_version_adds_is_skipped() {
    let mut values = values();
    values.iter_mut().for_each(|value| value["later"] = json!({"a": [1, null, {"b": -0.5}]}));
    values.insert(3, json!({"type": "later", "time": 5}));
    assert!(read(joined(&values)).unwrap() == expected());

    let later = RECORDING.replace(r#""epoll""#, r#""kqueue""#).replace(r#""timers""#, r#""tasks""#);
    let records = read(later).unwrap();
    assert_eq!(records.len(), expected().len());
    assert!(
        records.iter().any(|it| matches!(&it.body, Body::Loop(it) if it.model == Model::Other))
    );
}

#[test]
fn a_last_line_may_be_cut_at_any_byte() {
    let line = r#"{"type":"later","a":"é\u00e9\n","b":[-1.5e+3,true,false,null,{}]}"#.as_bytes();
    for length in 1..line.len() {
        let mut reader = open([header().as_bytes(), &line[..length]].concat()).unwrap();
        assert_eq!(reader.by_ref().map(Result::unwrap).count(), 1);
        assert!(reader.was_cut(), "{length}");
    }
}

#[test]
fn other_damage_is_refused_with_its_line_number() {
    let when = r#""time":"2026-01-01T00:00:00Z","offset_ns":0"#;
    let last = RECORDING.lines().last().unwrap();
    for (line, why) in [
        ("listening on 3000".into(), "--record"),
        ("[1]".into(), "not a Record"),
        (r#"{"level":30}"#.into(), "missing field `type`"),
        (r#"{"type":"later",}"#.into(), "trailing comma"),
        (format!("{}\n{last}", &last[..40]), "not a valid Record"),
        (format!("{last}{last}"), "trailing characters"),
        (format!(r#"{{"type":"exit","pid":-1,{when}}}"#), "expected u32"),
        (format!(r#"{{"type":"stall","loop":1,"pid":1,"tid":1,{when}}}"#), "`duration_ns`"),
        (r#"{"type":"exit","pid":1,"time":"+999999-01-01T00:00:00Z"}"#.into(), "not a valid"),
        (header().into(), "second header"),
        (format!(r#"{{"type":"later","a":{}"#, "[".repeat(100_000)), "100 levels"),
        (format!(r#"{{"type":"stall","stack":[{}{{}}]}}"#, "{},".repeat(70_000)), "65536 objects"),
    ] {
        let refusal = refusal(format!("{}\n{line}", header()));
        assert!(refusal.starts_with("the file, line 3: ") && refusal.contains(why), "{refusal}");
    }
}

#[test]
fn a_long_recording_keeps_its_order_and_its_line_numbers() {
    let exit = |at| {
        let time = "2026-01-01T00:00:00Z";
        format!("{{\"type\":\"exit\",\"pid\":1,\"time\":\"{time}\",\"offset_ns\":{at}}}\n\n")
    };
    let lines: String = (1..20_000).map(exit).collect();
    let mut reader = open(format!("{}{lines}damage\n{lines}", header())).unwrap();
    assert!(reader.by_ref().take(20_000).map(|it| it.unwrap().offset_ns).eq(0..20_000));
    assert!(reader.next().unwrap().unwrap_err().to_string().contains("line 40000:"));
    assert!(reader.next().is_none());
}

#[test]
fn a_missing_or_newer_header_is_named() {
    assert!(refusal("").contains("empty"));
    assert!(refusal(&RECORDING[header().len()..]).contains("line 1: there is no header"));
    assert!(refusal(r#"{"type":"header","schema":2}"#).contains("schema 2 is newer"));
}

#[test]
fn an_endless_line_or_run_of_blank_lines_is_refused() {
    for byte in *b"x \n" {
        let source = Cursor::new(header()).chain(io::repeat(byte));
        let last = Reader::new(source, "the file".into()).unwrap().last().unwrap();
        assert!(last.unwrap_err().to_string().contains("limit of 4 MiB"));
    }
}

#[test]
fn a_flipped_bit_in_a_compressed_recording_is_refused() {
    for name in &NAMES[1..] {
        let mut file = written(name).0;
        let middle = file.len() / 2;
        file[middle] ^= 1;
        assert!(refusal(file).contains(", line "));
    }
}

#[test]
fn the_largest_stall_is_written_within_the_limits_with_its_weights() {
    // A control character takes six bytes in JSON.
    let text = |length| Some("\u{1}".repeat(length));
    let frame = Frame { function: text(256), file: text(1024), ..Frame::default() };
    let stack = WeightedStack { weight_ns: 10, samples: 1, stack: vec![frame.clone(); 128] };
    let stall = Stall {
        duration_ns: 640,
        culprit: Some(frame),
        stack: Some(stack.stack.clone()),
        stacks: Some(vec![stack.clone(); 64]),
        ..Stall::default()
    };
    let record = Record { body: Body::Stall(Box::new(stall.clone())), ..expected().remove(0) };
    let mut file = header().into();
    writer::write_line(&record, &mut file).unwrap();

    let Body::Stall(mut back) = read(file).unwrap().remove(1).body else { panic!("no stall") };
    let stacks = back.stacks.take().unwrap();
    assert!(stacks[0] == stack && *back == Stall { stacks: None, ..stall });
    assert_eq!(stacks.iter().map(|it| it.weight_ns).sum::<u64>(), 640);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn a_file_cut_anywhere_gives_every_line_that_was_written(at: Index) {
        let expected = expected();
        for (file, ends) in NAMES.map(written) {
            let length = ends[0] + at.index(file.len() - ends[0]);
            let whole = ends.iter().filter(|&&end| end <= length).count();
            for length in [length, ends[whole - 1]] {
                let records = read(&file[..length]).unwrap();
                prop_assert!(records.len() >= whole && expected.starts_with(&records));
            }
        }
    }
}
