//! The CI gate: budgets, baselines and verdicts, from Records alone.

pub mod verdict;
