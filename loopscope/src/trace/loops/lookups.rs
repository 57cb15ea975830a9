//! The samples of one loop's profile whose routes were looked up, and how many more are worth it.

use std::collections::VecDeque;

use crate::stack::request::Lookup;

/// Only the newest samples of a batch still have their objects in place.
const MOST_IN_BATCH: usize = 3;
/// While so many lookups in a row show one route or none, only one batch in a few gets one.
const ALIKE: usize = 48;
const FEW: u32 = 3;
/// With several routes, this many batches go to the reader at once, so that a short trace has enough.
const EAGER_BATCHES: u32 = 800;
/// So many are kept for the next spans, in which a route that is seldom used may get none.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Lookups {
    /// The oldest first.
    all: VecDeque<Lookup>,
    /// How many of them are of earlier spans.
    earlier: usize,
    batches: u32,
    /// The latest show more than one route.
    are_mixed: bool,
    mixed_batches: u32,
}

impl Lookups {
    pub fn are_eager(&self) -> bool {
        self.are_mixed && self.mixed_batches < EAGER_BATCHES
    }

    /// How many samples of the next batch to look up.
    pub fn wanted(&mut self) -> usize {
        self.batches = self.batches.wrapping_add(1);
        self.mixed_batches = self.mixed_batches.saturating_add(self.are_mixed.into());
        match self.are_mixed || self.all.len() < ALIKE {
            true => MOST_IN_BATCH,
            false => self.batches.is_multiple_of(FEW).into(),
        }
    }

    pub fn add(&mut self, lookups: Vec<Lookup>) {
        self.all.extend(lookups);
        let mut routes = self.all.iter().rev().take(ALIKE).filter_map(|it| it.route.as_ref());
        self.are_mixed = routes.next().is_some_and(|first| routes.any(|it| it != first));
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
