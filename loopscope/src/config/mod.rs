//! Settings as people type them, in flags and in TOML files. Each complaint about a file names the
//! line and the fix.

pub mod duration;
pub mod share;
pub mod size;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::failure::Failure;
use crate::text;

const MOST_BYTES: u64 = 1 << 20;

/// One key of a file, with its value.
#[derive(Debug)]
pub struct Entry {
    /// In lower case, with hyphens for underscores.
    pub key: String,
    place: String,
    value: Value,
}

#[derive(Debug)]
enum Value {
    /// A string, or a number as it was written.
    Text(String),
    Switch(bool),
    List(Vec<Entry>),
    Table(Vec<Entry>),
}

/// The text of a small file that a person may have edited.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let refuse = |why: String| Failure::Usage(format!("cannot read {path:?}: {why}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("{error}; check the path")))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(refuse("it is over 1 MB; check the path".into()));
    }
    let decoded = text::decode(&bytes);
    if decoded.is_malformed || decoded.text.contains('\0') {
        return Err(refuse("it is not UTF-8; save it as UTF-8".into()));
    }
    Ok(decoded.text.into())
}

pub fn read(path: &Path) -> Result<Vec<Entry>, Failure> {
    parse(&read_text(path)?, &path.display().to_string())
}

/// The entries in the order of their lines. `name` is for error messages.
pub fn parse(text: &str, name: &str) -> Result<Vec<Entry>, Failure> {
    // Text that is pasted from a web page has spaces that do not break.
    let text = text.replace(['\u{a0}', '\u{202f}'], " ");
    let text: String = text.lines().map(|line| with_quantity_quoted(line) + "\n").collect();
    let starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let place = |at: usize| {
        let line = starts.partition_point(|&start| start <= at).min(starts.len().saturating_sub(1));
        format!("{name}, line {}", line + 1)
    };
    match DeTable::parse(&text) {
        Ok(table) => Ok(entries(table.get_ref(), &place)),
        Err(error) => Err(Failure::Usage(format!(
            "{}: {}; write each setting once, as key = \"value\"",
            place(error.span().map_or(0, |span| span.start)),
            error.message().trim_end().replace('\n', ", ")
        ))),
    }
}

/// TOML wants quotes around `100ms` and `80%`, which people leave out.
fn with_quantity_quoted(line: &str) -> String {
    let quoted = line.split_once('=').and_then(|(key, rest)| {
        let value = rest.split('#').next()?.trim();
        let is_quantity = !key.contains(['#', '"', '\'', '{'])
            && value.starts_with(|c: char| c.is_ascii_digit())
            && value.ends_with(|c: char| c.is_alphabetic() || c == '%')
            && value.chars().all(|c| c.is_alphanumeric() || ".,% ".contains(c));
        is_quantity.then(|| format!("{key}= \"{value}\""))
    });
    quoted.unwrap_or_else(|| line.into())
}

fn entries(table: &DeTable<'_>, place: &impl Fn(usize) -> String) -> Vec<Entry> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entry = |(key, value): (&toml::Spanned<toml::de::DeString<'_>>, &toml::Spanned<_>)| {
        let name = key.get_ref().to_lowercase().replace('_', "-");
        entry(name, key.span().start, value.get_ref(), place)
    };
    pairs.into_iter().map(entry).collect()
}

fn entry(key: String, at: usize, value: &DeValue<'_>, place: &impl Fn(usize) -> String) -> Entry {
    let value = match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Boolean(is_on) => Value::Switch(*is_on),
        DeValue::Table(table) => Value::Table(entries(table, place)),
        DeValue::Array(items) => Value::List(
            items
                .iter()
                .map(|it| entry(key.clone(), it.span().start, it.get_ref(), place))
                .collect(),
        ),
    };
    Entry { key, place: place(at), value }
}

impl Entry {
    pub fn refuse(&self, why: impl std::fmt::Display) -> Failure {
        Failure::Usage(format!("{}: {}: {why}", self.place, self.key))
    }

    /// For a key that is not among `known`.
    pub fn unknown(&self, known: &[&str]) -> Failure {
        let likeness = |word: &&str| strsim::normalized_damerau_levenshtein(word, &self.key);
        let nearest = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        self.refuse(match nearest.filter(|word| likeness(word) >= 0.5) {
            Some(word) => format!("there is no such key; did you mean {word}?"),
            None => format!("there is no such key; use one of {}", known.join(", ")),
        })
    }

    /// Reads the value as its flag would be read.
    pub fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Failure> {
        match &self.value {
            Value::Text(text) => parse(text).map_err(|why| self.refuse(why)),
            _ => Err(self.refuse("it takes one value; write it as key = \"value\"")),
        }
    }

    pub fn text(&self) -> Result<String, Failure> {
        self.parse(|text| match text.trim() {
            "" => Err("it is empty; give it a value, or remove the line".into()),
            text => Ok(text.into()),
        })
    }

    pub fn switch(&self) -> Result<bool, Failure> {
        match &self.value {
            Value::Switch(is_on) => Ok(*is_on),
            _ => Err(self.refuse("write true or false, without quotes")),
        }
    }

    /// A list's items. A lone value is a list of one.
    pub fn each<T>(&self, read: impl Fn(&Self) -> Result<T, Failure>) -> Result<Vec<T>, Failure> {
        match &self.value {
            Value::List(items) => items.iter().map(read).collect(),
            _ => Ok(vec![read(self)?]),
        }
    }

    pub fn table(&self) -> Result<&[Self], Failure> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => {
                Err(self
                    .refuse(format!("it takes keys of its own; put them under [[{}]]", self.key)))
            }
        }
    }
}
