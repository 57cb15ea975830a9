//! The samples of one loop's profile whose routes were looked up, and how many more are worth it.

use std::collections::VecDeque;

use crate::stack::request::Lookup;

/// Only the newest samples of a batch still have their objects in place.
const MOST_IN_BATCH: usize = 3;
/// While so many lookups in a row show one route or none, only one batch in a few gets one.
const ALIKE: usize = 48;
const FEW: u32 = 3;
/// So many are kept for the next spans, in which a route that is seldom used may get none.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Lookups {
    /// The oldest first.
    all: VecDeque<Lookup>,
    /// How many of them are of earlier spans.
    earlier: usize,
    batches: u32,
}

impl Lookups {
    /// How many samples of the next batch to look up.
    pub fn wanted(&mut self) -> usize {
        self.batches = self.batches.wrapping_add(1);
        let mut routes = self.all.iter().rev().take(ALIKE).filter_map(|it| it.route.as_ref());
        let first = routes.next();
        match self.all.len() < ALIKE || routes.any(|it| Some(it) != first) {
            true => MOST_IN_BATCH,
            false => self.batches.is_multiple_of(FEW).into(),
        }
    }

    pub fn add(&mut self, lookups: Vec<Lookup>) {
        self.all.extend(lookups);
    }

    /// Each with its weight in the span that ends.
    pub fn end_span(&mut self) -> Vec<(Lookup, f64)> {
        let weight = |at| if at < self.earlier { 1.0 / 16.0 } else { 1.0 };
        let weighed =
            self.all.iter().enumerate().map(|(at, it)| (it.clone(), weight(at))).collect();
        self.all.drain(..self.all.len().saturating_sub(KEPT));
        self.earlier = self.all.len();
        weighed
    }
}
