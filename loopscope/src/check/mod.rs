//! The CI gate. `drive` runs what is to be checked; the rest goes from its Records to a verdict.

mod allowance;
mod attribution;
pub mod baseline;
mod budgets;
mod callers;
pub mod checkout;
mod compare;
pub mod drive;
mod findings;
mod gaps;
pub mod judge;
pub mod observe;
mod pool_wait;
mod priority;
pub mod rules;
pub mod run;
mod statistics;
#[cfg(test)]
mod tests;
mod tooling;
mod usage;
pub mod verdict;
