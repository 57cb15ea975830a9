//! Each stall is named: its function, file and line, and its cause.

mod accuracy;
mod applications;
mod causes;
mod code;
mod denied;
mod expect;
mod healthy;
pub mod hostile;
mod hung;
mod session;
