//! The HTTP request behind a stall, and what each route costs a loop.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// How much of a request is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum RequestDetail {
    /// The method, the route's pattern and the trace id
    #[default]
    Route,
    /// Also the path, without its query, and x-request-id
    Path,
    /// Nothing; no request is read
    Off,
}

/// What alike requests have in common. No client chooses any of it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// `_OTHER` for one that no standard has.
    pub method: String,
    /// As the program gave it to its router, such as `/users/:id`.
    #[serde(rename = "route")]
    pub pattern: Option<String>,
}

impl Route {
    /// In bytes.
    pub const LONGEST: usize = 200;

    /// A copy whose texts are no longer than the tracer writes them.
    pub fn bounded(&self) -> Self {
        let cut = |text: &String| text[..text.floor_char_boundary(Self::LONGEST)].to_owned();
        Self { method: cut(&self.method), pattern: self.pattern.as_ref().map(cut) }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HttpRequest {
    #[serde(flatten)]
    pub route: Route,
    /// Without its query. Only with `--requests path`, as is `request_id`.
    pub path: Option<String>,
    /// The 32 digits in `traceparent`.
    pub trace_id: Option<String>,
    /// From `x-request-id`.
    pub request_id: Option<String>,
}

/// A route's part of a profile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteTime {
    #[serde(flatten)]
    pub route: Route,
    /// As estimated from samples.
    pub busy_ns: u64,
}

/// A route over the whole trace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteLoad {
    #[serde(flatten)]
    pub route: Route,
    /// Of the loop's busy time, from 0 to 1, as estimated from samples. Absent if none had it.
    pub share: Option<f64>,
    /// The stalls that name it, and their time.
    pub stalls: u64,
    #[serde(default)]
    pub stalled_ns: u64,
}
