//! Decodes the JSON of a map, and packs its mappings as they are read. The `sourcemap` crate's
//! decoder keeps `sourcesContent` and bounds nothing, so that a small file can cost gigabytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::map::{Map, MapBuilder, NONE, Strings, Token};
use super::script::{self, Cursor};
use super::table::Position;
use super::{MOST_BYTES, paths};

/// More than a real map of the largest size has.
const MOST_TOKENS: usize = 16_000_000;
/// Tokens that are out of order have to be held unpacked, to be sorted.
const MOST_UNSORTED_TOKENS: usize = 3_000_000;
const MOST_DEFINITION_BYTES: usize = 48 << 20;
const MOST_SOURCE_BYTES: usize = 16 << 20;
const MOST_STRINGS: usize = 1_000_000;
const MOST_SECTIONS: usize = 100_000;
/// Tools place the odd token past the end of a line. One in this many means another script.
const MISFIT: usize = 20;

/// Each follows the map's name in a sentence. None quotes the file, which may be no map at all.
const BROKEN: &str = "is not a valid source map";
const TOO_BIG: &str = "has too many mappings";
const STALE: &str = "was made for another version of the script";
/// Never shown: the map is then sorted.
const UNSORTED: &str = "is not in order";

/// The error is one of those texts.
type Decoded<T> = Result<T, &'static str>;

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
    /// Indices into `sources`. Chrome knew the list by its second name before it was a standard.
    ignore_list: Option<IndexList>,
    #[serde(rename = "x_google_ignoreList")]
    google_ignore_list: Option<IndexList>,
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
pub fn decode(bytes: &[u8], place: &str, text: Option<&str>) -> Decoded<Map> {
    let decoded = crate::text::decode(bytes).text;
    let bytes = decoded.as_bytes();
    // A first line of `)]}'` keeps a browser from running the map as a script.
    let bytes = &bytes[bytes.iter().take(16).position(|&byte| byte == b'{').ok_or(BROKEN)?..];
    let json: Json<Capped<Vec<Section>, Section, MOST_SECTIONS>> =
        serde_json::from_slice(bytes).map_err(|_| BROKEN)?;
    let mut decoder = Decoder::default();
    match &json.sections {
        Some(Capped(sections, _)) => sections
            .iter()
            .try_for_each(|it| decoder.add(&it.map, (it.offset.line, it.offset.column), place))?,
        None if json.version.is_none() => return Err(BROKEN),
        None => decoder.add(&json, (0, 0), place)?,
    }
    let Decoder { parts, sources, names, ignored } = decoder;
    let mut packer = Packer::new(&names, text);
    match parts.iter().try_for_each(|part| part.read(|token, name| packer.push(token, name))) {
        Err(UNSORTED) => {
            packer = Packer::new(&names, text);
            sorted(&parts)?.into_iter().try_for_each(|(token, name)| packer.push(token, name))?;
        }
        outcome => outcome?,
    }
    let mut map = packer.finish(sources)?;
    (map.ignored, map.is_minified) = (ignored, text.is_some_and(script::is_minified));
    Ok(map)
}

fn sorted(parts: &[Part]) -> Decoded<Vec<(Token, u32)>> {
    let mut tokens = Vec::new();
    for part in parts {
        part.read(|token, name| {
            tokens.push((token, name));
            if tokens.len() > MOST_UNSORTED_TOKENS { Err(TOO_BIG) } else { Ok(()) }
        })?;
    }
    tokens.sort_by_key(|(token, _)| token.at);
    Ok(tokens)
}

/// Joins the sections of a map, so that they share one list of sources and one of names.
#[derive(Default)]
struct Decoder<'a> {
    parts: Vec<Part<'a>>,
    sources: Strings,
    names: Strings,
    ignored: Vec<bool>,
}

impl<'a> Decoder<'a> {
    fn add<S>(&mut self, json: &'a Json<S>, offset: Position, place: &str) -> Decoded<()> {
        let (sources, names) = (&json.sources.0, &json.names.0);
        let (first_source, first_name) = (self.sources.count(), self.names.count());
        let root = json.source_root.as_deref().unwrap_or_default();
        for source in (0..sources.count()).map(|index| sources.get(index)) {
            let source = source.filter(|it| root.len() + it.len() <= paths::LONGEST);
            let path = source.map(|it| paths::of_source(place, root, it));
            self.sources.push(&path.unwrap_or_default());
            if self.sources.bytes() > MOST_SOURCE_BYTES {
                return Err(TOO_BIG);
            }
        }
        self.ignored.resize(self.sources.count() as usize, false);
        for &index in json.ignore_list.iter().chain(&json.google_ignore_list).flat_map(|it| &it.0) {
            let own = &mut self.ignored[first_source as usize..];
            own.get_mut(index as usize).into_iter().for_each(|is_ignored| *is_ignored = true);
        }
        for name in (0..names.count()).map(|index| names.get(index)) {
            self.names.push(name.filter(|it| it.len() <= script::LONGEST_NAME).unwrap_or(""));
        }
        let (sources, names) = (first_source..self.sources.count(), first_name..self.names.count());
        self.parts.push(Part { mappings: json.mappings.as_bytes(), offset, sources, names });
        Ok(())
    }
}

/// The mappings of one section, and where its sources and names are in the shared lists.
struct Part<'a> {
    mappings: &'a [u8],
    offset: Position,
    sources: Range<u32>,
    names: Range<u32>,
}

impl Part<'_> {
    /// Gives each token to `take`, with its name or `NONE`.
    fn read(&self, mut take: impl FnMut(Token, u32) -> Decoded<()>) -> Decoded<()> {
        // A section ends the last token of the one before it.
        if self.offset.1 > 0 {
            take(Token { at: self.offset, source: NONE, origin: (0, 0) }, NONE)?;
        }
        // Column, source, original line, original column and name: each counts from the last.
        let mut fields = [self.offset.1, 0, 0, 0, 0];
        let (mut line, mut rest) = (self.offset.0, self.mappings);
        while let [first, after @ ..] = rest {
            match first {
                b',' => rest = after,
                b';' => (line, fields[0], rest) = (line.checked_add(1).ok_or(BROKEN)?, 0, after),
                _ => {
                    let present = read_segment(&mut rest, &mut fields).ok_or(BROKEN)?;
                    let [column, source, origin_line, origin_column, name] = fields;
                    let listed = |list: &Range<u32>, index: u32, is_present: bool| {
                        list.clone().nth(index as usize).filter(|_| is_present).unwrap_or(NONE)
                    };
                    let source = listed(&self.sources, source, present >= 4);
                    let (at, origin) = ((line, column), (origin_line, origin_column));
                    take(Token { at, source, origin }, listed(&self.names, name, present == 5))?;
                }
            }
        }
        Ok(())
    }
}

/// Adds the numbers of the segment that `rest` begins with to `fields`, and returns how many it has.
fn read_segment(rest: &mut &[u8], fields: &mut [u32; 5]) -> Option<usize> {
    for (index, field) in fields.iter_mut().enumerate() {
        *field = field.checked_add_signed(read_number(rest)?)?;
        if matches!(rest, [] | [b',' | b';', ..]) {
            return Some(index + 1).filter(|count| matches!(count, 1 | 4 | 5));
        }
    }
    None
}

/// Each letter has five bits, the low ones first, and a sixth if more follow. The lowest bit is the
/// sign. `sourcemap`'s reader allocates for each segment, and a map may have ten million.
fn read_number(rest: &mut &[u8]) -> Option<i32> {
    const DIGITS: [u8; 256] = {
        let letters = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let (mut digits, mut digit) = ([u8::MAX; 256], 0);
        while digit < letters.len() {
            digits[letters[digit] as usize] = digit as u8;
            digit += 1;
        }
        digits
    };
    let (mut bits, mut shift) = (0_i64, 0);
    while shift < 60 {
        let digit = Some(DIGITS[usize::from(*rest.split_off_first()?)]).filter(|&it| it < 64)?;
        bits |= i64::from(digit & 31) << shift;
        if digit < 32 {
            return (if bits & 1 == 0 { bits >> 1 } else { -(bits >> 1) }).try_into().ok();
        }
        shift += 5;
    }
    None
}

/// Takes tokens in order, checks them against the script, and notes which of them name a function.
struct Packer<'a> {
    builder: MapBuilder,
    all_names: &'a Strings,
    cursor: Option<Cursor<'a>>,
    /// The last token's position, and the lowest of the names that tokens there have.
    at: Position,
    name: u32,
    tokens: usize,
    tokens_outside: usize,
    /// Where each name is in the builder's list.
    indices: HashMap<&'a str, u32>,
}

impl<'a> Packer<'a> {
    fn new(all_names: &'a Strings, text: Option<&'a str>) -> Self {
        Self {
            builder: MapBuilder::default(),
            all_names,
            cursor: text.map(Cursor::new),
            at: (0, 0),
            name: NONE,
            tokens: 0,
            tokens_outside: 0,
            indices: HashMap::new(),
        }
    }

    fn push(&mut self, token: Token, name: u32) -> Decoded<()> {
        if token.at < self.at {
            return Err(UNSORTED);
        }
        if token.at > self.at && self.name != NONE {
            self.define();
        }
        (self.at, self.name) = (token.at, self.name.min(name));
        self.builder.push(token);
        self.tokens += 1;
        let is_outside = self.cursor.as_mut().is_some_and(|it| it.seek(token.at).is_none());
        self.tokens_outside += usize::from(is_outside);
        let definition_bytes = size_of_val(&*self.builder.definitions) + self.builder.names.bytes();
        let fits = self.tokens <= MOST_TOKENS && definition_bytes <= MOST_DEFINITION_BYTES;
        if fits { Ok(()) } else { Err(TOO_BIG) }
    }

    /// Notes the functions that the name at the last position may belong to.
    fn define(&mut self) -> Option<()> {
        let (at, original) = (self.at, std::mem::replace(&mut self.name, NONE));
        let (generated, starts) = script::function_starts(self.cursor.as_mut()?.seek(at)?);
        if starts.is_empty() || generated.is_empty() {
            return None;
        }
        let original = self.all_names.get(original).filter(|&it| it != generated)?;
        let [generated, original] = [generated, original]
            .map(|name| *self.indices.entry(name).or_insert_with(|| self.builder.names.push(name)));
        let definition = |start| [at.0, at.1 + start, generated, original];
        self.builder.definitions.extend(starts.into_iter().map(definition));
        Some(())
    }

    fn finish(mut self, sources: Strings) -> Decoded<Map> {
        if self.tokens_outside * MISFIT > self.tokens {
            return Err(STALE);
        }
        self.define();
        Some(self.builder.finish(sources)).filter(|map| map.bytes() <= MOST_BYTES).ok_or(TOO_BIG)
    }
}

type StringList = Capped<Strings, Option<String>, MOST_STRINGS>;
type IndexList = Capped<Vec<u32>, u32, MOST_STRINGS>;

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
