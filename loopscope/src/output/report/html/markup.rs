//! Puts text and data into HTML in such a way that they stay text and data.

use std::fmt::{self, Display, Write};

use serde_json::Value;

use crate::output::words::clean;

/// Text for an element or a quoted attribute.
pub struct Text<T>(pub T);

impl<T: AsRef<str>> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        clean(self.0.as_ref()).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ => f.write_char(c),
        })
    }
}

/// JSON for a `script` element. Without a `<`, nothing can end the element or open a comment.
pub fn script_json(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

/// The page's scripts count in milliseconds.
pub fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}
