//! Unwinds and names native frames. Compiled code is unwound by its `.eh_frame` entries, as much of
//! it keeps no frame pointer; a C library without entries by what its code does; and other code
//! without an entry, such as V8's, by the frame pointer.

use std::collections::hash_map::Entry;
use std::fmt::{self, Write};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::frame_rule::FrameRule;
use super::{NativeFrame, Registers, derived_rule};
use crate::cpu::HOST;
use crate::process::{Elf, Memory, Modules};

/// More than fit in the 1 MB of stack that V8 allows itself.
const MAX_FRAMES: usize = 32 << 10;
const MAX_CACHED_NAMES: usize = 7168;
const MAX_CACHED_RULES: usize = 7168;
/// For one stack. A rule may take 128 KB of instructions to work out.
const MAX_NEW_RULES: usize = 1024;
/// One that is worked out from the code counts as so many.
const DERIVED_RULE_COST: usize = 16;
pub const MAX_NAME: usize = 256;
/// Nothing is mapped in the first page, and the upper half is the kernel's.
const USER_ADDRESSES: std::ops::Range<u64> = 4096..1 << 56;

/// Keeps the rules that it has read, so one unwinder should serve many stacks, of any process.
#[derive(Default)]
pub struct Unwinder {
    /// By file and link-time address. The `Weak` keeps another file from taking the key's address.
    rules: FxHashMap<(usize, u64, bool), (Weak<Elf>, Method)>,
    new_rules: usize,
    /// A binary whose code without entries was generated, though it may hold a C library too.
    generator: Option<Arc<Elf>>,
}

/// How the code at one address is unwound.
enum Method {
    Rule(FrameRule),
    FramePointer,
    /// It has no rule, and may use the frame pointer's register for data.
    Impossible,
}

impl Unwinder {
    pub fn new(generator: Option<Arc<Elf>>) -> Self {
        Self { generator, ..Self::default() }
    }

    /// The frames, innermost first, as far as `stack` can be read. The `pc` of each but the first is
    /// a return address.
    pub fn unwind(
        &mut self,
        modules: &Modules,
        registers: Registers,
        stack: &dyn Memory,
    ) -> Vec<NativeFrame> {
        self.new_rules = 0;
        let mut frames = Vec::new();
        if USER_ADDRESSES.contains(&registers.pc) {
            frames.push(NativeFrame { pc: registers.pc, sp: registers.sp, fp: registers.fp });
        }
        self.walk(modules, &mut frames, Some(&registers), stack);
        frames
    }

    /// Adds the callers of the last of `frames`.
    pub fn resume(&mut self, modules: &Modules, frames: &mut Vec<NativeFrame>, stack: &dyn Memory) {
        self.walk(modules, frames, None, stack);
    }

    fn walk(
        &mut self,
        modules: &Modules,
        frames: &mut Vec<NativeFrame>,
        mut top: Option<&Registers>,
        stack: &dyn Memory,
    ) {
        let mut is_return_address = frames.len() > 1;
        while let Some(&frame) = frames.last().filter(|_| frames.len() < MAX_FRAMES) {
            let method = self.method(modules, frame.pc, is_return_address);
            let was_interrupted = matches!(method, Method::Rule(rule) if rule.is_signal_frame);
            let top = top.take();
            let has_link = top.is_some_and(has_link);
            let caller = match method {
                Method::Rule(rule) if has_link || !rule.returns_by_link() => {
                    let needs_check = rule.is_derived && !rule.is_signal_frame;
                    let caller = rule.caller(frame, top, stack);
                    caller.filter(|it| !needs_check || self.is_return_address(modules, it.pc))
                }
                Method::Impossible => None,
                _ if frame.fp < frame.sp => None,
                _ => self.caller_of(modules, frame.fp, stack),
            };
            // A signal handler may run on a stack of its own, and a function that calls nothing may
            // use no stack. Any other caller lies higher up.
            let Some(caller) = caller.filter(|caller| {
                let is_higher = caller.sp > frame.sp || (has_link && caller.sp == frame.sp);
                USER_ADDRESSES.contains(&caller.pc) && (was_interrupted || is_higher)
            }) else {
                break;
            };
            frames.push(caller);
            is_return_address = !was_interrupted;
        }
    }

    /// Whether the last of `frames` says that it has no caller.
    pub fn is_whole(&mut self, modules: &Modules, frames: &[NativeFrame]) -> bool {
        frames.last().is_some_and(|last| {
            let rule = self.rule(modules, last.pc, frames.len() > 1);
            rule.map_or(last.fp == 0, FrameRule::is_outermost)
        })
    }

    /// The caller of the frame that `fp` points to.
    pub fn caller_of(
        &mut self,
        modules: &Modules,
        fp: u64,
        stack: &dyn Memory,
    ) -> Option<NativeFrame> {
        let least = fp.checked_add(16).filter(|sp| sp.is_multiple_of(8))?;
        let (pc, fp) = (return_address(fp, stack)?, stack.word(fp)?);
        // With a link register, more of the frame may lie above the two words. The caller's own
        // frame pointer then shows where its frame begins.
        let rule = HOST.link.and_then(|_| self.rule(modules, pc, true));
        let sp = rule.and_then(|it| fp.checked_sub_signed(it.sizes(HOST)?.1?));
        Some(NativeFrame { pc, sp: sp.unwrap_or(least).max(least), fp })
    }

    /// Whether the thread's caller is in a link register that is not known, and so is left out.
    pub fn lacks_link(&mut self, modules: &Modules, top: &Registers) -> bool {
        !has_link(top) && self.rule(modules, top.pc, false).is_some_and(FrameRule::returns_by_link)
    }

    /// Whether a call ends there, or a signal handler returns there.
    fn is_return_address(&mut self, modules: &Modules, pc: u64) -> bool {
        let Some((module, address)) = modules.at(pc) else { return false };
        let before = address.checked_sub(8).and_then(|at| module.elf.read(at, 8)?.try_into().ok());
        before.is_some_and(HOST.ends_in_call)
            || self.rule(modules, pc, true).is_some_and(|it| it.is_signal_frame)
    }

    /// Whether the code at `pc` is such as a runtime generates, which has no unwind information.
    pub fn is_generated(&mut self, modules: &Modules, pc: u64, is_return: bool) -> bool {
        matches!(self.method(modules, pc, is_return), Method::FramePointer)
    }

    pub fn rule(&mut self, modules: &Modules, pc: u64, is_return: bool) -> Option<&FrameRule> {
        if let Method::Rule(rule) = self.method(modules, pc, is_return) { Some(rule) } else { None }
    }

    fn method(&mut self, modules: &Modules, pc: u64, is_return: bool) -> &Method {
        let Some((module, address)) = modules.at(pc.wrapping_sub(is_return.into())) else {
            return &Method::FramePointer;
        };
        if self.rules.len() >= MAX_CACHED_RULES {
            self.rules.clear();
        }
        let elf = &module.elf;
        let entry = match self.rules.entry((Arc::as_ptr(elf).addr(), address, is_return)) {
            Entry::Occupied(known) => return &known.into_mut().1,
            Entry::Vacant(_) if self.new_rules >= MAX_NEW_RULES => return &Method::FramePointer,
            Entry::Vacant(entry) => entry,
        };
        self.new_rules += 1;
        let is_generator = self.generator.as_ref().is_some_and(|it| Arc::ptr_eq(it, elf));
        let method = match FrameRule::at(elf, address) {
            Some(rule) => Method::Rule(rule),
            None if is_generator || !elf.has_c_library() => Method::FramePointer,
            None => {
                self.new_rules += DERIVED_RULE_COST;
                let rule = derived_rule::at(elf, address.wrapping_add(is_return.into()), is_return);
                rule.map_or(Method::Impossible, Method::Rule)
            }
        };
        &entry.insert((Arc::downgrade(elf), method)).1
    }
}

/// procfs does not give it.
fn has_link(registers: &Registers) -> bool {
    HOST.link.is_some_and(|it| registers.general(it.0) != Some(0))
}

/// That of the frame that `fp` points to.
pub fn return_address(fp: u64, stack: &dyn Memory) -> Option<u64> {
    stack.word(fp.checked_add(8)?).map(HOST.code_address)
}

/// Keeps the names that it has demangled.
#[derive(Default)]
pub struct Names {
    /// Keyed as the unwinder's rules are.
    known: FxHashMap<(usize, u64, bool), KnownName>,
}

type KnownName = (Weak<Elf>, Arc<NativeName>);

impl Names {
    /// `None` outside any binary.
    pub fn get(
        &mut self,
        modules: &Modules,
        pc: u64,
        is_return_address: bool,
    ) -> Option<Arc<NativeName>> {
        let (module, address) = modules.at(pc.wrapping_sub(is_return_address.into()))?;
        if self.known.len() >= MAX_CACHED_NAMES {
            self.known.clear();
        }
        let entry = self.known.entry((Arc::as_ptr(&module.elf).addr(), address, is_return_address));
        let (_, name) = entry.or_insert_with(|| {
            (Arc::downgrade(&module.elf), Arc::new(name(modules, pc, is_return_address)))
        });
        Some(name.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeName {
    /// Demangled, without parameters. Absent unless a symbol contains the address.
    pub function: Option<String>,
    pub module: Option<String>,
    /// The link-time address in `module`, or the runtime address if there is none.
    pub address: u64,
    /// Where its function begins, if that has no name.
    pub unnamed_start: Option<u64>,
}

pub fn name(modules: &Modules, pc: u64, is_return_address: bool) -> NativeName {
    // A call that never returns may be the last instruction of its function.
    let back = u64::from(is_return_address);
    let Some((module, address)) = modules.at(pc.wrapping_sub(back)) else {
        return NativeName { function: None, module: None, address: pc, unnamed_start: None };
    };
    let function = module.elf.symbol_at(address).map(|(raw, _)| demangle(&raw));
    let bounds = function.is_none().then(|| module.elf.function_at(address)).flatten();
    NativeName {
        function,
        module: Some(module.name.clone()),
        address: address.wrapping_add(back),
        unnamed_start: bounds.map(|bounds| bounds.start),
    }
}

pub fn demangle(raw: &str) -> String {
    let mut name = Bounded::default();
    // The older Rust names are valid C++ names too, but end in a hash.
    let may_be_rust = raw.starts_with("_R") || raw.contains("17h");
    let rust = rustc_demangle::try_demangle(raw).ok().filter(|_| may_be_rust);
    let written = if let Some(rust) = rust {
        write!(name, "{rust:#}")
    } else if raw.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(raw)
    {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        symbol.structured_demangle(&mut name, &options)
    } else {
        Err(fmt::Error)
    };
    if written.is_err() && !name.is_full {
        name = Bounded::default();
        let _ = name.write_str(raw);
    }
    name.text
}

/// Ends a text that was too long with an ellipsis, within `most` bytes.
pub fn mark_cut(text: &mut String, most: usize) {
    text.truncate(text.floor_char_boundary(most - '…'.len_utf8()));
    text.push('…');
}

/// Stops a demangler at `MAX_NAME`: a short mangled name can stand for an enormous one.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if !self.is_full {
            let fits = part.floor_char_boundary(MAX_NAME - self.text.len());
            self.text.push_str(&part[..fits]);
            self.is_full = fits < part.len();
            if self.is_full {
                mark_cut(&mut self.text, MAX_NAME);
            }
        }
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::process::fixtures::{Running, compile, while_stopped};
    use crate::process::{ElfCache, LiveMemory};

    fn functions(modules: &Modules, frames: &[NativeFrame]) -> Vec<String> {
        let function =
            |(depth, frame): (_, &NativeFrame)| name(modules, frame.pc, depth > 0).function;
        frames.iter().enumerate().filter_map(function).collect()
    }

    #[test]
    fn unwinds_without_frame_pointers_and_through_a_signal_handler() {
        let source = r#"#include <signal.h>
            #include <unistd.h>
            void own_handler(int number) { write(1, "\n", 1); for (;;) pause(); }
            int own_inner(void) { return raise(SIGUSR1) + 1; }
            int own_outer(void) { return own_inner() + 1; }
            int main(void) { signal(SIGUSR1, own_handler); return own_outer() + 1; }"#;
        for linking in ["-pie", "-static"] {
            let (_directory, program) =
                compile(source, &["-O1", "-fno-inline", "-fomit-frame-pointer", linking]);
            let mut process = Running::start(&mut Command::new(program));
            process.line();
            let modules = Modules::read(process.pid(), &ElfCache::default()).unwrap();
            let memory = LiveMemory::open(process.pid()).unwrap();
            let unwind = |registers| Unwinder::default().unwind(&modules, registers, &memory);
            let mut found = functions(&modules, &while_stopped(process.pid().0, unwind));
            assert_eq!(found.last().unwrap(), "_start");
            found.retain(|function| function.starts_with("own_") || function == "main");
            assert_eq!(found, ["own_handler", "own_inner", "own_outer", "main"]);
        }
    }

    #[test]
    fn names_are_demangled_without_parameters_and_bounded() {
        let cpp = "_ZN4node11Environment9RunTimersEP10uv_timer_s";
        assert_eq!(demangle(cpp), "node::Environment::RunTimers");
        let rust = "_ZN3std2io5stdio6_print17h0123456789abcdefE";
        assert_eq!(demangle(rust), "std::io::stdio::_print");
        assert_eq!(demangle("_Z!"), "_Z!");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle(&"é".repeat(500)), "é".repeat(MAX_NAME / 2 - 2) + "…");
    }
}
