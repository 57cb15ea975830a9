//! The probes' arrays, mapped into the agent, so that reading them takes no system call.
//! The probes see its reads and writes in the order in which it makes them, on any CPU.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{Ordering, fence};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData, Queue};
use bytemuck::Zeroable;
use loopscope_common::account::{Account, OwnStretches};
use loopscope_common::pool::{Pool, Worker};
use loopscope_common::thread::Thread;
use loopscope_common::wire::Shared;
use memmap2::{MmapOptions, MmapRaw};

use super::Programs;

/// What one of the arrays holds.
///
/// # Safety
/// The probes' array named `MAP` holds this type. They write it in whole words, and any mix of
/// the words that they write is a valid value.
pub unsafe trait Slot: Copy + Zeroable {
    const MAP: &str;
}

macro_rules! slots {
    ($($type:ty: $map:literal,)*) => {$(
        // SAFETY: the probes declare the map with this very type, in which no enum spans two words.
        unsafe impl Slot for $type {
            const MAP: &str = $map;
        }
    )*};
}

slots! {
    Shared: "SHARED",
    Thread: "THREADS",
    Account: "ACCOUNTS",
    OwnStretches: "OWN_STRETCHES",
    Pool: "POOLS",
    Worker: "WORKERS",
}

/// Names a field of a slot, for `Mapped::get` and `Mapped::set`.
macro_rules! field {
    ($type:ty, $($name:ident).+) => {{
        let offset = std::mem::offset_of!($type, $($name).+);
        // SAFETY: the offset and the reference, which has to be aligned, are of one field.
        unsafe { $crate::probe::bpf::maps::Field::new(offset, |slot: &$type| &slot.$($name).+) }
    }};
}
pub(crate) use field;

pub struct Field<T, F> {
    offset: usize,
    types: PhantomData<(T, F)>,
}

impl<T, F> Field<T, F> {
    /// # Safety
    /// Each `T` has an aligned `F` at this offset.
    pub unsafe fn new(offset: usize, _: fn(&T) -> &F) -> Self {
        Self { offset, types: PhantomData }
    }
}

impl<T, E, const N: usize> Field<T, [E; N]> {
    /// A field of each element of an array.
    pub fn each<F>(self, field: Field<E, F>) -> [Field<T, F>; N] {
        let offset = |index| self.offset + index * size_of::<E>() + field.offset;
        std::array::from_fn(|index| Field { offset: offset(index), types: PhantomData })
    }
}

pub struct Mapped<T> {
    memory: MmapRaw,
    len: u32,
    _map: MapData,
    slots: PhantomData<T>,
}

impl<T: Slot> Mapped<T> {
    const WHOLE: Field<T, T> = Field { offset: 0, types: PhantomData };

    /// The kernel refuses a `len` that runs past the array's pages.
    pub fn take(programs: &Programs, len: u32) -> Result<Self> {
        let Map::Array(map) = programs.take_map(T::MAP)? else {
            bail!("the probes lack {}", T::MAP)
        };
        let memory = MmapOptions::new()
            .len(len as usize * size_of::<T>())
            .map_raw(map.fd().as_fd().as_raw_fd())
            .with_context(|| format!("cannot map {}", T::MAP))?;
        Ok(Self { memory, len, _map: map, slots: PhantomData })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// The kernel holds all of the pages anyway. Once they are mapped, the agent's resident memory
    /// shows them, and does not creep up as slots take turns.
    pub fn map_all(&self) {
        (0..self.len).for_each(|slot| _ = std::hint::black_box(self.read(slot)));
    }

    #[inline]
    pub fn pointer<F>(&self, slot: u32, field: Field<T, F>) -> Option<*mut F> {
        let offset = slot as usize * size_of::<T>() + field.offset;
        (slot < self.len).then(|| self.memory.as_mut_ptr().wrapping_add(offset).cast())
    }

    /// A copy of a field, which a probe may be changing; zeros for a slot that does not exist.
    #[inline]
    pub fn get<F: Copy + Zeroable>(&self, slot: u32, field: Field<T, F>) -> F {
        // SAFETY: `Field` makes it an aligned `F` within the mapping, and `Slot` a valid one.
        let value = self.pointer(slot, field).map(|at| unsafe { at.read_volatile() });
        fence(Ordering::Acquire);
        value.unwrap_or_else(F::zeroed)
    }

    pub fn set<F: Copy>(&self, slot: u32, field: Field<T, F>, value: F) {
        if let Some(at) = self.pointer(slot, field) {
            fence(Ordering::Release);
            // SAFETY: `Field` makes it an aligned `F` within the mapping. No reference points there.
            unsafe { at.write_volatile(value) }
        }
    }

    pub fn read(&self, slot: u32) -> T {
        self.get(slot, Self::WHOLE)
    }

    pub fn write(&self, slot: u32, value: T) {
        self.set(slot, Self::WHOLE, value);
    }
}

/// The free slots of an array, which the probes take from a queue. The agent keeps the same queue,
/// so the slots that were taken since it last looked are at its front. Slot 0 means none.
pub struct FreeSlots {
    queue: Queue<MapData, u32>,
    offered: VecDeque<u32>,
    /// How often the agent found none left.
    pub refused: u64,
}

impl FreeSlots {
    pub fn new(queue: Queue<MapData, u32>, len: u32) -> Self {
        let mut free = Self { queue, offered: VecDeque::new(), refused: 0 };
        (1..len).for_each(|slot| free.offer(slot));
        free
    }

    /// The slot holds zeros.
    pub fn offer(&mut self, slot: u32) {
        if self.queue.push(slot, 0).is_ok() {
            self.offered.push_back(slot);
        }
    }

    /// Takes a slot for the agent to fill. It turns up in `next_taken` like any other.
    pub fn claim(&mut self) -> Option<u32> {
        self.queue.pop(0).inspect_err(|_| self.refused += 1).ok()
    }

    /// The next slot that has come into use.
    pub fn next_taken(&mut self, is_in_use: impl Fn(u32) -> bool) -> Option<u32> {
        self.offered.pop_front_if(|&mut slot| is_in_use(slot))
    }
}
