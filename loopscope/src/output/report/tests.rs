//! Every format, against a real recording that is damaged or has extreme numbers.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use super::*;

const RECORDING: &str = include_str!("../../../../tests/fixtures/0.1.0.jsonl");

fn report_in_every_format(file: &[u8]) -> Result<(), Failure> {
    for format in <ReportFormat as clap::ValueEnum>::value_variants() {
        let mut report = format.start();
        feed(&mut *report, Reader::new(Cursor::new(file.to_vec()), "the file".into())?)?;
        let mut out = Vec::new();
        report.finish(&mut out).unwrap();
        assert!(out.len() < 4 << 20, "{format:?} wrote {} bytes", out.len());
    }
    Ok(())
}

/// Replaces times, shares, and the numbers that are 64 bits wide with extremes that `dice` picks.
fn make_extreme(value: &mut Value, dice: &mut impl Iterator<Item = usize>) {
    const NARROW: [&str; 13] = [
        "schema", "loop", "pid", "tid", "line", "column", "samples", "events", "size", "fd",
        "status", "signal", "threads",
    ];
    const TIMES: [&str; 3] =
        ["-009999-01-03T00:00:00Z", "9999-12-30T00:00:00Z", "1970-01-01T00:00:00Z"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| make_extreme(item, dice)),
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut().filter(|it| !NARROW.contains(&&**it.0)) {
                match &**name {
                    "time" => *field = TIMES[dice.next().unwrap() % 3].into(),
                    _ => make_extreme(field, dice),
                }
            }
        }
        Value::Number(number) => match (dice.next().unwrap(), number.is_f64()) {
            (at @ 0..4, true) => *value = [0.0, -1.0, f64::MAX, f64::MIN][at].into(),
            (at @ 0..4, false) => *value = [0, u64::MAX, u64::MAX, 1 << 63][at].into(),
            _ => {}
        },
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn a_changed_byte_is_harmless_or_refused_at_its_line(at: Index, byte: u8) {
        let mut file = RECORDING.as_bytes().to_vec();
        let at = at.index(file.len());
        let line = 1 + file[..at].iter().filter(|&&byte| byte == b'\n').count();
        file[at] = byte;
        if let Err(failure) = report_in_every_format(&file) {
            prop_assert!(failure.to_string().contains(&format!("line {line}:")), "{failure}");
        }
    }

    #[test]
    fn extreme_numbers_break_no_report(
        dice in prop::collection::vec(0..7_usize, 1..40),
        has_summaries: bool,
    ) {
        let values = RECORDING.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let (mut values, mut dice) = (Vec::from_iter(values), dice.into_iter().cycle());
        values.retain(|value| has_summaries || value["type"] != "summary");
        values.iter_mut().for_each(|value| make_extreme(value, &mut dice));
        let file: String = values.iter().map(|value| format!("{value}\n")).collect();
        report_in_every_format(file.as_bytes()).unwrap();
    }
}
