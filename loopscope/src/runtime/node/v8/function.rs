//! What a SharedFunctionInfo says: a function's name, script, extent and bytecode.

use std::ops::RangeInclusive;

use super::heap::{Heap, Tagged};
use super::layout::Kind;
use super::script::{Place, Scripts};
use crate::record::{Frame, Language};
use crate::stack::native::MAX_NAME;

pub const SHARED_DATA: u64 = 8;
/// In what a function has in place of bytecode until it first runs.
const UNCOMPILED_NAME: u64 = 8;
const UNCOMPILED_START: u64 = 16;
const DEBUG_INFO_SCRIPT: u64 = 24;
pub const SCOPE_LOCAL_COUNT: u64 = 2;
/// From this many context locals, a ScopeInfo keeps their names in one hash table.
pub const MANY_LOCALS: u64 = 75;
/// So many functions before one are searched for those that it is written in, and so many are kept.
const MOST_SEARCHED: u32 = 64;
const MOST_ENCLOSING: usize = 3;

pub struct Function {
    /// Empty if it has none.
    pub name: String,
    pub script: Tagged,
    /// Its part of the script's source.
    pub extent: RangeInclusive<u64>,
    /// A script numbers its functions in the order in which they begin. Its own code is 0.
    pub id: u32,
}

impl Function {
    /// `None` for a builtin, and for anything that its script does not list.
    pub fn read(heap: &Heap, shared: Tagged) -> Option<Self> {
        let script = script_of(heap, shared)?;
        let id = heap.u32(shared, heap.layout.shared_id)?;
        if heap.element(heap.field(script, heap.layout.script_functions)?, id.into())? != shared {
            return None;
        }
        let scope = heap.expect(heap.field(shared, heap.layout.shared_name)?, Kind::ScopeInfo)?;
        let (name, extent) = read_scope(heap, scope)?;
        Some(Self { name, script, extent, id })
    }

    /// The functions that it is written in, from the innermost to the first that has a name. One that
    /// begins with the script is a module's wrapper.
    pub fn enclosing(&self, heap: &Heap) -> Vec<Self> {
        let all = heap.field(self.script, heap.layout.script_functions);
        let ids = (self.id.saturating_sub(MOST_SEARCHED).max(1)..self.id).rev();
        let earlier = ids.filter_map(|id| Self::read(heap, heap.element(all?, id.into())?));
        let holds_it = |it: &Self| *it.extent.start() > 0 && it.extent.end() >= self.extent.end();
        let mut found = Vec::new();
        for function in earlier.filter(holds_it).take(MOST_ENCLOSING) {
            let has_name = !function.name.is_empty();
            found.push(function);
            if has_name {
                break;
            }
        }
        found
    }
}

/// A frame at the place where a script's function begins, whether or not that has ever run.
pub fn definition(heap: &Heap, scripts: &mut Scripts, shared: Tagged) -> Option<Frame> {
    let uncompiled = || {
        let data = heap.expect(heap.field(shared, SHARED_DATA)?, Kind::Uncompiled)?;
        let names =
            [heap.field(shared, heap.layout.shared_name), heap.field(data, UNCOMPILED_NAME)];
        let mut names = names.into_iter().filter_map(|it| heap.text(it?, MAX_NAME));
        let start = heap.u32(data, UNCOMPILED_START)?.into();
        Some((names.find(|it| !it.is_empty()).unwrap_or_default(), start))
    };
    let compiled = Function::read(heap, shared).map(|it| (it.name, *it.extent.start()));
    let (name, start) = compiled.or_else(uncompiled)?;
    let Place { file, lines_and_columns: [defined_at, ..], loaded } =
        scripts.place(heap, script_of(heap, shared)?, [Some(start), None, None])?;
    let (line, column) = defined_at.unzip();
    let (function, language) = (Some(or_anonymous(name)), Language::Javascript);
    Some(Frame { function, file, line, column, language, defined_at, loaded, ..Frame::default() })
}

pub fn or_anonymous(name: String) -> String {
    if name.is_empty() { "(anonymous)".into() } else { name }
}

pub fn script_of(heap: &Heap, shared: Tagged) -> Option<Tagged> {
    let script = heap.field(heap.expect(shared, Kind::Shared)?, heap.layout.shared_script)?;
    match heap.kind(script)? {
        Kind::Script => Some(script),
        Kind::DebugInfo => heap.expect(heap.field(script, DEBUG_INFO_SCRIPT)?, Kind::Script),
        _ => None,
    }
}

/// The name of a function that V8 or Node implements, such as `forEach`.
pub fn builtin_name(heap: &Heap, shared: Tagged) -> Option<String> {
    let script = heap.field(heap.expect(shared, Kind::Shared)?, heap.layout.shared_script)?;
    heap.expect(script, Kind::Oddball)?;
    Some(heap.text(heap.field(shared, heap.layout.shared_name)?, MAX_NAME).unwrap_or_default())
}

/// No constant locates the name, so the fields before it are told by their types.
fn read_scope(heap: &Heap, scope: Tagged) -> Option<(String, RangeInclusive<u64>)> {
    let get = |index: u64| heap.field(scope, 8 + 8 * index);
    let is_smi = |index| Some(get(index)?.smi().is_some());
    let locals = get(SCOPE_LOCAL_COUNT)?.index()?;
    let mut at = heap.layout.scope_first_variable;
    // A module's count of variables.
    if is_smi(at)? && (locals > 0 || !is_smi(at + 1)?) {
        at += 1;
    }
    at += if locals < MANY_LOCALS { 2 * locals } else { locals + 1 };
    // A string that is being moved must not be taken for a missing name.
    let text = |value: Tagged| match value.smi().is_some() || heap.kind(value)? == Kind::Oddball {
        true => Some(String::new()),
        false => heap.text(value, MAX_NAME),
    };
    let mut name = text(get(at)?)?;
    get(at + 1)?.smi()?;
    at += 2;
    // The name that the parser inferred from an assignment.
    if matches!(heap.kind(get(at)?), Some(Kind::String | Kind::Oddball)) {
        if name.is_empty() {
            name = text(get(at)?)?;
        }
        at += 1;
    }
    let extent = if heap.layout.major >= 13 { SCOPE_LOCAL_COUNT + 1 } else { at };
    let (start, end) = (get(extent)?.index()?, get(extent + 1)?.index()?);
    (start <= end).then_some((name, start..=end))
}

/// The function's bytecode, which baseline code or a profiler's data may stand in front of.
pub fn bytecode_of(heap: &Heap, shared: Tagged) -> Option<Tagged> {
    let mut data = heap.field(heap.expect(shared, Kind::Shared)?, SHARED_DATA)?;
    for _ in 0..4 {
        data = match heap.kind(data)? {
            Kind::Bytecode => return Some(data),
            Kind::Code => heap.field(data, heap.layout.code_data)?,
            Kind::Wrapper => heap.unwrapped(data)?,
            _ => return None,
        };
    }
    None
}
