//! Decodes the JSON of a map. `sourcemap`'s own decoder keeps `sourcesContent` and bounds nothing,
//! so that a small file can cost gigabytes; only its reader of segments is used.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sourcemap::vlq::parse_vlq_segment;

use super::map::{Definition, Map, NONE, Position, Strings, Token};
use super::paths;
use super::script::{self, Cursor};

const MOST_TOKENS: usize = 3_000_000;
const MOST_SOURCE_BYTES: usize = 16 << 20;
const MOST_STRINGS: usize = 1_000_000;
const MOST_SECTIONS: usize = 100_000;
/// Five numbers of 32 bits, at five bits a letter.
const LONGEST_SEGMENT: usize = 35;
/// Tools place the odd token past the end of a line. One in this many means another script.
const MISFIT: usize = 20;

/// Each follows the map's name in a sentence. None quotes the file, which may be no map at all.
const BROKEN: &str = "is not a valid source map";
const TOO_BIG: &str = "has too many mappings";
const STALE: &str = "was made for another version of the script";

/// An index map has `Sections`. Those have no sections of their own, which `()` stands for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a, Sections> {
    version: Option<u32>,
    #[serde(default, borrow)]
    mappings: Cow<'a, str>,
    source_root: Option<String>,
    #[serde(default)]
    sources: StringList,
    #[serde(default)]
    names: StringList,
    sections: Option<Sections>,
}

#[derive(Deserialize)]
struct Section<'a> {
    offset: Offset,
    #[serde(borrow)]
    map: Json<'a, ()>,
}

#[derive(Deserialize)]
struct Offset {
    line: u32,
    column: u32,
}

/// `place` is the map's own path, and `text` the script, if it could be read.
pub fn decode(bytes: &[u8], place: &str, text: Option<&str>) -> Result<Map, &'static str> {
    let decoded = crate::text::decode(bytes).text;
    let bytes = decoded.as_bytes();
    // A first line of `)]}'` keeps a browser from running the map as a script.
    let bytes = &bytes[bytes.iter().take(16).position(|&byte| byte == b'{').ok_or(BROKEN)?..];
    let json: Json<Capped<Vec<Section>, Section, MOST_SECTIONS>> =
        serde_json::from_slice(bytes).map_err(|_| BROKEN)?;
    let mut decoder = Decoder { place, map: Map::default(), named: Vec::new() };
    match &json.sections {
        Some(Capped(sections, _)) => sections
            .iter()
            .try_for_each(|it| decoder.add(&it.map, (it.offset.line, it.offset.column)))?,
        None if json.version.is_none() => return Err(BROKEN),
        None => decoder.add(&json, (0, 0))?,
    }
    decoder.finish(text)
}

struct Decoder<'a> {
    place: &'a str,
    map: Map,
    /// The tokens that have a name.
    named: Vec<(Position, u32)>,
}

impl Decoder<'_> {
    fn add<S>(&mut self, json: &Json<S>, offset: Position) -> Result<(), &'static str> {
        let (sources, names) = (&json.sources.0, &json.names.0);
        let (first_source, first_name) = (self.map.sources.count(), self.map.names.count());
        self.add_sources(sources, json.source_root.as_deref().unwrap_or_default())?;
        for name in (0..names.count()).map(|index| names.get(index)) {
            self.map.names.push(name.filter(|it| it.len() <= script::LONGEST_NAME).unwrap_or(""));
        }
        // A section ends the last token of the one before it.
        if offset.1 > 0 {
            self.map.tokens.push(Token { at: offset, source: NONE, origin: (0, 0) });
        }
        // Column, source, original line, original column and name: each counts from the last.
        let mut fields = [0_u32; 5];
        for (row, segments) in json.mappings.split(';').enumerate() {
            let line = offset.0.checked_add(row as u32).ok_or(BROKEN)?;
            fields[0] = if row == 0 { offset.1 } else { 0 };
            for segment in segments.split(',').filter(|it| !it.is_empty()) {
                let present = advance(&mut fields, segment).ok_or(BROKEN)?;
                let [column, source, origin_line, origin_column, name] = fields;
                let (at, origin) = ((line, column), (origin_line, origin_column));
                let has_source = present >= 4 && source < sources.count();
                let source = if has_source { first_source + source } else { NONE };
                self.map.tokens.push(Token { at, source, origin });
                if present == 5 && name < names.count() {
                    self.named.push((at, first_name + name));
                }
                if self.map.tokens.len() > MOST_TOKENS {
                    return Err(TOO_BIG);
                }
            }
        }
        Ok(())
    }

    fn add_sources(&mut self, sources: &Strings, root: &str) -> Result<(), &'static str> {
        for source in (0..sources.count()).map(|index| sources.get(index)) {
            let source = source.filter(|it| root.len() + it.len() <= paths::LONGEST);
            let path = source.map(|it| paths::of_source(self.place, root, it));
            self.map.sources.push(&path.unwrap_or_default());
            if self.map.sources.bytes() > MOST_SOURCE_BYTES {
                return Err(TOO_BIG);
            }
        }
        Ok(())
    }

    fn finish(self, text: Option<&str>) -> Result<Map, &'static str> {
        let Self { mut map, mut named, .. } = self;
        map.tokens.sort_by_key(|token| token.at);
        map.tokens.shrink_to_fit();
        let Some(text) = text else { return Ok(map) };

        let mut cursor = Cursor::new(text);
        let outside = map.tokens.iter().filter(|token| cursor.seek(token.at).is_none()).count();
        if outside * MISFIT > map.tokens.len() {
            return Err(STALE);
        }

        named.sort_unstable();
        named.dedup_by_key(|(at, _)| *at);
        let mut cursor = Cursor::new(text);
        for (at, original) in named {
            let Some((name, starts)) = cursor.seek(at).map(script::function_starts) else {
                continue;
            };
            if starts.is_empty() || name.is_empty() || map.names.get(original) == Some(name) {
                continue;
            }
            let generated = map.names.push(name);
            let definition = |start| Definition { at: (at.0, at.1 + start), generated, original };
            map.definitions.extend(starts.into_iter().map(definition));
            if map.bytes() > super::MOST_BYTES {
                return Err(TOO_BIG);
            }
        }
        map.definitions.sort_by_key(|definition| definition.at);
        Ok(map)
    }
}

/// Adds a segment's numbers to the running `fields`, and returns how many it has.
fn advance(fields: &mut [u32; 5], segment: &str) -> Option<usize> {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    if segment.len() > LONGEST_SEGMENT || !segment.bytes().all(is_base64) {
        return None;
    }
    let steps = parse_vlq_segment(segment).ok().filter(|it| matches!(it.len(), 1 | 4 | 5))?;
    for (field, &step) in fields.iter_mut().zip(&steps) {
        *field = field.checked_add_signed(step.try_into().ok()?)?;
    }
    Some(steps.len())
}

type StringList = Capped<Strings, Option<String>, MOST_STRINGS>;

impl Extend<Option<String>> for Strings {
    fn extend<I: IntoIterator<Item = Option<String>>>(&mut self, strings: I) {
        for string in strings {
            self.push(&string.unwrap_or_default());
        }
    }
}

/// A JSON array of at most `MOST` `Item`s, gathered in a `List`.
#[derive(Default)]
struct Capped<List, Item, const MOST: usize>(List, PhantomData<Item>);

impl<'de, List: Default + Extend<Item>, Item: Deserialize<'de>, const MOST: usize> Deserialize<'de>
    for Capped<List, Item, MOST>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(List::default(), PhantomData))
    }
}

impl<'de, List: Extend<Item>, Item: Deserialize<'de>, const MOST: usize> Visitor<'de>
    for Capped<List, Item, MOST>
{
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "at most {MOST} items")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        for _ in 0..=MOST {
            let Some(item) = items.next_element()? else { return Ok(self) };
            self.0.extend([item]);
        }
        Err(A::Error::invalid_length(MOST + 1, &self))
    }
}
