//! Durations as people type them: `100ms`, `100 ms`, `0.1s`, `2m`.

use std::time::Duration;

/// Keeps every deadline far from overflowing a clock in nanoseconds.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err(format!("{text:?} is zero; give a longer time, such as 100ms")),
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("{text:?} is too long; give at most 365d")),
        Err(_) if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) => {
            Err(format!("{text:?} has no unit; write {text}s or {text}ms"))
        }
        Err(_) => Err(format!(
            "{text:?} is not a duration; write a positive number and a unit, such as 100ms, 10s or 2m"
        )),
    }
}

pub fn parse_or_zero(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => parse(text),
    }
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse(text)? {
        interval if interval >= SHORTEST_INTERVAL => Ok(interval),
        _ => Err(format!("{text:?} is too short; give at least 1ms, or use --iterations")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_number_and_a_unit_is_a_duration() {
        for (text, millis) in [("100ms", 100), ("100 ms", 100), ("0.1s", 100), ("2m", 120_000)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)));
        }
    }

    #[test]
    fn anything_else_is_refused_with_the_cause() {
        for (text, cause) in [
            ("5", "write 5s or 5ms"),
            ("0", "zero"),
            ("0ms", "zero"),
            ("-1s", "not a duration"),
            ("", "not a duration"),
            ("soon", "not a duration"),
            ("600y", "too long"),
            ("10us", "too short"),
        ] {
            assert!(parse_interval(text).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_is_in_range(text in "([0-9]{0,21}(\\.[0-9]{0,21})? ?(ns|ms|s|y|é)?){1,3}") {
            prop_assert!(parse(&text).map_or(true, |time| !time.is_zero() && time <= LONGEST));
        }
    }
}
