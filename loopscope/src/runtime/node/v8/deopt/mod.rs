//! Positions in optimised code whose position table is missing or unreliable. They come from the
//! points where the code can be deoptimised: each describes the interpreter frames to go on with.

mod safepoints;

use std::collections::HashMap;

use self::safepoints::Safepoint;
pub use self::safepoints::safepoints;
use super::code::{Code, MAX_INLINING, Site, Sites};
use super::function::bytecode_of;
use super::heap::Heap;
use super::positions::{self, Numbers};
use crate::cpu::HOST;

// Indices into deoptimisation data. Each point takes three elements.
const TRANSLATIONS: u64 = 0;
const EAGER_COUNT: u64 = 10;
const POINT_TRANSLATION: u64 = 13;
const POINT_EXIT: u64 = 14;
const MAX_POINTS: u64 = 8192;

/// How many operands each opcode of a translation has, in V8 13.6 to 15.0.
const OPERANDS: [u8; REPEAT as usize] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2,
];
const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
const LAST_JS_FRAME: u8 = 3;
const BEGIN: [u8; 2] = [14, 15];
/// Those that later versions add lie from here on, and have one operand as this does.
const FIRST_MOVED: u8 = 20;
/// Repeats operations of an earlier translation. Higher opcodes hold the count themselves.
const REPEAT: u8 = 44;

/// What a call stands for.
pub fn at_call(heap: &Heap, code: &Code, call: &Safepoint) -> Option<Sites> {
    let translations = heap.bytes(heap.element(code.data, TRANSLATIONS)?)?;
    let mut sites = sites_of_point(heap, code, &translations, call.deopt_index)?;
    sites.reverse();
    Some(Sites { sites, is_partial: false })
}

/// `call` is the one that returns to `offset`, if that is a return address.
pub fn in_maglev(
    heap: &Heap,
    code: &Code,
    safepoints: &[Safepoint],
    offset: u64,
    call: Option<&Safepoint>,
) -> Option<Sites> {
    if heap.layout.major < 13 {
        heap.met_early_maglev.set(true);
        return None;
    }
    if let Some(call) = call {
        return at_call(heap, code, call);
    }

    // Anywhere else, only what the points on both sides agree on is known.
    let translations = heap.bytes(heap.element(code.data, TRANSLATIONS)?)?;
    let sites_at = |point| sites_of_point(heap, code, &translations, point);
    let mut points_by_offset: Vec<_> =
        safepoints.iter().map(|point| (point.returns_to, point.deopt_index)).collect();
    points_by_offset.extend(checks(heap, code)?);
    let before = sites_at(points_by_offset.iter().filter(|&&(at, _)| at <= offset).max()?.1)?;
    let after = sites_at(points_by_offset.iter().filter(|&&(at, _)| at > offset).min()?.1)?;
    let mut sites = Vec::new();
    for (before, after) in before.iter().zip(&after).take_while(|(a, b)| a.shared == b.shared) {
        let position = before.position.and(after.position);
        sites.push(Site { shared: after.shared, position, since: before.position });
        if before.position != after.position {
            break;
        }
    }
    sites.reverse();
    Some(Sites { is_partial: sites.len() < before.len().max(after.len()), sites })
}

/// The end of each conditional jump that deoptimises the code, with the point that it jumps to.
fn checks(heap: &Heap, code: &Code) -> Option<Vec<(u64, u64)>> {
    let count = heap.element(code.data, EAGER_COUNT)?.index()?.min(MAX_POINTS);
    let exit = |point| Some((heap.element(code.data, POINT_EXIT + 3 * point)?.index()?, point));
    let exits: HashMap<_, _> = (0..count).map(exit).collect::<Option<_>>()?;
    let jumps = (HOST.far_branches)(&heap.table(code.start, code.size)?).into_iter();
    Some(jumps.filter_map(|(end, target)| Some((end, *exits.get(&target)?))).collect())
}

/// Outermost first.
fn sites_of_point(heap: &Heap, code: &Code, translations: &[u8], point: u64) -> Option<Vec<Site>> {
    let at = heap.element(code.data, POINT_TRANSLATION + 3 * point)?.index()?;
    let operations = translation(translations, at as usize, heap.layout.added_opcodes, true)?;
    let frames = operations.iter().filter(|step| INTERPRETED_FRAMES.contains(&step.opcode));
    let sites = frames.map(|&Operation { operands: [offset, literal], .. }| {
        let shared = code.literal(heap, signed(literal).try_into().ok()?)?;
        let bytecode = bytecode_of(heap, shared);
        let position = bytecode.and_then(|code| positions::in_bytecode(heap, code, signed(offset)));
        Some(Site::new(shared, position))
    });
    sites.collect()
}

#[derive(Clone, Copy)]
struct Operation {
    opcode: u8,
    /// The first two.
    operands: [u64; 2],
}

fn translation(bytes: &[u8], at: usize, added: u8, may_have_basis: bool) -> Option<Vec<Operation>> {
    let mut numbers = Numbers(bytes.get(at..)?);
    numbers.byte().filter(|opcode| BEGIN.contains(opcode))?;
    let (back, _, js_frames) = (numbers.next()?, numbers.next()?, signed(numbers.next()?));
    let basis = match back {
        0 => Vec::new(),
        _ if may_have_basis => translation(bytes, at.checked_sub(back as usize)?, added, false)?,
        _ => return None,
    };
    let mut operations = Vec::new();
    while let Some(opcode) = numbers.byte().filter(|opcode| !BEGIN.contains(opcode)) {
        let opcode = opcode.saturating_sub(added).max(opcode.min(FIRST_MOVED));
        if let Some(&count) = OPERANDS.get(usize::from(opcode)) {
            let mut operands = [0; 6];
            for operand in operands.iter_mut().take(count.into()) {
                *operand = numbers.next()?;
            }
            operations.push(Operation { opcode, operands: [operands[0], operands[1]] });
        } else {
            let count = match opcode {
                REPEAT => numbers.next()? as usize,
                _ => usize::from(opcode - REPEAT - 1),
            };
            operations.extend(basis.get(operations.len()..)?.get(..count)?);
        }
        if operations.len() > usize::from(u16::MAX) {
            return None;
        }
    }
    let found = operations.iter().filter(|step| step.opcode <= LAST_JS_FRAME).count();
    (found as i64 == js_frames && found <= MAX_INLINING).then_some(operations)
}

/// The lowest bit is the sign.
fn signed(number: u64) -> i64 {
    let magnitude = (number >> 1).cast_signed();
    if number & 1 == 0 { magnitude } else { -magnitude }
}
