//! The columns of the table of loops, and its order.

use strum::VariantArray;

use crate::output::tui::state::{LoopHistory, State};
use crate::output::words::waste;

/// From left to right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, VariantArray)]
pub enum Column {
    Loop,
    #[default]
    State,
    Utilization,
    LongestLag,
    Lag,
    Rate,
    Waste,
    Stalls,
}

impl Column {
    /// What was not measured sorts below what was.
    fn value(self, state: &State, history: &LoopHistory) -> Option<f64> {
        let figures = history.figures.as_ref();
        match self {
            Self::Loop => Some(-f64::from(history.of.id.0)),
            Self::State => Some(f64::from(state.diagnosis_of(history).severity as u8)),
            Self::Utilization => Some(figures?.utilization),
            Self::Lag => Some(figures?.lag_ns?.p99 as f64),
            Self::Rate => Some(figures?.iterations? as f64 / figures?.duration_ns.max(1) as f64),
            Self::Waste => waste::total_cost(figures?),
            Self::Stalls => Some(history.stalls as f64),
            Self::LongestLag => Some(state.longest_lag_ns(history)? as f64),
        }
    }
}

/// The largest first, unless reversed.
#[derive(Clone, Copy, Default)]
pub struct Order {
    pub column: Column,
    pub reversed: bool,
}

impl Order {
    pub fn next(self) -> Self {
        let column = Column::VARIANTS[(self.column as usize + 1) % Column::VARIANTS.len()];
        Self { column, reversed: false }
    }

    /// Loops that have ended come last.
    pub fn sort<'a>(self, state: &State, loops: Vec<&'a LoopHistory>) -> Vec<&'a LoopHistory> {
        let sign = if self.reversed { 1.0 } else { -1.0 };
        let key = |it| self.column.value(state, it).map_or(f64::INFINITY, |value| sign * value);
        let mut keyed: Vec<_> = loops.into_iter().map(|it| (key(it), it)).collect();
        keyed.sort_by(|a, b| a.1.ended.cmp(&b.1.ended).then(a.0.total_cmp(&b.0)));
        keyed.into_iter().map(|(_, history)| history).collect()
    }
}
