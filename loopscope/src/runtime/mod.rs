//! What is known about each runtime: how to recognise it and where to probe it.

pub mod libuv;
pub mod node;
pub mod recognise;

use bytemuck::Zeroable;
use loopscope_common::thread::Rules;

use crate::process::{Memory, Modules};
use crate::record::Runtime;

pub struct Profile {
    pub runtime: Runtime,
    pub version: Option<String>,
    /// What the probes need to know about it.
    pub rules: Rules,
}

pub fn profile(modules: &Modules, memory: &dyn Memory) -> Profile {
    let runtime = recognise::recognise(modules);
    let (version, flags) = match runtime {
        Runtime::Node => {
            (node::version(modules, memory), Rules::EXPECTS_LOOP | Rules::NAMED_LOOPS_ONLY)
        }
        _ => (None, 0),
    };
    Profile { runtime, version, rules: Rules { flags, ..Rules::zeroed() } }
}
