//! What the export counts about itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use strum::{EnumCount, VariantArray};

use super::Signal;
use crate::output::export::metrics::model::{Family, Kind, Series, Value};

/// How a request ended.
#[derive(Clone, Copy, strum::Display, EnumCount, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Outcome {
    Ok,
    Partial,
    Refused,
    Unavailable,
}

/// Why a log record was dropped.
#[derive(Clone, Copy, strum::Display, EnumCount, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Loss {
    QueueFull,
    Refused,
    Expired,
}

#[derive(Clone)]
pub struct Counters(Arc<Counts>);

struct Counts {
    since: Timestamp,
    exports: BTreeMap<Signal, [AtomicU64; Outcome::COUNT]>,
    dropped: [AtomicU64; Loss::COUNT],
}

impl Counters {
    /// The series of the signals that are exported start at zero.
    pub(super) fn new(signals: impl IntoIterator<Item = Signal>) -> Self {
        let exports = signals.into_iter().map(|signal| (signal, Default::default())).collect();
        Self(Arc::new(Counts { since: Timestamp::now(), exports, dropped: Default::default() }))
    }

    pub(super) fn exported(&self, signal: Signal, outcome: Outcome) {
        self.0.exports[&signal][outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn dropped(&self, loss: Loss, records: u64) {
        self.0.dropped[loss as usize].fetch_add(records, Relaxed);
    }

    pub fn families(&self) -> Vec<Family> {
        let Counts { since, exports, dropped } = &*self.0;
        let series = |labels, count: &AtomicU64| {
            let value = Value::Number(count.load(Relaxed) as f64);
            Series { source: None, labels, since: *since, value }
        };
        let exports = exports.iter().flat_map(|(signal, counts)| {
            Outcome::VARIANTS.iter().zip(counts).map(move |(outcome, count)| {
                series(vec![("signal", signal.to_string()), ("result", outcome.to_string())], count)
            })
        });
        let dropped = (Loss::VARIANTS.iter().zip(dropped))
            .map(|(loss, count)| series(vec![("reason", loss.to_string())], count));
        vec![
            Family {
                name: "loopscope_otlp_exports_total",
                help: "Requests to the OpenTelemetry collector, retries included.",
                kind: Kind::Counter,
                series: exports.collect(),
            },
            Family {
                name: "loopscope_otlp_dropped_logs_total",
                help: "Log records of stalls that did not reach the OpenTelemetry collector.",
                kind: Kind::Counter,
                series: dropped.collect(),
            },
        ]
    }
}
