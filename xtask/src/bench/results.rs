//! What a run of the benchmark found. This is also its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::agent::Footprint;
use super::stats::Comparison;
use super::tool::Overhead;

#[derive(Default, Serialize)]
pub struct Results {
    pub machine: String,
    pub seconds: u64,
    pub overhead: Vec<Cell<Overhead>>,
    pub p99_ms: Vec<Cell<BTreeMap<&'static str, Vec<f64>>>>,
    pub agent: Vec<Cell<Footprint>>,
    pub mb_an_hour: Vec<Cell<f64>>,
    pub backlog: Vec<Cell<Comparison>>,
    /// The cells that could not be measured, with the reason.
    pub failed: Vec<Cell<String>>,
}

#[derive(Serialize)]
pub struct Cell<T> {
    pub workload: &'static str,
    pub name: String,
    pub result: T,
}

pub fn find<'a, T>(cells: &'a [Cell<T>], workload: &str, name: &str) -> Option<&'a T> {
    let cell = cells.iter().find(|cell| cell.workload == workload && cell.name == name)?;
    Some(&cell.result)
}
