//! The fields of OTLP's messages that are used here, with the numbers that the protocol gives them.
//! A member of a `oneof` is declared as an optional field, which is the same on the wire.

use jiff::Timestamp;
use prost::Message;

pub const CUMULATIVE: i32 = 2;

/// `ExportMetricsServiceRequest` or `ExportLogsServiceRequest`. The two are laid out alike, down to
/// the items.
#[derive(Message)]
pub struct Request {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

/// `ResourceMetrics` or `ResourceLogs`.
#[derive(Message)]
pub struct Group {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    scoped: Option<Scoped>,
}

impl Group {
    /// Each of `items` is an encoded `Metric`, or an encoded `LogRecord`.
    pub fn new(attributes: Vec<KeyValue>, items: Vec<Vec<u8>>) -> Self {
        let scope = Scope { name: "loopscope".into(), version: env!("CARGO_PKG_VERSION").into() };
        let scoped = Scoped { scope: Some(scope), items };
        Self { resource: Some(Resource { attributes }), scoped: Some(scoped) }
    }
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

/// `ScopeMetrics` or `ScopeLogs`.
#[derive(Message)]
struct Scoped {
    #[prost(message, optional, tag = "1")]
    scope: Option<Scope>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    items: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

/// `ExportMetricsServiceResponse` or `ExportLogsServiceResponse`.
#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<AnyValue>,
}

pub fn attribute(key: impl Into<String>, value: impl Into<AnyValue>) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value.into()) }
}

#[derive(Message)]
pub struct AnyValue {
    #[prost(string, optional, tag = "1")]
    pub string_value: Option<String>,
    #[prost(bool, optional, tag = "2")]
    pub bool_value: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    pub int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    pub double_value: Option<f64>,
}

macro_rules! any_value_from {
    ($($kind:ty => $field:ident,)*) => {$(
        impl From<$kind> for AnyValue {
            fn from(value: $kind) -> Self {
                Self { $field: Some(value.into()), ..Self::default() }
            }
        }
    )*};
}

any_value_from! {
    String => string_value,
    &str => string_value,
    bool => bool_value,
    u32 => int_value,
    i64 => int_value,
    f64 => double_value,
}

#[derive(Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub description: String,
    #[prost(string, tag = "3")]
    pub unit: String,
    #[prost(message, optional, tag = "5")]
    pub gauge: Option<Data>,
    #[prost(message, optional, tag = "7")]
    pub sum: Option<Data>,
    #[prost(message, optional, tag = "9")]
    pub histogram: Option<Data>,
}

/// `Sum`. A `Histogram` has only the first two of these fields, and a `Gauge` only the first.
#[derive(Message)]
pub struct Data {
    /// Each is an encoded `NumberDataPoint`, or an encoded `HistogramDataPoint`.
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub data_points: Vec<Vec<u8>>,
    #[prost(int32, tag = "2")]
    pub aggregation_temporality: i32,
    #[prost(bool, tag = "3")]
    pub is_monotonic: bool,
}

#[derive(Message)]
pub struct NumberDataPoint {
    #[prost(fixed64, tag = "2")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    pub time_unix_nano: u64,
    #[prost(double, optional, tag = "4")]
    pub as_double: Option<f64>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub struct HistogramDataPoint {
    #[prost(fixed64, tag = "2")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    pub time_unix_nano: u64,
    #[prost(fixed64, tag = "4")]
    pub count: u64,
    #[prost(double, optional, tag = "5")]
    pub sum: Option<f64>,
    #[prost(fixed64, repeated, tag = "6")]
    pub bucket_counts: Vec<u64>,
    #[prost(double, repeated, tag = "7")]
    pub explicit_bounds: Vec<f64>,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub struct LogRecord {
    #[prost(fixed64, tag = "1")]
    pub time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    pub severity_number: i32,
    #[prost(string, tag = "3")]
    pub severity_text: String,
    #[prost(message, optional, tag = "5")]
    pub body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<KeyValue>,
    /// Empty, or 16 bytes.
    #[prost(bytes = "vec", tag = "9")]
    pub trace_id: Vec<u8>,
    #[prost(fixed64, tag = "11")]
    pub observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    pub event_name: String,
}

/// Zero, which means unknown, for a time that does not fit.
pub fn unix_nano(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or_default()
}
