//! Copies the current thread's stack, and walks V8's frames in it.

use loopscope_common::cpu::{RED_ZONE, V8_ENTRY_LAST_EXIT};
use loopscope_common::opaque;
use loopscope_common::wire::{PAGE_SIZE, SAVED_FRAMES, STACK_PAGES, Sample, SavedFrame};

use crate::kernel::{read_user, read_user_into};

/// The words around a frame pointer, as a `SavedFrame` has them.
pub type FrameWords = [u64; 8];

const OFFSET_WORD: usize = 0;
const ARGUMENTS_WORD: usize = 2;
const FUNCTION_WORD: usize = 3;
const EXIT_SP_WORD: usize = 3;
const MARKER_WORD: usize = 4;
const CALLER_FP_WORD: usize = 5;
const RETURN_WORD: usize = 6;
/// An entry frame keeps the frame pointer of the JavaScript that called out to native code.
const ENTRY_MARKERS: [u64; 2] = [2, 4];
/// How many native frames may lie between a system call and the script that made it.
const NATIVE_FRAMES: usize = 24;
/// How many callers are checked to confirm an exit frame, unless an entry frame comes first. A
/// power of two.
const CHECKED_CALLERS: u64 = 16;

/// The address of the first page of a stack that is worth copying.
#[inline(always)]
pub fn first_page(sp: u64) -> u64 {
    // The page below is there only if the thread has used it.
    let lowest = sp.wrapping_sub(RED_ZONE);
    opaque(read_user::<u8>(lowest).map_or(sp, |_| lowest)) & !(PAGE_SIZE as u64 - 1)
}

/// Gives the number of pages.
#[inline(always)]
pub fn copy_stack(sample: &mut Sample) -> usize {
    sample.head.stack_base = first_page(sample.head.registers.sp);
    let pages = copy_pages(&mut sample.stack, sample.head.stack_base, STACK_PAGES as u64);
    sample.head.stack_len = pages.wrapping_mul(PAGE_SIZE) as u32;
    pages
}

/// Copies up to `most` pages, and gives the number up to the last that is there. The stack may end
/// sooner, and a page of a large buffer that was never used is missing, and reads as zeros.
#[inline(always)]
pub fn copy_pages<const N: usize>(into: &mut [[u8; PAGE_SIZE]; N], base: u64, most: u64) -> usize {
    let mut count = 0;
    for (index, page) in (0..most).zip(into) {
        let address = base.wrapping_add(index * PAGE_SIZE as u64);
        count = opaque(read_user_into(page, address).map_or(count, |()| index + 1));
    }
    count as usize
}

#[inline(always)]
pub fn save_frames(sample: &mut Sample, mut fp: u64, shared_offset: u64) -> Option<()> {
    for index in 0..SAVED_FRAMES {
        let frame = sample.frames.get_mut(index)?;
        save_frame(frame, fp, shared_offset)?;
        sample.head.frames_len = index as u32 + 1;
        fp = caller(&frame.words, fp)?;
    }
    Some(())
}

#[inline(always)]
pub fn save_frame(frame: &mut SavedFrame, fp: u64, shared_offset: u64) -> Option<()> {
    read_frame(&mut frame.words, fp)?;
    frame.fp = fp;
    // The agent checks what this read finds.
    let _ = read_user_into(&mut frame.shared, shared_field(&frame.words, shared_offset));
    Some(())
}

#[inline(always)]
pub fn read_frame(words: &mut FrameWords, fp: u64) -> Option<()> {
    read_user_into(words, fp.wrapping_sub(SavedFrame::BELOW))
}

/// A tagged pointer is one more than the address.
#[inline(always)]
fn shared_field(words: &FrameWords, shared_offset: u64) -> u64 {
    words[FUNCTION_WORD].wrapping_add(shared_offset).wrapping_sub(1)
}

#[inline(always)]
pub fn caller(words: &FrameWords, fp: u64) -> Option<u64> {
    let marker = words[MARKER_WORD];
    let mut next = words[CALLER_FP_WORD];
    if marker == ENTRY_MARKERS[0] || marker == ENTRY_MARKERS[1] {
        next = read_user(fp.wrapping_sub(V8_ENTRY_LAST_EXIT))
            .filter(|&exit| exit > fp)
            .unwrap_or(next);
    }
    (next > fp).then_some(next)
}

#[inline(always)]
pub fn return_address(words: &FrameWords) -> u64 {
    words[RETURN_WORD]
}

/// A script frame's SharedFunctionInfo, and what is its bytecode offset if it is interpreted.
#[inline(always)]
pub fn place(words: &FrameWords, shared_offset: u64) -> (u64, u64) {
    if script_frame_mismatch(words) != 0 {
        return (0, 0);
    }
    let (mut shared, offset) = (0, words[OFFSET_WORD]);
    let _ = read_user_into(&mut shared, shared_field(words, shared_offset));
    (shared, if offset as u32 == 0 { offset } else { 0 })
}

/// Hides how a value came about, so that a test of it stays one branch. The verifier keeps only so
/// many branches pending. `opaque` would hide it from the verifier too, at twice the instructions.
#[inline(always)]
fn hide_from_compiler(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// 0 for a frame with a context, a function and a count of arguments.
#[inline(always)]
fn script_frame_mismatch(words: &FrameWords) -> u64 {
    let object_mismatch = |word: u64| (word & 7 ^ 1) | word.wrapping_sub(1 << 16) >> 47;
    let objects = object_mismatch(words[MARKER_WORD]) | object_mismatch(words[FUNCTION_WORD]);
    hide_from_compiler(objects | words[ARGUMENTS_WORD] >> 8)
}

/// 0 if the frame at `fp` names a caller's frame a little further up.
#[inline(always)]
fn caller_mismatch(words: &FrameWords, fp: u64) -> u64 {
    let caller = words[CALLER_FP_WORD];
    hide_from_compiler(caller & 7 | caller.wrapping_sub(fp).wrapping_sub(16) >> 16)
}

/// The frame pointer of the script that made a system call, and its pc; each 0 if not found.
#[inline(always)]
pub fn innermost_script(fp: u64, sp: u64) -> (u64, u64) {
    let mut words = FrameWords::default();
    match script_above(fp, sp, &mut words) {
        (0, _) => script_above(find_exit(sp, &mut words), sp, &mut words),
        found => found,
    }
}

#[inline(always)]
fn script_above(mut fp: u64, sp: u64, words: &mut FrameWords) -> (u64, u64) {
    let mut pc = 0;
    for _ in 0..NATIVE_FRAMES {
        if fp < sp || read_frame(words, fp).is_none() || caller_mismatch(words, fp) != 0 {
            break;
        }
        if script_frame_mismatch(words) == 0 {
            return (fp, pc);
        }
        (fp, pc) = (words[CALLER_FP_WORD], return_address(words));
    }
    (0, 0)
}

/// All ones if `value` is 0, else 0.
#[inline(always)]
pub fn if_zero(value: u64) -> u64 {
    hide_from_compiler((hide_from_compiler(value.wrapping_neg()) | value) >> 63).wrapping_sub(1)
}

/// All ones for what may be a script's frame, else 0.
#[inline(always)]
pub fn if_script_frame(words: &FrameWords) -> u64 {
    if_zero(script_frame_mismatch(words))
}

/// Where native code keeps no frame pointers, the exit frame through which V8 called it is known by
/// its shape: a marker, and a stack pointer just below. Old ones are left over in native frames'
/// buffers, but their callers lead to overwritten words or to another exit frame.
///
/// Each step either tries the next word or checks the next caller. It chooses by masks, as the
/// verifier could not follow so many branches.
#[inline(always)]
fn find_exit(sp: u64, words: &mut FrameWords) -> u64 {
    let mut candidate = sp.wrapping_add(SavedFrame::BELOW);
    let (mut fp, mut depth) = (candidate, 0u64);
    for _ in 0..STACK_PAGES * PAGE_SIZE / 8 {
        let _ = read_frame(words, fp);
        let marker = words[MARKER_WORD];
        let is_marked = if_zero(marker & 1 | marker.wrapping_sub(2) >> 7);
        let is_entry = is_marked & if_zero(marker.wrapping_sub(2) >> 2);
        let is_exit = is_marked & if_zero(fp.wrapping_sub(words[EXIT_SP_WORD]) >> 9);
        let is_caller = (is_marked & !is_exit) | if_script_frame(words);
        let is_first = if_zero(depth);
        if hide_from_compiler((is_entry & !if_zero(depth >> 1)) | depth >> CHECKED_CALLERS.ilog2())
            != 0
        {
            return candidate;
        }
        let fits =
            if_zero(caller_mismatch(words, fp)) & ((is_first & is_exit) | (!is_first & is_caller));
        candidate = candidate.wrapping_add(8 & !fits);
        fp = (words[CALLER_FP_WORD] & fits) | (candidate & !fits);
        depth = depth.wrapping_add(1) & fits;
    }
    0
}
