//! The samples of one loop's profile whose routes were looked up, and how many more are worth it.

use std::collections::VecDeque;

use crate::stack::request::Lookup;

/// A batch gets one lookup, as only its newest sample is sure to have its objects in place. While so
/// many in a row show one route or none, only one batch in a few does.
const ALIKE: usize = 32;
const FEW: u32 = 4;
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

    /// Whether the next batch gets one.
    pub fn is_one_wanted(&mut self) -> bool {
        self.batches = self.batches.wrapping_add(1);
        self.mixed_batches = self.mixed_batches.saturating_add(self.are_mixed.into());
        self.are_mixed || self.batches < ALIKE as u32 || self.batches.is_multiple_of(FEW)
    }

    pub fn add(&mut self, lookup: Lookup) {
        self.all.push_back(lookup);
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
