//! loopscope shows what an event loop is doing, from outside the process.

mod failure;
mod output;
mod process;
mod record;

fn main() {}
