//! Finds file-system calls and waits for children on a loop's thread. It looks as each call returns,
//! by when the kernel has brought in the page that holds the path.

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use loopscope_common::account::{State, Stretch};
use loopscope_common::opaque;
use loopscope_common::sync_io::{
    Access, FirstCall, GROUP_FRAMES, HASHED_FRAMES, MOST_STACKS_IN_GROUP, StackGroup,
    is_kernels_path, mix,
};
use loopscope_common::thread::{Rules, Thread};

use crate::files::is_file;
use crate::kernel::{copy_registers, now, user_registers};
use crate::maps::{self, Lookup, count};
use crate::report::{NO_WAKEUP, wake_agent};
use crate::stacks::{self, FrameWords, copy_stack, save_frames};

/// By the hash of a stack.
#[map]
static SYNC_CALLS: HashMap<u64, u64> = HashMap::with_max_entries(1, 0);
#[map]
static SYNC_GROUPS: HashMap<u64, StackGroup> = HashMap::with_max_entries(1, 0);
#[map]
static FIRST_CALLS: RingBuf = RingBuf::with_byte_size(4096, 0);

const LAST_STDIO: u32 = 2;

/// A call, and where it came from.
struct Origin {
    group: u64,
    key: u64,
    /// The address of its path, and the innermost script frame; each 0 if there is none.
    path: u64,
    script: u64,
    is_startup: u64,
}

#[raw_tracepoint]
fn sync_io(ctx: RawTracePointContext) -> u32 {
    returned(ctx.arg(0));
    0
}

#[inline(always)]
fn returned(saved: u64) -> Option<()> {
    let thread = maps::current()?;
    let head = &maps::account_if_stretch_owner(thread)?.head;
    let is_startup = head.stretch.has(Stretch::STARTUP);
    if head.state != State::Busy
        || head.is_fd_closed(&thread.rules)
        || (is_startup && !thread.rules.has(Rules::EXPECTS_LOOP))
    {
        return None;
    }
    let registers = user_registers();
    let (mut path, mut path_hash, mut needs_script) = (0, 0, false);
    match registers.access() {
        Access::Path(address) => (path, path_hash) = (address, hash_path(address)?),
        Access::Fd(fd) if fd > LAST_STDIO && is_file(fd) => {}
        Access::Child => {}
        Access::Wait(fd) if fd != thread.own.site.fd && thread.rules.v8_shared != 0 => {
            needs_script = true;
        }
        _ => return None,
    }
    // The verifier's limit on instructions lets it follow the search for a script only once.
    let (path, path_hash) = (opaque(path), opaque(path_hash));
    let (needs_script, is_startup) = (opaque(needs_script.into()), opaque(is_startup.into()));
    // An account's slot is used again, but not at the same instant.
    let seed =
        mix(mix(head.created, head.slot.into()), (registers.call() as u64) << 1 | is_startup);
    let mut origin = Origin { group: seed, key: seed, path, script: 0, is_startup };
    if thread.rules.v8_shared != 0 {
        // libuv's array of events is on the stack, and has room for whole chains of old frames.
        let from = if opaque(needs_script) != 0 {
            registers.events_end().max(registers.sp)
        } else {
            registers.sp
        };
        let pc;
        (origin.script, pc) = stacks::innermost_script(registers.fp, from);
        origin.group = mix(seed, pc);
    }
    if origin.script != 0 {
        hash_frames(&mut origin, thread.rules.v8_shared.into());
    } else if needs_script != 0 {
        return None;
    } else {
        // Native code may keep no frame pointers, but its depth tells most callers apart.
        origin.group = mix(mix(seed, registers.pc), registers.sp);
        origin.key = mix(origin.group, path_hash);
    }
    if count_call(thread, saved, &origin).is_none() {
        count(&mut maps::shared()?.lost_sync_calls);
    }
    Some(())
}

/// A hash of the start of a path; `None` for one of the kernel's own.
#[inline(always)]
fn hash_path(address: u64) -> Option<u64> {
    let mut start = [0u64; 16];
    read_path(bytemuck::bytes_of_mut(&mut start), address);
    (!is_kernels_path(start[0])).then(|| start.iter().fold(0, |hash, &word| mix(hash, word)))
}

#[inline(always)]
fn read_path(into: &mut [u8], address: u64) {
    // SAFETY: the helper writes no more than the length of `into`, and cannot fault.
    unsafe { bpf_probe_read_user_str(into.as_mut_ptr().cast(), into.len() as u32, address as _) };
}

/// What may be a bytecode offset may also be a variable of compiled code, with a new value each
/// time. So it only tells apart the stacks within a group, whose number is bounded.
#[inline(always)]
fn hash_frames(origin: &mut Origin, shared_offset: u64) -> Option<()> {
    let (mut fp, mut words) = (origin.script, FrameWords::default());
    origin.key = origin.group;
    for depth in 0..HASHED_FRAMES {
        stacks::read_frame(&mut words, fp)?;
        let (function, offset) = stacks::place(&words, shared_offset);
        let caller = stacks::return_address(&words);
        if depth < GROUP_FRAMES {
            origin.group = mix(mix(origin.group, function), caller);
        }
        origin.key = mix(mix(mix(origin.key, function), caller), offset);
        fp = stacks::caller(&words, fp)?;
    }
    Some(())
}

/// `None` if there was no room for the call.
#[inline(always)]
fn count_call(thread: &Thread, saved: u64, origin: &Origin) -> Option<()> {
    let add_to = |key: u64| SYNC_CALLS.value(key).map(count);
    if add_to(origin.key).is_some() {
        return Some(());
    }
    let rank = match SYNC_GROUPS.value(origin.group) {
        Some(group) if group.count >= MOST_STACKS_IN_GROUP => return add_to(group.last),
        Some(group) => group.count,
        None => 0,
    };
    let mut entry = FIRST_CALLS.reserve::<FirstCall>(0)?;
    if SYNC_CALLS.insert(origin.key, 1, 0).is_err() {
        entry.discard(NO_WAKEUP);
        return None;
    }
    // It has as much room as the counts, and fewer entries.
    let _ = SYNC_GROUPS.insert(
        origin.group,
        StackGroup { count: rank.wrapping_add(1), last: origin.key },
        0,
    );

    // SAFETY: it is plain integers, in the ring's own memory, which is never uninitialised.
    let first = unsafe { entry.assume_init_mut() };
    (first.key, first.group, first.rank) = (origin.key, origin.group, rank);
    (first.is_startup, first.has_script) = (origin.is_startup as _, (origin.script != 0).into());
    read_path(&mut first.path, origin.path);
    let sample = &mut first.sample;
    (sample.head.thread, sample.head.loop_slot) = (thread.slot, maps::loop_of(thread));
    (sample.head.time, sample.head.stretch, sample.head.frames_len) = (now(), 0, 0);
    copy_registers(&mut sample.head.registers, saved);
    if origin.script != 0 {
        save_frames(sample, origin.script, thread.rules.v8_shared.into());
    }
    copy_stack(sample);
    entry.submit(NO_WAKEUP);
    // The names are in the target's heap, and it may be about to exit.
    wake_agent();
    Some(())
}
