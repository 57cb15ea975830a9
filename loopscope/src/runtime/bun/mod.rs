//! Bun, which runs an epoll loop of its own making on its main thread.

use super::node::compatible::Compatible;
use crate::record::Runtime;

pub const BUN: Compatible = Compatible {
    name: Runtime::Bun,
    variable: "BUN_RUNTIME_TRANSPILER_CACHE_PATH",
    user_agent: "Bun/",
    v8: |_| None,
};
