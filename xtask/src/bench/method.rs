//! The two ways to compare a server that has a tool on with one that has not. Both measure only once
//! the tool has settled, and neither measures its start or its end.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::slices::{self, Meter};
use super::stats::{self, Comparison};

/// After a tool has been switched.
const SETTLING: Duration = Duration::from_millis(100);
const SLICE: Duration = Duration::from_millis(500);
/// A twin keeps the tool for so many slices.
const TURN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Twins,
    Alternation,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Twins => "twins",
            Self::Alternation => "alternation",
        }
    }

    pub fn servers(self) -> usize {
        if self == Self::Twins { 2 } else { 1 }
    }

    /// `switch` turns the tool on or off for the server of that index.
    pub fn compare(
        self,
        meters: &[Meter],
        length: Duration,
        mut switch: impl FnMut(usize, bool) -> Result<()>,
    ) -> Result<Comparison> {
        let mut switch = |at, on| switch(at, on).map(|()| thread::sleep(SETTLING));
        let deadline = Instant::now() + length;
        let mut pairs = Vec::new();
        match self {
            // Each slice with the tool is set against the two around it.
            Self::Alternation => {
                let mut before = slices::read(meters, SLICE)?[0];
                while pairs.is_empty() || Instant::now() < deadline {
                    switch(0, true)?;
                    let on = slices::read(meters, SLICE)?[0];
                    switch(0, false)?;
                    let after = slices::read(meters, SLICE)?[0];
                    pairs.push([on, stats::mean(before, after)]);
                    before = after;
                }
            }
            // The machine's slow moments are the same for both, and the swap cancels their difference.
            Self::Twins => {
                while pairs.is_empty() || Instant::now() < deadline {
                    let mut turn = |at: usize| {
                        switch(at, true)?;
                        let slice = |_| slices::read(meters, SLICE).map(|it| [it[at], it[1 - at]]);
                        let slices: Vec<_> = (0..TURN).map(slice).collect::<Result<_>>()?;
                        switch(at, false).map(|()| slices)
                    };
                    let turns = turn(0)?.into_iter().zip(turn(1)?);
                    pairs.extend(turns.map(|(a, b)| [0, 1].map(|it| stats::mean(a[it], b[it]))));
                }
            }
        }
        stats::compare(&pairs).context("no request was served")
    }
}
