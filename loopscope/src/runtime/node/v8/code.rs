//! Finds the compiled code around a pc, and the functions and positions that the pc stands for.

use super::deopt;
use super::function::bytecode_of;
use super::heap::{Heap, Tagged};
use super::layout::Kind;
use super::positions::{self, Numbers, Position};
use crate::cpu::HOST;

const ALIGNMENT: u64 = HOST.v8_code_alignment;
const MAX_CODE_BYTES: u64 = 512 << 10;
pub const MAX_INLINING: usize = 64;

// From V8 11, instructions and the Code that describes them are two objects.
pub const INSTRUCTIONS_CODE: u64 = 8;
pub const CODE_INSTRUCTIONS: u64 = 32;

const DEOPT_INLINED_COUNT: u64 = 1;
const INLINING_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// The only other code that V8 compiles into its heap is for regular expressions and stubs.
    Other,
    Baseline,
    Maglev,
    TurboFan,
}

/// A function, and where in its script it is executing.
#[derive(Clone, Copy)]
pub struct Site {
    pub shared: Tagged,
    pub position: Option<u64>,
    /// If there is one, execution is somewhere between this and `position`.
    pub since: Option<u64>,
}

impl Site {
    pub fn new(shared: Tagged, position: Option<u64>) -> Self {
        Self { shared, position, since: None }
    }
}

/// The calls that one machine frame stands for.
pub struct Sites {
    /// Innermost first; all but the last were inlined.
    pub sites: Vec<Site>,
    /// An inlined function may be running inside the first.
    pub is_partial: bool,
}

impl From<Site> for Sites {
    fn from(site: Site) -> Self {
        Self { sites: vec![site], is_partial: false }
    }
}

#[derive(PartialEq)]
pub struct Code {
    pub tier: Tier,
    pub start: u64,
    pub size: u64,
    /// Deoptimisation data, or the bytecode of baseline code.
    pub data: Tagged,
    table: Tagged,
}

/// Each address before `pc` at which its code may start, with the header that this would have.
pub fn headers_before(heap: &Heap, pc: u64) -> impl Iterator<Item = (u64, Tagged)> {
    (0..MAX_CODE_BYTES / ALIGNMENT).map_while(move |back| {
        let start = (pc & !(ALIGNMENT - 1)).checked_sub(back * ALIGNMENT)?;
        let header = Tagged(start.checked_sub(heap.layout.code_header)? + 1);
        heap.field(header, 0).map(|_| (start, header))
    })
}

impl Code {
    /// Scans back from `pc` for the header.
    pub fn around(heap: &Heap, pc: u64) -> Option<Self> {
        let layout = heap.layout;
        let is_split = layout.major >= 11;
        let wanted = if is_split { Kind::Instructions } else { Kind::Code };
        let (start, header) =
            headers_before(heap, pc).find(|&(_, header)| heap.kind(header) == Some(wanted))?;
        let code = if is_split {
            let code = heap.expect(heap.field(header, INSTRUCTIONS_CODE)?, Kind::Code)?;
            (heap.field(code, CODE_INSTRUCTIONS)? == header).then_some(code)?
        } else {
            header
        };
        let size = heap.u32(code, layout.code_size)?.into();
        let kind = u64::from(heap.u32(code, layout.code_flags)? & 15);
        let tier = match kind.checked_sub(layout.baseline_kind) {
            None => Tier::Other,
            Some(0) => Tier::Baseline,
            Some(1) => Tier::Maglev,
            Some(2) => Tier::TurboFan,
            Some(_) => return None,
        };
        let data = heap.field(code, layout.code_data)?;
        let table = heap.field(code, layout.code_data + 8)?;
        (pc - start <= size).then_some(Self { tier, start, size, data, table })
    }

    pub fn belongs_to(&self, heap: &Heap, shared: Tagged) -> bool {
        match self.tier {
            Tier::Other => false,
            Tier::Baseline => {
                bytecode_of(heap, shared).is_some_and(|own| Some(own) == heap.unwrapped(self.data))
            }
            Tier::Maglev | Tier::TurboFan => self.owner(heap) == Some(shared),
        }
    }

    /// The function that optimised code was compiled for.
    pub fn owner(&self, heap: &Heap) -> Option<Tagged> {
        matches!(self.tier, Tier::Maglev | Tier::TurboFan).then_some(())?;
        heap.unwrapped(heap.element(self.data, heap.layout.deopt_inlinings.checked_sub(1)?)?)
    }

    /// One of the functions that optimised code refers to.
    pub fn literal(&self, heap: &Heap, index: u64) -> Option<Tagged> {
        heap.unwrapped(heap.element(heap.element(self.data, heap.layout.deopt_literals)?, index)?)
    }

    /// What `pc` stands for in this code, which belongs to `owner`.
    pub fn sites(&self, heap: &Heap, owner: Tagged, pc: u64, is_return_address: bool) -> Sites {
        let (offset, back) = (pc - self.start, i64::from(is_return_address));
        if self.tier == Tier::Baseline {
            let position = self.baseline_position(heap, offset.cast_signed() - back);
            return Site::new(owner, position).into();
        }
        let safepoints = deopt::safepoints(heap, self).unwrap_or_default();
        let call = (safepoints.iter().filter(|_| is_return_address))
            .find(|it| it.returns_to == offset || it.trampoline == Some(offset));
        let offset = call.map_or(offset, |it| it.returns_to);
        let sites = match self.tier {
            Tier::Maglev => deopt::in_maglev(heap, self, &safepoints, offset, call),
            // Deno keeps no table for most of its code.
            _ => (call.filter(|_| heap.layout.is_denos))
                .and_then(|call| deopt::at_call(heap, self, call))
                .or_else(|| self.inlined_sites(heap, owner, offset.cast_signed() - back)),
        };
        let is_owners = |found: &Sites| found.sites.last().is_some_and(|site| site.shared == owner);
        sites.filter(is_owners).unwrap_or_else(|| {
            let inlined = heap.element(self.data, DEOPT_INLINED_COUNT).and_then(Tagged::smi);
            Sites { is_partial: inlined != Some(0), ..Site::new(owner, None).into() }
        })
    }

    /// The table holds the size of the prologue, and then of the machine code of each bytecode.
    fn baseline_position(&self, heap: &Heap, offset: i64) -> Option<u64> {
        let (offset, array) = (u64::try_from(offset).ok()?, heap.unwrapped(self.data)?);
        let bytecode = heap.table(array.at(heap.layout.bytecode_data), heap.length(array)?)?;
        let sizes = &heap.layout.bytecode_sizes;
        let size = |row: usize, at: usize| {
            sizes.get(row * (sizes.len() / 3) + usize::from(*bytecode.get(at)?)).copied()
        };
        let table = heap.bytes(self.table)?;
        let mut lengths = Numbers(&table);
        let (mut end, mut at) = (lengths.next()?, 0);
        if offset < end {
            return positions::in_bytecode(heap, array, -1);
        }
        loop {
            end = end.checked_add(lengths.next()?)?;
            if offset < end {
                return positions::in_bytecode(heap, array, at as i64);
            }
            at += match *bytecode.get(at)? {
                prefix @ 0..4 => 1 + usize::from(size(1 + usize::from(prefix & 1), at + 1)?),
                _ => size(0, at)?.into(),
            };
        }
    }

    fn inlined_sites(&self, heap: &Heap, owner: Tagged, offset: i64) -> Option<Sites> {
        let mut position = positions::look_up(heap, self.table, offset)?;
        let (mut sites, mut inlinings) = (Vec::new(), Vec::new());
        while let Some(id) = position.inlining() {
            if sites.is_empty() {
                inlinings = heap.bytes(heap.element(self.data, heap.layout.deopt_inlinings)?)?;
            }
            // The position of the call, and the function's index among the literals.
            let (call, rest) = inlinings.get(id * INLINING_BYTES..)?.split_first_chunk()?;
            let shared = match u64::try_from(i32::from_le_bytes(*rest.first_chunk()?)) {
                Ok(index) => self.literal(heap, index)?,
                Err(_) => owner,
            };
            sites.push(Site::new(shared, position.in_script()));
            position = (sites.len() < MAX_INLINING).then(|| Position(u64::from_le_bytes(*call)))?;
        }
        sites.push(Site::new(owner, position.in_script()));
        Some(Sites { sites, is_partial: false })
    }
}
