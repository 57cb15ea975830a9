//! Where one build of V8 keeps what. Most of it comes from the build's own `v8dbg_*` constants; the
//! rest is known by version.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::process::Elf;

/// The V8 of Node 18, 20, 22, 24 and 26. Odd releases share these majors, but not their layouts.
const KNOWN: [(u32, u32); 5] = [(10, 2), (11, 3), (12, 4), (13, 6), (14, 6)];
/// Those of Deno whose fields are as `UNDESCRIBED` has them.
const LEARNABLE: RangeInclusive<(u32, u32)> = (14, 9)..=(15, 8);
/// In place of the `v8dbg_*` constants. The numbers of most types are left to be learnt.
const UNDESCRIBED: [(&str, u32); 15] = [
    ("type_Oddball", 131),
    ("type_JSFunction", 2064),
    ("class_JSFunction__shared", 32),
    ("class_SharedFunctionInfo__name_or_scope_info", 24),
    ("class_SharedFunctionInfo__script", 40),
    ("class_SharedFunctionInfo__flags", 56),
    ("scopeinfo_idx_first_vars", 5),
    ("class_BytecodeArray__data", 64),
    ("class_InstructionStream__instruction_start", 32),
    ("class_Code__instruction_size", 56),
    ("class_Code__flags", 52),
    ("CodeKindBaseline", 11),
    ("DeoptimizationDataLiteralArrayIndex", 3),
    ("DeoptimizationDataInliningPositionsIndex", 8),
    ("LastJSFunctionType", 2081),
];
pub const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    pub fn of(elf: &Elf) -> Option<Self> {
        let part =
            |name| constant(elf, elf.symbol(&format!("_ZN2v88internal7Version6{name}_E"))?.address);
        Some(Self { major: part("major")?, minor: part("minor")? })
    }

    /// That of the `v8` crate's builds, which have no symbols.
    pub fn in_text(elf: &Elf) -> Option<Self> {
        let text = elf.version_before("-rusty")?;
        let mut parts = text.split('.').map(|it| it.parse().ok());
        Some(Self { major: parts.next()??, minor: parts.next()?? })
    }

    pub fn is_known(self) -> bool {
        KNOWN.contains(&(self.major, self.minor))
    }
}

/// Where a JSFunction keeps its SharedFunctionInfo. Pointer compression would halve it.
pub fn shared_offset(elf: &Elf) -> Option<u32> {
    let symbol = elf.symbol("v8dbg_class_JSFunction__shared__SharedFunctionInfo")?;
    constant(elf, symbol.address).filter(|offset| [24, 32].contains(offset))
}

/// Looks up the `v8dbg_*` constants, without the last part of a field's or a type's name, which
/// changes between versions.
pub fn constants(elf: &Elf) -> impl Fn(&str) -> Option<u32> {
    let addresses = elf.symbols_with_prefix("v8dbg_").into_iter().filter_map(|(name, symbol)| {
        let name = name.strip_prefix("v8dbg_")?;
        let stem = name.rsplit_once("__").map_or(name, |(stem, _)| stem);
        Some((stem.to_owned(), symbol.address))
    });
    let addresses: HashMap<_, _> = addresses.collect();
    move |name| constant(elf, *addresses.get(name)?)
}

pub fn bytecode_sizes(elf: &Elf) -> Vec<u8> {
    let sizes = elf.symbol(BYTECODE_SIZES).filter(|symbol| symbol.size <= 3 * 256);
    sizes.and_then(|symbol| elf.read(symbol.address, symbol.size as usize)).unwrap_or_default()
}

/// A constant of 0 has no bytes in the file.
fn constant(elf: &Elf, address: u64) -> Option<u32> {
    match elf.read(address, 4) {
        Some(bytes) => Some(u32::from_le_bytes(bytes.try_into().ok()?)),
        None => elf.bss().contains(&address).then_some(0),
    }
}

/// The types of object that the reader tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The microtask that makes one promise follow another.
    Adoption,
    Array,
    AsyncFunction,
    AsyncGenerator,
    AwaitContext,
    Bound,
    Bytecode,
    Bytes,
    Capability,
    /// It holds a context's variable in its first field.
    Cell,
    Code,
    /// A program's `Map`.
    Collection,
    /// That of a call or of a block.
    Context,
    DebugInfo,
    /// A fixed array, of strong or weak references.
    Elements,
    Function,
    GeneratorRequest,
    GlobalContext,
    Instructions,
    /// What V8 calls a map: the type and shape of an object.
    Map,
    ModuleContext,
    /// One that is no small integer.
    Number,
    /// Any other object of a program.
    Object,
    Oddball,
    Promise,
    Reaction,
    RegExp,
    ScopeInfo,
    Script,
    Shared,
    String,
    Symbol,
    /// What a function has in place of bytecode until it first runs.
    Uncompiled,
    /// It stands for the object in its first field.
    Wrapper,
}

const KINDS: [(&str, Kind); 37] = [
    ("BytecodeArray", Kind::Bytecode),
    ("ByteArray", Kind::Bytes),
    ("TrustedByteArray", Kind::Bytes),
    ("Code", Kind::Code),
    ("DebugInfo", Kind::DebugInfo),
    ("FixedArray", Kind::Elements),
    ("WeakFixedArray", Kind::Elements),
    ("ProtectedFixedArray", Kind::Elements),
    ("TrustedFixedArray", Kind::Elements),
    ("TrustedWeakFixedArray", Kind::Elements),
    ("InstructionStream", Kind::Instructions),
    ("Map", Kind::Map),
    ("Oddball", Kind::Oddball),
    ("ScopeInfo", Kind::ScopeInfo),
    ("Script", Kind::Script),
    ("SharedFunctionInfo", Kind::Shared),
    ("CodeDataContainer", Kind::Wrapper),
    ("InterpreterData", Kind::Wrapper),
    ("SharedFunctionInfoWrapper", Kind::Wrapper),
    ("PromiseResolveThenableJobTask", Kind::Adoption),
    ("JSArray", Kind::Array),
    ("JSAsyncFunctionObject", Kind::AsyncFunction),
    ("JSAsyncGeneratorObject", Kind::AsyncGenerator),
    ("JSBoundFunction", Kind::Bound),
    ("PromiseCapability", Kind::Capability),
    ("ContextCell", Kind::Cell),
    ("JSMap", Kind::Collection),
    ("AsyncGeneratorRequest", Kind::GeneratorRequest),
    ("JSPromise", Kind::Promise),
    ("PromiseReaction", Kind::Reaction),
    ("JSRegExp", Kind::RegExp),
    ("Symbol", Kind::Symbol),
    ("HeapNumber", Kind::Number),
    ("UncompiledDataWithPreparseData", Kind::Uncompiled),
    ("UncompiledDataWithPreparseDataAndJob", Kind::Uncompiled),
    ("UncompiledDataWithoutPreparseData", Kind::Uncompiled),
    ("UncompiledDataWithoutPreparseDataWithJob", Kind::Uncompiled),
];

/// By their distance from `FirstContextType`: await, block, catch, function, module, native, script.
const CONTEXTS: [(u64, Kind); 7] = [
    (0, Kind::AwaitContext),
    (1, Kind::Context),
    (2, Kind::Context),
    (5, Kind::Context),
    (6, Kind::ModuleContext),
    (7, Kind::GlobalContext),
    (8, Kind::GlobalContext),
];
/// `JS_SPECIAL_API_OBJECT_TYPE`, which V8's public header fixes. Proxies and the global object lie below.
const FIRST_OBJECT_TYPE: u64 = 0x410;

/// Some bits of a word.
#[derive(Debug)]
pub struct Bits(u64);

impl Bits {
    pub fn of(&self, word: u64) -> u64 {
        (word & self.0).checked_shr(self.0.trailing_zeros()).unwrap_or(0)
    }
}

/// What it takes to read a program's own values, beyond its frames.
#[derive(Debug)]
pub struct ObjectLayout {
    /// In a map's flags.
    pub dictionary_shift: u64,
    pub own_descriptors: Bits,
    pub first_descriptor: u64,
    /// In a property's details.
    pub accessor_mask: u64,
    pub no_field_mask: u64,
    pub field_index: Bits,
    /// The index in a dictionary's array.
    pub first_entry: u64,
    pub function_context: u64,
    /// In a SharedFunctionInfo.
    pub parameter_count: u64,
}

impl ObjectLayout {
    fn of(get: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        Some(Self {
            dictionary_shift: get("bit_field3_is_dictionary_map_shift").filter(|&it| it < 32)?,
            own_descriptors: Bits(get("bit_field3_number_of_own_descriptors_mask")?),
            first_descriptor: get("class_DescriptorArray__header_size")?,
            accessor_mask: get("prop_kind_mask")?,
            no_field_mask: get("prop_location_mask")?,
            field_index: Bits(get("prop_index_mask")?),
            first_entry: get("namedictionary_prefix_start_index")?
                + get("namedictionaryshape_prefix_size")?,
            function_context: get("class_JSFunction__context")?,
            parameter_count: get("class_SharedFunctionInfo__internal_formal_parameter_count")?,
        })
    }
}

/// Offsets are in bytes from the start of an object. All fit in 32 bits.
#[derive(Debug)]
pub struct Layout {
    pub major: u32,
    /// The build has no symbols or unwind tables, and compiles TypeScript as it loads it.
    pub is_denos: bool,
    kinds: Vec<(u64, Kind)>,
    function_types: RangeInclusive<u64>,
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    /// The function's index in its script's list.
    pub shared_id: u64,
    pub script_functions: u64,
    /// The index of the first field of a ScopeInfo that not every one has.
    pub scope_first_variable: u64,
    pub bytecode_data: u64,
    pub bytecode_positions: u64,
    /// How many bits of each step in a position table are flags.
    pub position_flags: u32,
    /// Three rows, for the three widths of operand. Empty if the build is stripped of them.
    pub bytecode_sizes: Vec<u8>,
    /// From the header to the first instruction.
    pub code_header: u64,
    pub code_size: u64,
    pub code_flags: u64,
    /// Deoptimisation data, or the bytecode of baseline code. The position table follows.
    pub code_data: u64,
    pub baseline_kind: u64,
    /// Indices into deoptimisation data.
    pub deopt_literals: u64,
    pub deopt_inlinings: u64,
    /// How many more opcodes its translations have than those of V8 15.0.
    pub added_opcodes: u8,
    /// From V8 14.9 on, each entry of TurboFan's table of calls says how it differs from the last.
    pub has_safepoint_steps: bool,
    /// The words that mark these kinds of frame.
    pub regexp_marker: Option<u64>,
    pub wasm_marker: Option<u64>,
    pub objects: Option<ObjectLayout>,
}

impl Layout {
    /// Processes that run the same build share one layout.
    pub fn shared(elf: &Elf) -> Option<Arc<Self>> {
        let read = || Self::of(Version::of(elf)?.major, constants(elf), bytecode_sizes(elf));
        elf.decoded(|| read().map(Arc::new))
    }

    pub fn of_deno(Version { major, minor }: Version) -> Option<Self> {
        let constant = |name: &str| UNDESCRIBED.iter().find(|it| it.0 == name).map(|it| it.1);
        let layout = Self::of(major, constant, Vec::new())?;
        let added_opcodes = if (major, minor) > (15, 0) { 2 } else { 0 };
        let layout = Self {
            is_denos: true,
            position_flags: 2,
            script_functions: 96,
            added_opcodes,
            has_safepoint_steps: true,
            ..layout
        };
        LEARNABLE.contains(&(major, minor)).then_some(layout)
    }

    pub fn of(
        major: u32,
        constant: impl Fn(&str) -> Option<u32>,
        bytecode_sizes: Vec<u8>,
    ) -> Option<Self> {
        let get = |name: &str| constant(name).map(u64::from);
        let kind = |&(name, kind)| Some((get(&format!("type_{name}"))?, kind));
        let context = |&(distance, kind)| Some((get("FirstContextType")? + distance, kind));
        let first_function = get("type_JSFunction")?;
        Some(Self {
            major,
            is_denos: false,
            script_functions: 88,
            kinds: KINDS
                .iter()
                .filter_map(kind)
                .chain(CONTEXTS.iter().filter_map(context))
                .collect(),
            function_types: first_function
                ..=get("LastJSFunctionType").unwrap_or(first_function + 15),
            function_shared: get("class_JSFunction__shared")?,
            shared_name: get("class_SharedFunctionInfo__name_or_scope_info")?,
            shared_script: get("class_SharedFunctionInfo__script")
                .or_else(|| get("class_SharedFunctionInfo__script_or_debug_info"))?,
            shared_id: get("class_SharedFunctionInfo__flags")? + 4,
            scope_first_variable: get("scopeinfo_idx_first_vars")?,
            bytecode_data: get("class_BytecodeArray__data")?,
            bytecode_positions: if major < 12 { 32 } else { 24 },
            position_flags: (major >= 14).into(),
            bytecode_sizes,
            code_header: get("class_InstructionStream__instruction_start")
                .or_else(|| get("class_Code__instruction_start"))?,
            code_size: get("class_Code__instruction_size").unwrap_or(56),
            code_flags: get("class_Code__flags").unwrap_or(48),
            code_data: if major < 12 { 16 } else { 8 },
            baseline_kind: get("CodeKindBaseline")?,
            deopt_literals: get("DeoptimizationDataLiteralArrayIndex").unwrap_or(2),
            deopt_inlinings: get("DeoptimizationDataInliningPositionsIndex").unwrap_or(7),
            added_opcodes: 0,
            has_safepoint_steps: false,
            regexp_marker: get("frametype_IrregexpFrame").map(|number| 2 * number),
            wasm_marker: get("frametype_WasmFrame").map(|number| 2 * number),
            objects: ObjectLayout::of(get),
        })
    }

    pub fn knows(&self, kind: Kind) -> bool {
        self.kinds.iter().any(|it| it.1 == kind)
    }

    /// A type that is known stays what it is. A hostile heap cannot make the list long.
    pub fn learn(&mut self, instance_type: u16, kind: Kind) {
        if self.kind_of(instance_type).is_none() && self.kinds.len() < KINDS.len() {
            self.kinds.push((instance_type.into(), kind));
        }
    }

    pub fn kind_of(&self, instance_type: u16) -> Option<Kind> {
        let number = u64::from(instance_type);
        if number < 128 {
            Some(Kind::String)
        } else if self.function_types.contains(&number) {
            Some(Kind::Function)
        } else {
            let listed = self.kinds.iter().find(|&&(known, _)| known == number);
            listed.map(|&(_, kind)| kind).or((number >= FIRST_OBJECT_TYPE).then_some(Kind::Object))
        }
    }
}
