//! What the export counts about itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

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

const SIGNALS: [Signal; 2] = [Signal::Metrics, Signal::Logs];

#[derive(Clone)]
pub struct Counters(Arc<Counts>);

#[derive(Default)]
struct Counts {
    since: Timestamp,
    is_exported: [AtomicBool; SIGNALS.len()],
    exports: [[AtomicU64; Outcome::COUNT]; SIGNALS.len()],
    dropped: [AtomicU64; Loss::COUNT],
}

impl Counters {
    pub(super) fn new() -> Self {
        Self(Arc::new(Counts { since: Timestamp::now(), ..Counts::default() }))
    }

    /// Starts the series of a signal at zero.
    pub(super) fn expect(&self, signal: Signal) {
        self.0.is_exported[signal as usize].store(true, Relaxed);
    }

    pub(super) fn exported(&self, signal: Signal, outcome: Outcome) {
        self.0.exports[signal as usize][outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn dropped(&self, loss: Loss, records: u64) {
        self.0.dropped[loss as usize].fetch_add(records, Relaxed);
    }

    pub fn families(&self) -> Vec<Family> {
        let Counts { since, is_exported, exports, dropped } = &*self.0;
        let series = |labels, count: &AtomicU64| {
            let value = Value::Number(count.load(Relaxed) as f64);
            Series { source: None, labels, since: *since, value }
        };
        let signals = SIGNALS.into_iter().filter(|it| is_exported[*it as usize].load(Relaxed));
        let exports = signals.flat_map(|signal| {
            Outcome::VARIANTS.iter().zip(&exports[signal as usize]).map(move |(outcome, count)| {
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
