//! Each stall is named: its function, file and line, and its cause.

pub mod accuracy;
mod applications;
pub mod causes;
mod code;
mod denied;
pub mod expect;
mod healthy;
pub mod hostile;
pub mod hung;
pub mod session;
