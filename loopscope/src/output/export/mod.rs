//! The daemon's metrics, and their export to Prometheus and OpenTelemetry.

pub mod metrics;
pub mod otlp;
