//! The profiles of a recording in pprof's format: the fields of its `profile.proto` that are used
//! here, compressed with gzip. Each sample is labelled with its process and loop.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use prost::Message;

use super::Report;
use super::profiles::Profiles;
use crate::analysis::profile::function_of;
use crate::output::words::{clean, explain};
use crate::record::{Frame, Record};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

/// It tells a reader that there is nothing left to look up in any binary.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
    #[prost(int64, tag = "5")]
    start_line: i64,
}

#[derive(Default)]
struct Strings {
    table: Vec<String>,
    indices: HashMap<String, i64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> i64 {
        *self.indices.entry(clean(text)).or_insert_with_key(|text| {
            self.table.push(text.clone());
            self.table.len() as i64 - 1
        })
    }
}

pub struct Pprof(Profiles);

impl Default for Pprof {
    fn default() -> Self {
        Self(Profiles::new(Frame::clone))
    }
}

/// pprof takes functions of one name to be one, so an anonymous one is named by its place.
fn name(function: &Frame) -> String {
    match &function.function {
        Some(name) if !function.is_anonymous() => name.clone(),
        _ => explain::culprit(&Frame { package: None, ..function.clone() }),
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl Pprof {
    fn message(&self) -> Profile {
        let (Profiles { tree, .. }, mut strings) = (&self.0, Strings::default());
        strings.index("");
        let wall = ValueType { kind: strings.index("wall"), unit: strings.index("nanoseconds") };
        let (mut function, mut ids) = (Vec::new(), HashMap::new());
        let location = |(id, frame): (u64, &Frame)| {
            let function_id = *ids.entry(function_of(frame)).or_insert_with_key(|it| {
                let file = it.file.as_deref().or(it.module.as_deref()).unwrap_or_default();
                let (id, start_line) = (function.len() as u64 + 1, it.line.unwrap_or(0).into());
                function.push(Function {
                    id,
                    name: strings.index(&name(it)),
                    filename: strings.index(file),
                    start_line,
                });
                id
            });
            Location {
                id,
                mapping_id: 1,
                line: vec![Line { function_id, line: frame.line.unwrap_or(0).into() }],
            }
        };
        let location = (1..).zip(&tree.frames).map(location).collect();
        let innermost = tree.nodes.iter().enumerate().filter(|(_, node)| node.self_ns > 0);
        let sample = innermost.map(|(at, node)| {
            let labels = [("pid", node.of.pid.to_string()), ("loop", self.0.label(node.of))];
            Sample {
                location_id: tree.stack(at).map(|it| it.frame as u64 + 1).collect(),
                value: vec![signed(node.self_ns)],
                label: labels
                    .map(|(key, text)| Label {
                        key: strings.index(key),
                        text: strings.index(&text),
                    })
                    .into(),
            }
        });
        Profile {
            sample_type: vec![wall.clone()],
            sample: sample.collect(),
            mapping: vec![Mapping {
                id: 1,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
            }],
            location,
            function,
            string_table: strings.table,
            time_nanos: self.0.began.as_nanosecond().try_into().unwrap_or(0),
            duration_nanos: signed(self.0.end_ns),
            period_type: Some(wall),
            period: signed(tree.total_ns() / self.0.samples.max(1)),
        }
    }
}

impl Report for Pprof {
    fn note(&mut self, record: &Record) {
        self.0.note(record);
    }

    fn refusal(&self) -> Option<&'static str> {
        self.0.refusal()
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, flate2::Compression::default());
        gzip.write_all(&self.message().encode_to_vec())?;
        gzip.try_finish()
    }
}
