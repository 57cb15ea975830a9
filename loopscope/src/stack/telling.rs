//! Which frames of a run that nobody in the project wrote tell a reader the most.

use crate::record::Frame;

/// Parts of the names of functions that only pass a call on: V8's, and those of the interfaces for addons.
const GLUE: [&str; 18] = [
    "ApiCall",
    "CallApi",
    "FunctionCallbackArguments",
    "Trampoline",
    "trampoline",
    "v8impl::",
    "Napi::",
    "Nan::imp",
    "napi::",
    "__napi__",
    "neon::",
    "pybind11::",
    "pyo3::",
    "__pyx_pw_",
    "::_FUN",
    "std::_Function_handler",
    "v8::internal::Runtime_StackGuard",
    "PushAllRegisters",
];

/// Whether it is in a native module of Node or Python.
pub fn is_addon(frame: &Frame) -> bool {
    let is_extension = |name: &str| name.contains(".cpython-") || name.ends_with(".abi3.so");
    frame.module.as_deref().is_some_and(|name| name.ends_with(".node") || is_extension(name))
}

fn tells(frame: &&Frame) -> bool {
    let is_glue = |name: &str| GLUE.iter().any(|part| name.contains(part));
    !frame.is_anonymous() && !frame.function.as_deref().is_some_and(is_glue)
}

pub struct Telling<'a> {
    /// The function that was called. It has no name of use unless `is_named`.
    pub called: &'a Frame,
    pub is_named: bool,
    /// The innermost one that has a name, if that is another.
    pub running: Option<&'a Frame>,
}

/// `run` is innermost first. If any of it is in an addon, only that part counts.
pub fn of(run: &[Frame]) -> Option<Telling<'_>> {
    let has_addon = run.iter().any(is_addon);
    let part = || run.iter().filter(|frame| !has_addon || is_addon(frame));
    let named = part().rfind(tells);
    let called = named.or_else(|| part().next_back())?;
    let running = part().find(tells).filter(|it| it.function != called.function);
    Some(Telling { called, is_named: named.is_some(), running })
}

/// The addon that runs at the top of a stack.
pub fn addon(stack: &[Frame]) -> Option<Telling<'_>> {
    let top = stack.split(|frame| frame.file.is_some()).next()?;
    of(top).filter(|it| is_addon(it.called))
}
