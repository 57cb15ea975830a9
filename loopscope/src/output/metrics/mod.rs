//! Counters and histograms over all traced processes, from their Records.

pub mod model;
