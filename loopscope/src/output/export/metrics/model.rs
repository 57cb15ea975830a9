//! The metrics at one instant, in a form that each exporter encodes in its own way.

use std::sync::Arc;

use jiff::Timestamp;

use crate::record::{Identity, Runtime};

/// The processes whose figures add up in one set of series.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub identity: Identity,
    pub runtime: Runtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Debug)]
pub struct Family {
    /// As Prometheus has it, with its unit and `_total`.
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug)]
pub struct Series {
    /// `None` for the daemon's own figures.
    pub source: Option<Arc<Source>>,
    /// Values may be a target's text.
    pub labels: Vec<(&'static str, String)>,
    /// When a counter or a histogram was last at zero.
    pub since: Timestamp,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    /// `counts` has how many values were at most each of `bounds`, and then how many in all.
    Histogram {
        bounds: &'static [f64],
        counts: Vec<u64>,
        sum: f64,
    },
}
