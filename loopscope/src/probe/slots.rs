//! The probes' arrays, mapped into the agent, so that reading them takes no system call.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData, Queue};
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};

/// Names a field of a slot, for `Mapped::get` and `Mapped::set`.
macro_rules! field {
    ($type:ty, $($name:ident).+) => {
        $crate::probe::slots::Field::new(std::mem::offset_of!($type, $($name).+), |slot: &$type| {
            &slot.$($name).+
        })
    };
}
pub(crate) use field;

pub struct Field<T, F> {
    offset: usize,
    types: PhantomData<(T, F)>,
}

impl<T, F> Field<T, F> {
    /// Use `field!`, which keeps the offset and the type in step.
    pub fn new(offset: usize, _: fn(&T) -> &F) -> Self {
        Self { offset, types: PhantomData }
    }

    pub fn whole() -> Field<T, T> {
        Field { offset: 0, types: PhantomData }
    }
}

pub struct Mapped<T> {
    memory: MmapRaw,
    len: u32,
    _map: MapData,
    slots: PhantomData<T>,
}

impl<T: Copy + Zeroable> Mapped<T> {
    pub fn take(ebpf: &mut Ebpf, name: &str, len: u32) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.take_map(name) else { bail!("the probes lack {name}") };
        let memory = MmapOptions::new()
            .len(len as usize * size_of::<T>())
            .map_raw(map.fd().as_fd().as_raw_fd())
            .with_context(|| format!("cannot map {name}"))?;
        Ok(Self { memory, len, _map: map, slots: PhantomData })
    }

    /// The kernel holds all of the pages anyway. Once they are mapped, the agent's resident memory
    /// shows them, and does not creep up as slots take turns.
    pub fn map_all(&self) {
        (0..self.len).for_each(|slot| _ = std::hint::black_box(self.read(slot)));
    }

    pub(super) fn pointer<F>(&self, slot: u32, field: Field<T, F>) -> Option<*mut F> {
        let offset = slot as usize * size_of::<T>() + field.offset;
        (slot < self.len).then(|| self.memory.as_mut_ptr().wrapping_add(offset).cast())
    }

    /// A copy of a field, which a probe may be changing; zeros for a slot that does not exist.
    pub fn get<F: Copy + Zeroable>(&self, slot: u32, field: Field<T, F>) -> F {
        // SAFETY: the pointer is aligned and within the mapping. Only the probes and the agent
        // write there, in whole words, and any mix of the words that they write is a valid `F`.
        self.pointer(slot, field).map_or_else(F::zeroed, |at| unsafe { at.read_volatile() })
    }

    pub fn set<F: Copy>(&self, slot: u32, field: Field<T, F>, value: F) {
        if let Some(at) = self.pointer(slot, field) {
            // SAFETY: the pointer is aligned and within the mapping, and no reference points there.
            unsafe { at.write_volatile(value) }
        }
    }

    pub fn read(&self, slot: u32) -> T {
        self.get(slot, Field::<T, T>::whole())
    }

    pub fn write(&self, slot: u32, value: T) {
        self.set(slot, Field::<T, T>::whole(), value);
    }
}

/// An array whose slots the probes take from a queue. The agent keeps the same queue, so the slots
/// that were taken since it last looked are at its front. Slot 0 means none.
pub struct Pool<T> {
    pub slots: Mapped<T>,
    queue: Queue<MapData, u32>,
    offered: VecDeque<u32>,
    /// How often the agent found none left.
    pub refused: u64,
}

impl<T: Copy + Zeroable> Pool<T> {
    pub fn take(ebpf: &mut Ebpf, name: &str, len: u32) -> Result<Self> {
        let queue = ebpf.take_map(&format!("FREE_{name}")).context("the probes lack a queue")?;
        let slots = Mapped::take(ebpf, name, len)?;
        let mut pool =
            Self { slots, queue: queue.try_into()?, offered: VecDeque::new(), refused: 0 };
        (1..len).for_each(|slot| pool.offer(slot));
        Ok(pool)
    }

    fn offer(&mut self, slot: u32) {
        if self.queue.push(slot, 0).is_ok() {
            self.offered.push_back(slot);
        }
    }

    /// Takes a slot for the agent to fill. It turns up in `next_taken` like any other.
    pub fn claim(&mut self) -> Option<u32> {
        self.queue.pop(0).inspect_err(|_| self.refused += 1).ok()
    }

    /// The next slot that has come into use.
    pub fn next_taken(&mut self, in_use: impl Fn(&Mapped<T>, u32) -> bool) -> Option<u32> {
        let slot = *self.offered.front()?;
        in_use(&self.slots, slot).then(|| self.offered.pop_front())?
    }

    pub fn release(&mut self, slot: u32) {
        self.slots.write(slot, T::zeroed());
        self.offer(slot);
    }
}
