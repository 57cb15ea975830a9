//! Deno, which runs tokio's loop on its main thread.

use super::node::compatible::Compatible;
use super::node::v8::V8;
use crate::record::Runtime;

pub const DENO: Compatible = Compatible {
    name: Runtime::Deno,
    variable: "DENO_TLS_CA_STORE",
    user_agent: "Deno/",
    v8: V8::in_deno,
};
