//! Shows a check's verdict: as a table for a log, Markdown for a job summary, JUnit XML and GitHub
//! annotations. All four take their words from `sentences`, `finding` and `sections`.

mod annotations;
mod finding;
mod junit;
mod lines;
mod markdown;
mod sections;
mod sentences;
mod table;
#[cfg(test)]
mod tests;

pub use annotations::annotations;
pub use junit::junit;
pub use markdown::markdown;
pub use table::table;
