//! Prometheus's text format, version 0.0.4, which every version of it reads.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use super::SHORT_ID;
use super::model::{Family, Source, Value};
use crate::output::words::clean;

pub fn encode(families: &[Family]) -> String {
    let (mut text, mut labels, mut sources) = (String::new(), String::new(), HashMap::new());
    for Family { name, help, kind, series } in families.iter().filter(|it| !it.series.is_empty()) {
        text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind.into(), "\n"]);
        let mut limits = Vec::new();
        for series in series {
            labels.clear();
            if let Some(source) = &series.source {
                labels += sources.entry(Arc::as_ptr(source)).or_insert_with(|| labels_of(source));
            }
            series.labels.iter().for_each(|(name, value)| add_label(&mut labels, name, value));
            match &series.value {
                Value::Number(value) => add_sample(&mut text, [name, ""], [&labels, ""], value),
                Value::Histogram { bounds, counts, sum } => {
                    if limits.is_empty() {
                        limits.extend(bounds.iter().map(|bound| format!(",le=\"{bound}\"")));
                        limits.push(",le=\"+Inf\"".into());
                    }
                    for (limit, count) in limits.iter().zip(counts) {
                        let limit = &limit[usize::from(labels.is_empty())..];
                        add_sample(&mut text, [name, "_bucket"], [&labels, limit], count);
                    }
                    add_sample(&mut text, [name, "_sum"], [&labels, ""], sum);
                    let count = counts.last().unwrap_or(&0);
                    add_sample(&mut text, [name, "_count"], [&labels, ""], count);
                }
            }
        }
    }
    text
}

fn add_sample(text: &mut String, name: [&str; 2], labels: [&str; 2], value: impl Display) {
    text.extend(name);
    if labels != ["", ""] {
        text.extend(["{", labels[0], labels[1], "}"]);
    }
    // Writing to a string cannot fail.
    let _ = writeln!(text, " {value}");
}

/// Backslashes are doubled before `clean` makes its own, so that two names never become one.
fn add_label(labels: &mut String, name: &str, value: &str) {
    labels.extend([if labels.is_empty() { "" } else { "," }, name, "=\""]);
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./ ".contains(&byte)) {
        labels.push_str(value);
    } else {
        let cleaned = clean(&value.replace('\\', "\\\\"));
        labels.push_str(&cleaned.replace('\\', "\\\\").replace('"', "\\\""));
    }
    labels.push('"');
}

fn labels_of(Source { identity, runtime }: &Source) -> String {
    let runtime = runtime.to_string();
    let short_id = identity.container_id.as_deref().map(|id| id.get(..SHORT_ID).unwrap_or(id));
    let all = [
        ("service", Some(identity.service.as_str())),
        ("runtime", Some(&runtime)),
        ("pm2_app", identity.pm2_app.as_deref()),
        ("unit", identity.unit.as_deref()),
        ("container_id", short_id),
        ("pod_uid", identity.pod_uid.as_deref()),
    ];
    let mut labels = String::new();
    for (name, value) in all {
        value.inspect(|value| add_label(&mut labels, name, value));
    }
    labels
}
