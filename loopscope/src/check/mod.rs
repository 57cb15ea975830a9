//! The CI gate. `drive` runs what is to be checked; the rest goes from its Records to a verdict.

mod allowance;
pub mod baseline;
pub mod checkout;
pub mod judge;
pub mod render;
pub mod rules;
pub mod run;
#[cfg(test)]
mod tests;
pub mod verdict;
