//! The kinds of value that keys take, for `#[serde(deserialize_with)]`.

use std::path::PathBuf;
use std::time::Duration;

use super::{duration, key_parser, rate, share, size};

key_parser!(pub time: Option<Duration> = duration::parse);
key_parser!(pub time_or_zero: Option<Duration> = duration::parse_or_zero);
key_parser!(pub interval: Option<Duration> = duration::parse_interval);
key_parser!(pub rate: Option<rate::Rate> = rate::parse);
key_parser!(pub share: Option<f64> = share::parse);
key_parser!(pub positive_share: Option<f64> = share::parse_positive);
key_parser!(pub size: Option<u64> = size::parse);
key_parser!(pub text: Option<String> = not_empty);
key_parser!(pub texts: Vec<String> = not_empty);
key_parser!(pub path: Option<PathBuf> = not_empty);
key_parser!(pub paths: Vec<PathBuf> = not_empty);

pub fn not_empty(text: &str) -> Result<&str, String> {
    match text.trim() {
        "" => Err("it is empty; give it a value, or remove the line".into()),
        text => Ok(text),
    }
}
