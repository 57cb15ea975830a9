//! The programs that the agent loads, one file for each family. What they share is one folder up.

mod clock;
mod libuv;
mod lifecycle;
mod notices;
mod passes;
mod pool;
mod profile;
mod queries;
mod scheduler;
mod sync_io;
mod syscalls;
