//! Parses TOML as people type it into keys and values, each with its line.

use std::collections::BTreeMap;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use crate::failure::Failure;

/// Text that is pasted from a web page has these.
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// One key of a file, with its value.
#[derive(Clone, Debug)]
pub struct Entry {
    /// In lower case, with hyphens for underscores.
    pub key: String,
    pub(super) place: String,
    pub(super) value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A string, or a number as it was written.
    Text(String),
    Switch(bool),
    List(Vec<Entry>),
    Table(Vec<Entry>),
    /// A key that one table of a list has in several spellings. Lists add up, or else the last counts.
    Repeated(Vec<Entry>),
}

impl Entry {
    /// A lone value is a list of one.
    pub(super) fn items(&self) -> Vec<Self> {
        match &self.value {
            Value::List(items) => items.iter().map(Self::with_each_key_once).collect(),
            Value::Repeated(spellings) => spellings.iter().flat_map(Self::items).collect(),
            _ => vec![self.with_each_key_once()],
        }
    }

    fn with_each_key_once(&self) -> Self {
        let Value::Table(entries) = &self.value else { return self.clone() };
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        entries.iter().for_each(|it| by_key.entry(&it.key).or_default().push(it.clone()));
        let merge = |first: &Self| match by_key.remove(&first.key)? {
            alone if alone.len() == 1 => Some(first.clone()),
            all => Some(Self { value: Value::Repeated(all), ..first.clone() }),
        };
        Self { value: Value::Table(entries.iter().filter_map(merge).collect()), ..self.clone() }
    }
}

/// The entries in the order of their lines. `name` is for error messages.
pub fn parse(text: &str, name: &str) -> Result<Vec<Entry>, Failure> {
    let text = strict(&String::from_iter(text.lines().flat_map(|line| [line, "\n"])));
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

/// Makes each space a plain one, and adds the quotes that TOML wants around `100ms` and `80%`.
/// Strings stay as they are. `text` ends with a newline.
fn strict(text: &str) -> String {
    use TokenKind::*;
    // Each byte keeps its offset.
    let plain = (NO_BREAK_SPACES.iter())
        .fold(text.to_owned(), |text, &space| text.replace(space, &" ".repeat(space.len_utf8())));
    let (mut strict, mut value_start) = (String::new(), None);
    for token in toml_parser::Source::new(&plain).lex() {
        let word = &text[token.span().start()..token.span().end()];
        if let Comment | Newline = token.kind()
            && let Some(start) = value_start.take()
            && is_quantity(strict[start..].trim())
        {
            strict.replace_range(start.., &format!("\"{}\"", strict[start..].trim()));
        }
        match token.kind() {
            BasicString | LiteralString | MlBasicString | MlLiteralString => strict += word,
            _ => strict += &word.replace(NO_BREAK_SPACES, " "),
        }
        if token.kind() == Equals {
            value_start = Some(strict.len());
        }
    }
    strict
}

fn is_quantity(value: &str) -> bool {
    value.starts_with(|c: char| c.is_ascii_digit())
        && value.ends_with(|c: char| c.is_alphabetic() || c == '%')
        && value.chars().all(|c| c.is_alphanumeric() || ".,% ".contains(c))
}

fn entries(table: &DeTable<'_>, place: &impl Fn(usize) -> String) -> Vec<Entry> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entry = |(key, value): (&Spanned<DeString<'_>>, &Spanned<_>)| {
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
        DeValue::Array(items) => {
            let item = |it: &Spanned<_>| entry(key.clone(), it.span().start, it.get_ref(), place);
            Value::List(items.iter().map(item).collect())
        }
    };
    Entry { key, place: place(at), value }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_text(file: &str) -> String {
        match parse(file, "").unwrap().pop().unwrap().value {
            Value::Text(text) => text,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn nothing_inside_a_quoted_string_is_rewritten() {
        for quote in ["\"", "'", "\"\"\"", "'''"] {
            for text in ["a\u{a0}b\u{202f}c", "a = 100ms # b", "A_b = 5%", "\u{feff}a"] {
                let file = format!("a\u{a0}=\u{a0}1s\nb =\u{a0}{quote}{text}{quote}\u{202f}# c");
                assert_eq!(last_text(&file), text, "{file}");
            }
        }
        for quote in ["\"\"\"", "'''"] {
            let text = "It was\nmax-stall = 100ms\nand\u{a0}then = 80% # once\n";
            assert_eq!(last_text(&format!("a = {quote}\n{text}{quote}")), text);
        }
    }

    #[test]
    fn a_quantity_needs_no_quotes_after_any_string_or_comment() {
        for before in ["", "# it's \"\"\"\n", "a = \"\\\"'''\"\n", "a = '''\n\"\n'''\r\n"] {
            assert_eq!(last_text(&format!("{before}'b' = 1.5\u{a0}s # 'c")), "1.5 s", "{before}");
        }
    }
}
