//! How often a profile is sampled, as people type it: `99`, `200Hz`, `off`.

const MOST_HZ: u32 = 1000;

/// Samples a second, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub Option<u32>);

pub fn parse(text: &str) -> Result<Rate, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.strip_suffix("hz").or(lower.strip_suffix("/s")).unwrap_or(&lower);
    match number.trim_end().parse() {
        _ if lower == "off" || lower == "false" => Ok(Rate(None)),
        Ok(hz @ 1..=MOST_HZ) => Ok(Rate(Some(hz))),
        _ => Err(format!(
            "{text:?} is not a rate; give 1 to {MOST_HZ} samples a second, such as 99 or 200Hz, or off"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_with_or_without_its_unit() {
        for text in ["99", " 99Hz", "99 hz", "99/s"] {
            assert_eq!(parse(text), Ok(Rate(Some(99))), "{text}");
        }
        assert_eq!(parse("OFF"), Ok(Rate(None)));
        for text in ["0", "1001", "-5", "9.5", "10ms", "on", ""] {
            assert!(parse(text).is_err_and(|why| why.contains("1 to 1000")), "{text}");
        }
    }
}
