//! What the names on a stack say about what V8 and Node are doing.

use super::frames::{Step, Walk};
use crate::record::{Language, Queue};
use crate::stack::interpreter::Thread;

pub const TASK_QUEUES: &str = "node:internal/process/task_queues";
pub const RUN_TICKS: &str = "processTicksAndRejections";

fn starts_with_any(name: &str, namespace: &str, prefixes: &[&str]) -> bool {
    name.strip_prefix(namespace)
        .is_some_and(|rest| prefixes.iter().any(|prefix| rest.starts_with(prefix)))
}

pub fn is_collector(function: &str) -> bool {
    let prefixes = [
        "GlobalHandles::InvokeSecondPassPhantomCallbacks",
        "Heap::CollectGarbage",
        "Heap::CollectAll",
        "Heap::PerformGarbageCollection",
        "Heap::EnsureSweepingCompleted",
        "IncrementalMarking::",
        "IncrementalMarkingJob::",
        "MarkCompactCollector::",
        "ScavengerCollector::",
        "Sweeper::",
    ];
    starts_with_any(function, "v8::internal::", &prefixes)
}

pub fn is_spawn(function: &str) -> bool {
    function.starts_with("node::SyncProcessRunner::")
}

pub fn is_handler(function: &str) -> bool {
    function.starts_with("Builtins_") && function.ends_with("Handler")
}

pub fn is_interpreter(function: &str) -> bool {
    function.starts_with("Builtins_Interpreter") || is_handler(function)
}

/// It sets up or takes down a function's frame, so the frame pointer may be the caller's.
pub fn builds_frames(function: &str) -> bool {
    let prefixes = ["InterpreterEntry", "BaselineOutOfLinePrologue", "BaselineLeaveFrame"];
    starts_with_any(function, "Builtins_", &prefixes)
}

/// It only passes control on, or does one step of the JavaScript around it.
pub fn is_call_glue(function: &str) -> bool {
    let builtins =
        ["Adaptor", "CEntry", "Call", "Construct", "JSBuiltins", "JSConstruct", "JSEntry"];
    let parts = ["Baseline", "Trampoline", "IC", "MicrotasksEntry", "RecordWrite"];
    let internal = ["Execution::", "(anonymous namespace)::Invoke"];
    is_interpreter(function)
        || starts_with_any(function, "Builtins_", &builtins)
        || function.starts_with("Builtins_") && parts.iter().any(|part| function.contains(part))
        || starts_with_any(function, "v8::internal::", &internal)
}

/// It only leads from a script to a function of Node or of an addon.
pub fn is_api_glue(function: &str) -> bool {
    function.starts_with("v8::internal::")
        && (function.contains("HandleApiCall") || function.contains("FunctionCallbackArguments"))
}

pub fn runs_microtasks(function: &str) -> bool {
    starts_with_any(function, "v8::internal::MicrotaskQueue::", &["Run", "Perform"])
}

/// The function that drains the ticks runs the microtasks too, so the innermost known function
/// decides.
pub fn queue(thread: &Thread, walk: &Walk) -> Option<Queue> {
    let microtasks = thread.frames.iter().position(|frame| {
        frame.function().is_some_and(|it| it == "Builtins_RunMicrotasks" || runs_microtasks(it))
    });
    let inside: Vec<_> = (walk.steps.iter())
        .take_while(|step| microtasks.is_none_or(|depth| step.depth < depth))
        .filter(|step| step.frame.language == Language::Javascript)
        .collect();
    // A module's own code is run by the loader, or resumed by the queue itself after an `await`.
    let is_loader = |step: &&Step| step.is_in("node:internal/modules/esm/module_job");
    let ticks = inside.iter().position(|step| step.is(RUN_TICKS, TASK_QUEUES));
    let task = &inside[..ticks.unwrap_or(inside.len())];
    if task.iter().any(is_loader) || task.last().is_some_and(|step| step.is_top_level) {
        return None;
    }
    ticks.map(|_| Queue::NextTick).or(microtasks.map(|_| Queue::Microtask))
}

impl Step {
    pub fn is_in(&self, file: &str) -> bool {
        self.frame.file.as_deref() == Some(file)
    }

    pub fn is(&self, function: &str, file: &str) -> bool {
        self.frame.function.as_deref() == Some(function) && self.is_in(file)
    }
}
