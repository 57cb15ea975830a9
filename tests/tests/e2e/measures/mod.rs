//! The figures of loops and of the thread pool, against what the programs count themselves.

mod calls;
mod figures;
mod iterations;
pub mod models;
mod pool;
