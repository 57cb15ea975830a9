//! One line of JSON to a `Record`, in a single pass. The derived `Deserialize` copies a tagged or
//! flattened value into a tree first, which is several times too slow for a day of intervals.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

use crate::record::{Body, Interval, LoopId, LoopRef, Pid, Profile, Record, Tid, Totals};

/// `None` for a Record of a type that this version does not know.
pub fn record(line: &str) -> serde_json::Result<Option<Record>> {
    let name = type_of(line)?;
    let outer = OuterFields { is_interval: name == "interval", ..OuterFields::default() };
    match &*name {
        "header" => read(line, outer, |it, _| Ok(Body::Header(it))),
        "process" => read(line, outer, |it, _| Ok(Body::Process(it))),
        "loop" => read(line, outer, |it, _| Ok(Body::Loop(it))),
        "iteration" => read(line, outer, |it, _| Ok(Body::Iteration(it))),
        "stall" => read(line, outer, |it, outer| outer.timed(Body::Stall(it))),
        "threadpool" => read(line, outer, |it, _| Ok(Body::Threadpool(it))),
        "waste" => read(line, outer, |it, outer| outer.timed(Body::Waste(it))),
        "sync_io" => read(line, outer, |it, _| Ok(Body::SyncIo(it))),
        "profile" => read(line, outer, |it: Profile, outer| {
            outer.timed(Body::Profile(it.with_short_texts().into()))
        }),
        "waiting" => read(line, outer, |it, _| Ok(Body::Waiting(it))),
        "snapshot" => read(line, outer, |it, _| Ok(Body::Snapshot(it))),
        "exit" => read(line, outer, |it, _| Ok(Body::Exit(it))),
        "summary" => read(line, outer, |it, _| Ok(Body::Summary(it))),
        "interval" => read(line, outer, |figures, outer| {
            let of = LoopRef {
                id: required(outer.id, "loop")?,
                pid: required(outer.pid, "pid")?,
                tid: required(outer.tid, "tid")?,
            };
            let totals = required(outer.totals, "totals")?;
            Ok(Body::Interval(Box::new(Interval { of, figures, totals })))
        }),
        _ => serde_json::from_str::<Typed>(line).map(|_| None),
    }
}

#[derive(Deserialize)]
struct Typed {
    r#type: String,
}

fn type_of(line: &str) -> serde_json::Result<Cow<'_, str>> {
    // The writer puts it first, but a tool such as jq may have moved it.
    match line.strip_prefix(r#"{"type":""#).and_then(|rest| rest.split_once('"')) {
        Some((name, _)) if !name.contains('\\') => Ok(name.into()),
        _ => Ok(serde_json::from_str::<Typed>(line)?.r#type.into()),
    }
}

fn required<T>(field: Option<T>, name: &'static str) -> serde_json::Result<T> {
    field.ok_or_else(|| Error::missing_field(name))
}

fn read<'de, T: Deserialize<'de>>(
    line: &'de str,
    mut outer: OuterFields,
    body: impl FnOnce(T, OuterFields) -> serde_json::Result<Body>,
) -> serde_json::Result<Option<Record>> {
    let mut json = serde_json::Deserializer::from_str(line);
    let rest = json.deserialize_map(Object(&mut outer, PhantomData))?;
    json.end()?;
    let time = required(outer.time, "time")?;
    let offset_ns = required(outer.offset_ns, "offset_ns")?;
    Ok(Some(Record { body: body(rest, outer)?, time, offset_ns }))
}

/// The fields that lie beside those of the struct that is being read.
#[derive(Default)]
struct OuterFields {
    time: Option<Timestamp>,
    offset_ns: Option<u64>,
    has_duration: bool,
    /// If so, the struct is its `Figures`, and the fields below are taken out too.
    is_interval: bool,
    id: Option<LoopId>,
    pid: Option<Pid>,
    tid: Option<Tid>,
    totals: Option<Totals>,
}

impl OuterFields {
    /// For a body whose fields all have defaults: a duration of zero would be made up.
    fn timed(&self, body: Body) -> serde_json::Result<Body> {
        required(self.has_duration.then_some(body), "duration_ns")
    }
}

struct Object<'a, T>(&'a mut OuterFields, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Object<'_, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(FieldFilter { fields, outer: self.0 }))
    }
}

/// An object's fields, without those that belong in `outer`.
struct FieldFilter<'a, A> {
    fields: A,
    outer: &'a mut OuterFields,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for FieldFilter<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Self { fields, outer } = self;
        while let Some(Key(key)) = fields.next_key()? {
            match (&*key, outer.is_interval) {
                ("time", _) => outer.time = Some(fields.next_value()?),
                ("offset_ns", _) => outer.offset_ns = Some(fields.next_value()?),
                ("loop", true) => outer.id = Some(fields.next_value()?),
                ("pid", true) => outer.pid = Some(fields.next_value()?),
                ("tid", true) => outer.tid = Some(fields.next_value()?),
                ("totals", true) => outer.totals = Some(fields.next_value()?),
                (key, _) => {
                    outer.has_duration |= key == "duration_ns";
                    return seed.deserialize(StrDeserializer::new(key)).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.fields.next_value_seed(seed)
    }
}
