//! Hands a file's entries to serde. The `toml` crate's own deserializer cannot take a key in another
//! spelling or a lone value as a list, and its errors give no fix.

use std::{fmt, slice};

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::entries::{Entry, Value};
use crate::failure::Failure;

/// `T` is a struct that denies unknown fields. It gets each number as text.
pub fn deserialize<T: DeserializeOwned>(entries: &[Entry]) -> Result<T, Failure> {
    let value = Value::Table(entries.to_vec());
    Ok(T::deserialize(&Entry { key: String::new(), place: String::new(), value })?)
}

/// Defines a function for `#[serde(deserialize_with)]`, which reads a key with its flag's parser.
macro_rules! key_parser {
    ($vis:vis $name:ident: Option<$type:ty> = $parse:expr) => {
        $vis fn $name<'a, D: serde::Deserializer<'a>>(from: D) -> Result<Option<$type>, D::Error> {
            let text = <String as serde::Deserialize>::deserialize(from)?;
            $parse(&text).map(|it| Some(it.into())).map_err(serde::de::Error::custom)
        }
    };
    ($vis:vis $name:ident: Vec<$type:ty> = $parse:expr) => {
        $vis fn $name<'a, D: serde::Deserializer<'a>>(from: D) -> Result<Vec<$type>, D::Error> {
            $crate::config::key_parser!(item: Option<$type> = $parse);
            #[derive(serde::Deserialize)]
            #[serde(transparent)]
            struct Item(#[serde(deserialize_with = "item")] Option<$type>);
            let items = <Vec<Item> as serde::Deserialize>::deserialize(from)?;
            Ok(items.into_iter().filter_map(|it| it.0).collect())
        }
    };
}
pub(crate) use key_parser;

#[derive(Debug)]
pub struct Mistake {
    why: String,
    /// The file, the line and the key, of the innermost entry that has the mistake.
    place: Option<String>,
    unknown_key: Option<String>,
}

impl Mistake {
    fn at(mut self, entry: Option<&Entry>) -> Self {
        self.place = self.place.or_else(|| entry.map(|it| format!("{}: {}", it.place, it.key)));
        self
    }
}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { why: why.to_string(), place: None, unknown_key: None }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        let likeness = |word: &&str| strsim::normalized_damerau_levenshtein(word, key);
        let nearest = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let why = match nearest.filter(|word| likeness(word) >= 0.5) {
            Some(word) => format!("there is no such key; did you mean {word}?"),
            None => format!("there is no such key; use one of {}", known.join(", ")),
        };
        Self { why, place: None, unknown_key: Some(key.into()) }
    }

    fn duplicate_field(_: &'static str) -> Self {
        Self::custom("it is set twice; remove one of the lines")
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(to, "{place}: "))?;
        to.write_str(&self.why)
    }
}

impl std::error::Error for Mistake {}

impl From<Mistake> for Failure {
    fn from(mistake: Mistake) -> Self {
        Self::Usage(mistake.to_string())
    }
}

impl Entry {
    pub fn table(&self) -> Result<&[Self], Mistake> {
        let Value::Table(entries) = &self.value else {
            let why = format!("it takes keys of its own; put them under [[{}]]", self.key);
            return Err(<Mistake as de::Error>::custom(why).at(Some(self)));
        };
        Ok(entries)
    }
}

impl<'de> de::Deserializer<'de> for &Entry {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Repeated(all) if let Some(last) = all.last() => last.deserialize_any(visitor),
            _ => Err(de::Error::custom("it takes one value; write it as key = \"value\"")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.value {
            Value::Switch(is_on) => visitor.visit_bool(is_on),
            _ => Err(de::Error::custom("write true or false, without quotes")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let items = self.items();
        let mut cursor = Cursor { rest: items.iter(), current: None };
        visitor.visit_seq(&mut cursor).map_err(|mistake| mistake.at(cursor.current))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let mut cursor = Cursor { rest: self.table()?.iter(), current: None };
        visitor.visit_map(&mut cursor).map_err(|mut mistake| {
            // A key that was added at the end of the file belongs to its last table.
            if mistake.unknown_key.as_deref().is_some_and(|key| keys.contains(&key))
                && let Some(Entry { key, .. }) = cursor.current
            {
                mistake.why =
                    format!("it stands inside [[{key}]]; move it above the first [[{key}]]");
            }
            mistake.at(cursor.current)
        })
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct tuple tuple_struct map enum identifier ignored_any
    }
}

/// Goes through a list or a table.
struct Cursor<'a> {
    rest: slice::Iter<'a, Entry>,
    current: Option<&'a Entry>,
}

impl<'de> de::SeqAccess<'de> for Cursor<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        self.current = self.rest.next();
        self.current.map(|item| seed.deserialize(item)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Cursor<'_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        self.current = self.rest.next();
        self.current.map(|it| seed.deserialize(it.key.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mistake> {
        seed.deserialize(self.current.expect("serde reads a key before its value"))
    }
}
