//! Samples of a loop's busy time. A tick goes on from here to the clock's program, and the scheduler's
//! probe comes here last. As separate programs they are quick to verify, and each has a whole stack.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use aya_ebpf::macros::{map, perf_event, raw_tracepoint};
use aya_ebpf::maps::{PerCpuArray, ProgramArray, RingBuf};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use loopscope_common::account::State;
use loopscope_common::opaque;
use loopscope_common::profile::{
    CERTAIN, FrameList, LinkedFrame, ProfileHead, ProfileSample, SCRIPT_BYTES, STACK_PAGES,
};
use loopscope_common::thread::Thread;
use loopscope_common::wire::{PAGE_SIZE, SavedFrame};

use super::clock::may_read_user;
use crate::kernel::{copy_registers, now, read_user, read_user_into, user_registers_address};
use crate::maps::{self, Lookup, config};
use crate::report::NO_WAKEUP;
use crate::stacks::{caller, copy_pages, first_page, if_script_frame, if_zero, save_frame};

/// Above an interpreter's frames, only the innermost native ones are of use.
const LINKED_PAGES: u64 = 3;

/// Apart from the samples of stalls, so that it never takes their room.
#[map]
static PROFILE_SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);
/// Both programs run with interrupts off, so neither can find it in use.
#[map]
static PROFILE_SCRATCH: PerCpuArray<ProfileSample> = PerCpuArray::with_max_entries(1, 0);
/// The loop's thread that has last given this CPU to a thread of its own process: its id, its
/// `ready_since`, and the address of its saved registers.
#[map]
static PREEMPTED: PerCpuArray<[u64; 3]> = PerCpuArray::with_max_entries(1, 0);
/// The clock's program, unless the profile has a clock of its own.
#[map]
static AFTER_TICK: ProgramArray = ProgramArray::with_max_entries(1, 0);
/// `profile_sleep`, if there is a profile.
#[map]
static AFTER_SWITCH: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[inline(always)]
pub fn go_on_after_switch(ctx: &RawTracePointContext) {
    // SAFETY: the kernel runs only a program of the caller's type, and nothing is left to clean up.
    unsafe { AFTER_SWITCH.tail_call(ctx, 0) }
}

#[perf_event]
fn profile_tick(ctx: PerfEventContext) -> u32 {
    sample_running(may_read_user(&ctx));
    // SAFETY: as above.
    unsafe { AFTER_TICK.tail_call(&ctx, 0) };
    0
}

#[raw_tracepoint]
fn profile_sleep(_: RawTracePointContext) -> u32 {
    sample_sleeping();
    0
}

#[inline(always)]
fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_prandom_u32() }
}

/// The thread, if it is being profiled and its time counts as its loop's busy time.
#[inline(always)]
fn if_busy(thread: &'static mut Thread) -> Option<&'static mut Thread> {
    (thread.sampling.chance != 0).then_some(())?;
    let head = &maps::account_if_stretch_owner(thread)?.head;
    (head.state == State::Busy && !head.is_fd_closed(&thread.rules)).then_some(thread)
}

/// While a thread such as a helper of the collector has a loop's CPU, the loop is sampled where it
/// waits. The two share their memory, so its stack can be read.
#[inline(always)]
fn preempted_by(pid: u32) -> Option<(&'static mut Thread, u64)> {
    let [tid, since, registers] = *PREEMPTED.value(0)?;
    let thread = maps::thread(tid as u32).filter(|it| it.pid == pid && it.ready_since == since)?;
    Some((if_busy(thread)?, registers))
}

#[inline(always)]
fn sample_running(may_read: u64) -> Option<()> {
    let current = maps::current()?;
    let pid = current.pid;
    let (thread, registers) = match if_busy(current) {
        Some(thread) => (thread, user_registers_address()),
        None => preempted_by(pid)?,
    };
    let chance = thread.sampling.chance;
    (random() % CERTAIN < chance).then_some(())?;
    let weight_ns = config!(profile_period_ns).wrapping_mul(CERTAIN.into());
    send(thread, opaque(registers), weight_ns.checked_div(chance.into())?, may_read)
}

#[inline(always)]
fn sample_sleeping() -> Option<()> {
    let (thread, registers) = (if_busy(maps::current()?)?, user_registers_address());
    if thread.ready_since != 0 {
        *PREEMPTED.value(0)? = [bpf_get_current_pid_tgid(), thread.ready_since, registers];
        return None;
    }
    let odds = thread.sampling.fall_asleep(config!(profile_period_ns), now());
    let odds = opaque(odds.into()) as u32;
    (random().checked_rem(odds)? == 0).then_some(())?;
    send(thread, registers, 0, (config!(guards_ticks) == 0).into())?;
    thread.sampling.note_sampled(odds);
    Some(())
}

/// A sample without a stack still counts, so that the others are not given too large a share.
#[inline(always)]
fn send(thread: &mut Thread, registers_at: u64, weight_ns: u64, may_read: u64) -> Option<()> {
    let (sample, began) = (PROFILE_SCRATCH.value(0)?, now());
    let head = &mut sample.head;
    (head.thread, head.loop_slot) = (thread.slot, maps::loop_of(thread));
    head.sampled_sleep_ns = opaque(thread.sampling.sampled_sleep_ns(began));
    (head.weight_ns, head.is_linked, head.frames_bytes) = (weight_ns, 0, 0);
    copy_registers(&mut head.registers, registers_at);
    let mut len = 0;
    if opaque(may_read) != 0 {
        head.stack_base = first_page(head.registers.sp);
        let pages = if thread.rules.v8_shared != 0 {
            let script = save_frames(sample, thread.rules.v8_shared.into());
            // Further out the saved frames have all that is needed.
            (script.wrapping_sub(sample.head.stack_base) / PAGE_SIZE as u64).wrapping_add(1)
        } else if thread.sampling.frames.first != 0 {
            copy_list(sample, &thread.sampling.frames);
            LINKED_PAGES
        } else {
            STACK_PAGES as u64
        };
        len = copy_after_frames(sample, opaque(pages));
    }
    let len = opaque(len as u64) as usize;
    let start = core::ptr::from_ref(sample).cast::<u8>();
    (len <= sample.bytes.len()).then_some(())?;
    // SAFETY: the struct has no padding, and the length was just checked.
    let bytes = unsafe { core::slice::from_raw_parts(start, size_of::<ProfileHead>() + len) };
    let sent = PROFILE_SAMPLES.output::<[u8]>(bytes, NO_WAKEUP).ok();
    let counts = &mut thread.activity.counts;
    counts.profile_samples = counts.profile_samples.wrapping_add(1);
    counts.profile_ns = counts.profile_ns.wrapping_add(now().wrapping_sub(began));
    counts.lost_profile_samples = counts.lost_profile_samples.wrapping_add(sent.is_none().into());
    sent
}

/// The room for the sample's frames, as so many of one type.
#[inline(always)]
fn frames_of<T: bytemuck::Pod, const N: usize>(bytes: &mut [u8]) -> &mut [T; N] {
    const { assert!(N * size_of::<T>() <= SCRIPT_BYTES && align_of::<T>() <= 8) };
    // SAFETY: `bytes` is that of a sample, where it is aligned to 8 and longer than `SCRIPT_BYTES`.
    unsafe { &mut *bytes.as_mut_ptr().cast() }
}

/// Walks V8's frames. Gives the frame pointer of the innermost that may be a script's, or 0.
#[inline(always)]
fn save_frames(sample: &mut ProfileSample, shared_offset: u64) -> u64 {
    const MOST: usize = SCRIPT_BYTES / size_of::<SavedFrame>();
    let (mut fp, mut script) = (sample.head.registers.fp, 0);
    for (index, frame) in frames_of::<SavedFrame, MOST>(&mut sample.bytes).iter_mut().enumerate() {
        if save_frame(frame, fp, shared_offset).is_none() {
            break;
        }
        sample.head.frames_bytes = ((index + 1) * size_of::<SavedFrame>()) as u32;
        script |= fp & if_script_frame(&frame.words) & if_zero(script);
        let Some(next) = caller(&frame.words, fp) else { break };
        fp = next;
    }
    script
}

#[inline(always)]
fn copy_list(sample: &mut ProfileSample, list: &FrameList) -> Option<()> {
    const MOST: usize = SCRIPT_BYTES / size_of::<LinkedFrame>();
    sample.head.is_linked = 1;
    let mut address: u64 = read_user(list.first)?;
    if let Some(offset) = list.holder.checked_sub(1) {
        address = read_user(address.wrapping_add(offset.into()))?;
    }
    for (index, frame) in frames_of::<LinkedFrame, MOST>(&mut sample.bytes).iter_mut().enumerate() {
        (address != 0).then_some(())?;
        read_user_into(&mut frame.words, address)?;
        frame.address = address;
        sample.head.frames_bytes = ((index + 1) * size_of::<LinkedFrame>()) as u32;
        address = read_user(address.wrapping_add(list.caller.into()))?;
    }
    Some(())
}

/// Copies up to so many pages after the frames. Gives how many of the sample's bytes are in use.
#[inline(always)]
fn copy_after_frames(sample: &mut ProfileSample, pages: u64) -> usize {
    // SAFETY: the pointer comes from a reference.
    let start = unsafe { core::ptr::read_volatile(&sample.head.frames_bytes) } as usize;
    let len = start.min(SCRIPT_BYTES);
    // Older verifiers lose the bounds of an index that grows with each page.
    let room = sample.bytes.get_mut(len..).and_then(|it| it.as_chunks_mut().0.first_chunk_mut());
    let Some::<&mut [[u8; PAGE_SIZE]; STACK_PAGES]>(room) = room else { return len };
    len.wrapping_add(copy_pages(room, sample.head.stack_base, pages).wrapping_mul(PAGE_SIZE))
}
