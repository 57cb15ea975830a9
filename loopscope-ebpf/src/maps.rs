//! The maps, and the slots in them. The agent sets their sizes, and maps the arrays into its memory.
//!
//! A lookup gives `&'static mut`, as a map's values outlive the program. It is not exclusive: other
//! lookups, other CPUs and the agent reach the same value. So the probes are built with
//! `-Zmutable-noalias=no`, and the compiler does not rely on that. The types in `loopscope-common`
//! say who writes what, and a sum that all CPUs write goes through [`add`].

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, Queue, RingBuf};
use bytemuck::Zeroable;
use loopscope_common::account::{Account, OwnStretches, State};
use loopscope_common::edge::listeners::Listeners;
use loopscope_common::recent_runs::RecentRuns;
use loopscope_common::thread::Thread;
use loopscope_common::wire::{Config, Hits, Sample, Shared};

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads one field of the settings, which the loader wrote over the zeros above.
macro_rules! config {
    ($($field:ident).+) => {
        crate::maps::read_setting(&crate::maps::settings().$($field).+)
    };
}
pub(crate) use config;

#[inline(always)]
pub fn settings() -> &'static Config {
    &CONFIG
}

#[inline(always)]
pub fn read_setting<T: Copy>(field: &T) -> T {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(field) }
}

/// The kernel's thread id to a slot in `THREADS`.
#[map]
pub static TRACED: HashMap<u32, u32> = HashMap::with_max_entries(1, 0);
#[map]
static THREADS: Array<Thread> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static ACCOUNTS: Array<Account> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// By the slot of their account.
#[map]
static OWN_STRETCHES: Array<OwnStretches> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Slots that the agent has cleared. It hands them out in order, so it knows where to look for
/// new threads and loops and no message about them can be lost.
#[map]
static FREE_THREADS: Queue<u32> = Queue::with_max_entries(1, 0);
#[map]
static FREE_ACCOUNTS: Queue<u32> = Queue::with_max_entries(1, 0);
/// A process and a wait fd to the account that represents their loop.
#[map]
pub static WAITED_ON: HashMap<[u32; 2], u32> = HashMap::with_max_entries(1, 0);
#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// Apart from the events, so that samples never take the room that a stall needs.
#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static HITS: PerCpuArray<Hits> = PerCpuArray::with_max_entries(1, 0);
#[map]
static RECENT_RUNS: PerCpuArray<RecentRuns> = PerCpuArray::with_max_entries(1, 0);
#[map]
static SCRATCH: PerCpuArray<Sample> = PerCpuArray::with_max_entries(1, 0);

/// The kernel aligns a map's values to this.
const VALUE_ALIGNMENT: usize = 8;

/// A map whose values can be changed in place.
pub trait Lookup<Key, Value> {
    #[expect(clippy::mut_from_ref, reason = "the value is in the kernel, and not part of `self`")]
    fn value(&'static self, key: Key) -> Option<&'static mut Value>;
}

macro_rules! impl_lookup {
    ($map:ty, $key:ty $(, $parameter:ident)?) => {
        impl<$($parameter,)? V: Zeroable> Lookup<$key, V> for $map {
            #[inline(always)]
            fn value(&'static self, key: $key) -> Option<&'static mut V> {
                const { assert!(align_of::<V>() <= VALUE_ALIGNMENT) };
                // SAFETY: the pointer is the kernel's, to an aligned value of this map, which is
                // zeros or a `V` that was stored. Its memory lasts as long as the map, as no map
                // here is allocated on demand.
                self.get_ptr_mut(key).map(|value| unsafe { &mut *value })
            }
        }
    };
}

impl_lookup!(Array<V>, u32);
impl_lookup!(PerCpuArray<V>, u32);
impl_lookup!(HashMap<K, V>, K, K);
impl_lookup!(LruHashMap<K, V>, K, K);

#[inline(always)]
pub fn shared() -> Option<&'static mut Shared> {
    SHARED.value(0)
}

#[inline(always)]
pub fn sees_calls() -> bool {
    shared().is_some_and(|shared| shared.sees_calls != 0)
}

#[inline(always)]
pub fn hits() -> Option<&'static mut Hits> {
    HITS.value(0)
}

#[inline(always)]
pub fn recent_runs() -> Option<&'static mut RecentRuns> {
    RECENT_RUNS.value(0)
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut Sample> {
    SCRATCH.value(0)
}

#[inline(always)]
pub fn thread(host_tid: u32) -> Option<&'static mut Thread> {
    // The idle task is one side of most context switches.
    if host_tid == 0 {
        return None;
    }
    THREADS.value(*TRACED.value(host_tid)?)
}

#[inline(always)]
pub fn current() -> Option<&'static mut Thread> {
    thread(bpf_get_current_pid_tgid() as u32)
}

#[inline(always)]
pub fn account(slot: u32) -> Option<&'static mut Account> {
    if slot == 0 { None } else { ACCOUNTS.value(slot) }
}

#[inline(always)]
pub fn own_stretches(slot: u32) -> Option<&'static mut OwnStretches> {
    if config!(own_stretches) == 0 { None } else { OWN_STRETCHES.value(slot) }
}

#[inline(always)]
pub fn waited_on(key: [u32; 2]) -> Option<u32> {
    WAITED_ON.value(key).copied()
}

#[inline(always)]
pub fn listeners(loop_slot: u32) -> Option<Listeners<'static>> {
    let account = ACCOUNTS.get_ptr_mut(loop_slot)?;
    // SAFETY: map values outlive the program and are aligned, and no other code writes these words.
    Some(unsafe { Listeners::at(&raw mut (*account).listeners) })
}

/// The account that represents the thread's loop; 0 if it has none.
#[inline(always)]
pub fn loop_of(thread: &Thread) -> u32 {
    account(thread.account).map_or(0, |account| account.head.loop_slot)
}

/// The thread's account, if no thread of its loop waits and the loop's stretch is this thread's.
#[inline(always)]
pub fn account_if_stretch_owner(thread: &Thread) -> Option<&'static mut Account> {
    let mine = account(thread.account)?;
    (listeners(mine.head.loop_slot)?.stretch_owner()? == thread.account).then_some(mine)
}

/// `is_counted` if the lack of a slot has been counted before.
#[inline(always)]
fn take_slot(free: &Queue<u32>, is_counted: bool) -> Option<u32> {
    let slot = free.pop().ok().flatten();
    if slot.is_none() && !is_counted {
        count(&mut shared()?.lost_slots);
    }
    slot
}

#[inline(always)]
pub fn new_thread() -> Option<&'static mut Thread> {
    let slot = take_slot(&FREE_THREADS, false)?;
    let thread = THREADS.value(slot)?;
    thread.slot = slot;
    Some(thread)
}

/// In a loop that the thread has joined, or else in a new one.
#[inline(always)]
pub fn new_account(
    thread: &mut Thread,
    joined: Option<u32>,
    now: u64,
) -> Option<&'static mut Account> {
    let slot = take_slot(&FREE_ACCOUNTS, core::mem::replace(&mut thread.lacks_account, 1) != 0)?;
    thread.lacks_account = 0;
    let account = account(slot)?;
    thread.account = slot;
    let head = &mut account.head;
    (head.slot, head.pid, head.holder) = (slot, thread.pid, thread.slot);
    (head.loop_slot, head.created, head.booked) = (joined.unwrap_or(slot), now, now);
    if joined.is_none() {
        listeners(slot)?.open(slot);
    }
    loopscope_common::barrier();
    head.state = State::Ended;
    Some(account)
}

/// Adds one to a counter that every CPU writes.
#[inline(always)]
pub fn count(counter: &mut u64) {
    add(counter, 1);
}

#[inline(always)]
pub fn add(counter: &mut u64, more: u64) {
    // SAFETY: the pointer comes from a reference, and the instruction touches nothing else.
    unsafe {
        core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) more);
    }
}
