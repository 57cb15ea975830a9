//! The CI gate. `run` turns a trace into figures, `judge` compares them with the budgets and a
//! `baseline`, and `render` shows the verdict.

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
