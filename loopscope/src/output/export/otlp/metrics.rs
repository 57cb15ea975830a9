//! Exports the metrics once a period. They are cumulative, so nothing is queued: the next export
//! makes up for one that failed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prost::Message;

use super::Stop;
use super::client::{Client, Delivery};
use super::eventloop::{EventLoopMetrics, Periods};
use super::proto::{self, CUMULATIVE, Group, Metric, Request, attribute, unix_nano};
use super::resource::Resources;
use crate::output::export::metrics::model::{Family, Kind, Series, Source, Value};
use crate::output::words::clean;

/// Keeps a request well under what collectors accept.
const RESOURCES_IN_A_REQUEST: usize = 64;

/// The unit of a metric by the end of its name, without `_total`.
const UNITS: [(&str, &str); 5] = [
    ("_seconds", "s"),
    ("_bytes", "By"),
    ("_ratio", "1"),
    ("eventloop.utilization", "1"),
    ("eventloop.time", "s"),
];

/// Metrics and labels of OpenTelemetry's conventions, as Prometheus spells them and as they do. Those
/// metrics are sums that may fall.
const CONVENTIONAL: [(&str, &str); 3] = [
    ("v8js_memory_heap_used_bytes", "v8js.memory.heap.used"),
    ("v8js_memory_heap_limit_bytes", "v8js.memory.heap.limit"),
    ("v8js_heap_space_name", "v8js.heap.space.name"),
];

pub struct Exporter {
    pub client: Client,
    pub resources: Resources,
    pub interval: Duration,
    pub snapshot: Box<dyn Fn() -> Vec<Family> + Send>,
    pub periods: Periods,
}

impl Exporter {
    pub fn run(mut self, stop: &Stop) {
        let mut event_loop = EventLoopMetrics::new();
        let mut due = Instant::now() + self.interval;
        loop {
            let is_last = stop.comes_before(due.max(self.client.ready_at()));
            due = Instant::now() + self.interval;
            let mut families = (self.snapshot)();
            families.extend(event_loop.close_period(&self.periods, &families));
            for request in requests(&families, &self.resources, Timestamp::now()) {
                match self.client.deliver(&request, due, stop) {
                    Delivery::Taken { .. } | Delivery::Refused => {}
                    Delivery::Unavailable => break,
                    Delivery::Stopped => return,
                }
            }
            if is_last {
                return;
            }
        }
    }
}

fn requests(families: &[Family], resources: &Resources, now: Timestamp) -> Vec<Request> {
    let mut metrics = BTreeMap::<Option<&Source>, Vec<_>>::new();
    for family in families {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for series in &family.series {
            by_source.entry(series.source.as_deref()).or_default().push(series);
        }
        for (source, series) in by_source {
            metrics.entry(source).or_default().push(metric(family, &series, now).encode_to_vec());
        }
    }
    let mut groups = metrics.into_iter().map(|(source, all)| Group::new(resources.of(source), all));
    std::iter::repeat_with(|| groups.by_ref().take(RESOURCES_IN_A_REQUEST).collect())
        .map(|groups| Request { groups })
        .take_while(|request| !request.groups.is_empty())
        .collect()
}

fn unit(name: &str) -> &'static str {
    let name = name.strip_suffix("_total").unwrap_or(name);
    let by_end = UNITS.iter().find(|(end, _)| name.ends_with(end)).map(|(_, unit)| *unit);
    by_end.unwrap_or(if name.starts_with("nodejs.eventloop.delay.") { "s" } else { "" })
}

fn conventional(name: &str) -> Option<&'static str> {
    CONVENTIONAL.iter().find(|it| it.0 == name).map(|it| it.1)
}

fn metric(family: &Family, all: &[&Series], now: Timestamp) -> Metric {
    let (mut data_points, renamed) = (Vec::new(), conventional(family.name));
    for series in all {
        let since = (family.kind != Kind::Gauge || renamed.is_some()).then_some(series.since);
        let (start_time_unix_nano, time_unix_nano) = (since.map_or(0, unix_nano), unix_nano(now));
        let labels = series.labels.iter();
        let attributes = labels
            .map(|(key, value)| attribute(conventional(key).unwrap_or(key), clean(value)))
            .collect();
        match &series.value {
            Value::Number(value) => {
                let as_double = Some(*value);
                let point = proto::NumberDataPoint {
                    start_time_unix_nano,
                    time_unix_nano,
                    attributes,
                    as_double,
                };
                data_points.push(point.encode_to_vec());
            }
            Value::Histogram { bounds, counts, sum } => {
                // OTLP counts what lies between two bounds.
                let below = [0].iter().chain(counts);
                let between = counts.iter().zip(below).map(|(to, from)| to.saturating_sub(*from));
                let point = proto::HistogramDataPoint {
                    start_time_unix_nano,
                    time_unix_nano,
                    attributes,
                    count: counts.last().copied().unwrap_or_default(),
                    sum: Some(*sum),
                    bucket_counts: between.collect(),
                    explicit_bounds: bounds.to_vec(),
                };
                data_points.push(point.encode_to_vec());
            }
        }
    }
    let (name, description) = (renamed.unwrap_or(family.name).into(), family.help.into());
    let mut metric = Metric { name, description, unit: unit(family.name).into(), ..<_>::default() };
    let (field, aggregation_temporality, is_monotonic) = match family.kind {
        Kind::Gauge if renamed.is_some() => (&mut metric.sum, CUMULATIVE, false),
        Kind::Gauge => (&mut metric.gauge, 0, false),
        Kind::Counter => (&mut metric.sum, CUMULATIVE, true),
        Kind::Histogram => (&mut metric.histogram, CUMULATIVE, false),
    };
    *field = Some(proto::Data { data_points, aggregation_temporality, is_monotonic });
    metric
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::Identity;

    #[test]
    fn many_sources_are_spread_over_requests() {
        let series = |number: u32| {
            let identity = Identity { service: number.to_string(), ..Identity::default() };
            let source = Some(Arc::new(Source { identity, ..Source::default() }));
            let (since, value) = (Timestamp::UNIX_EPOCH, Value::Number(1.0));
            Series { source, labels: vec![], since, value }
        };
        let series = (0..130).map(series).collect();
        let family = Family { name: "a", help: "", kind: Kind::Gauge, series };
        let requests = requests(&[family], &Resources::new(BTreeMap::new()), Timestamp::now());
        assert_eq!(Vec::from_iter(requests.iter().map(|it| it.groups.len())), [64, 64, 2]);
    }
}
