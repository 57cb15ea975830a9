//! All that the threads of one loop share: how many of them listen, which means that they are in
//! their wait and ready for an event, and which one stopped last.
//!
//! Each thread writes only its own account, in which it has stretches as if it were alone. The loop
//! has a stretch only while no thread listens, and it is then that of the thread which stopped
//! last. The first thread to listen again copies that stretch into its own account, and ends it
//! there. So each of the loop's stretches is booked once, and the loop's totals are the sums of the
//! accounts.
//!
//! No step waits or retries, as a probe may not.

use core::marker::PhantomData;

use bytemuck::Zeroable;

/// Lies in the account that represents the loop. Reach it through [`Listeners`].
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Words {
    /// A [`Listening`].
    listening: u64,
    /// The account of the thread that stopped listening last. Only a listener writes it.
    last: u64,
    /// The threads whose own wait this is. Once there are none, no more can join.
    members: u64,
}

/// The number of listeners in its low half, and in its high half how often one has stopped. Two
/// equal values with no listener therefore belong to one stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listening(u64);

impl Listening {
    const ONE_STOP: u64 = 1 << 32;

    #[inline(always)]
    pub fn has_no_listener(self) -> bool {
        self.0 as u32 == 0
    }
}

#[derive(Clone, Copy)]
pub struct Listeners<'a>(*mut Words, PhantomData<&'a Words>);

impl Listeners<'_> {
    /// # Safety
    /// `words` is aligned and stays valid, and is changed only through this type meanwhile.
    #[inline(always)]
    pub unsafe fn at(words: *mut Words) -> Self {
        Self(words, PhantomData)
    }

    /// Begins a loop whose only member has this account, and does not listen.
    #[inline(always)]
    pub fn open(self, slot: u32) {
        self.word(Field::Last).store(slot.into());
        self.word(Field::Members).add(1);
    }

    /// False if the last member has left.
    #[inline(always)]
    pub fn join(self) -> bool {
        let is_open = self.word(Field::Members).add(1) != 0;
        if !is_open {
            self.word(Field::Members).add(u64::MAX);
        }
        is_open
    }

    /// Whether that was the last member.
    #[inline(always)]
    pub fn leave(self) -> bool {
        self.word(Field::Members).add(u64::MAX) == 1
    }

    #[inline(always)]
    pub fn listening(self) -> Listening {
        Listening(self.word(Field::Listening).load())
    }

    #[inline(always)]
    pub fn last(self) -> u32 {
        self.word(Field::Last).load() as u32
    }

    /// The account that has the loop's stretch, if no thread listens.
    #[inline(always)]
    pub fn stretch_owner(self) -> Option<u32> {
        self.listening().has_no_listener().then(|| self.last())
    }

    /// Counts one more listener, and gives the state before.
    #[inline(always)]
    pub fn begin(self) -> Listening {
        Listening(self.word(Field::Listening).add(1))
    }

    /// Counts one less. The account's stretch has begun by now.
    #[inline(always)]
    pub fn stop(self, slot: u32) {
        self.word(Field::Last).store(slot.into());
        self.word(Field::Listening).add(Listening::ONE_STOP - 1);
    }

    #[inline(always)]
    fn word(self, field: Field) -> Word {
        #[cfg(test)]
        crate::edge::interleavings::let_another_cpu_run();
        Word(self.0.wrapping_byte_add(field as usize).cast())
    }
}

/// The offset of each of the [`Words`].
#[repr(usize)]
enum Field {
    Listening = core::mem::offset_of!(Words, listening),
    Last = core::mem::offset_of!(Words, last),
    Members = core::mem::offset_of!(Words, members),
}

/// One of the [`Words`] of a live [`Listeners`].
struct Word(*mut u64);

/// Rust has no atomics for BPF. These are ordered by barriers.
#[cfg(target_arch = "bpf")]
impl Word {
    #[inline(always)]
    fn load(self) -> u64 {
        crate::barrier();
        // SAFETY: the word is valid and aligned.
        let value = unsafe { self.0.read_volatile() };
        crate::barrier();
        value
    }

    #[inline(always)]
    fn store(self, value: u64) {
        crate::barrier();
        // SAFETY: the word is valid and aligned.
        unsafe { self.0.write_volatile(value) }
    }

    /// Gives the value before.
    #[inline(always)]
    fn add(self, mut value: u64) -> u64 {
        // SAFETY: the word is valid and aligned, and the instruction touches nothing else.
        unsafe {
            core::arch::asm!(
                "{0} = atomic_fetch_add((u64 *)({1} + 0), {0})",
                inout(reg) value,
                in(reg) self.0
            );
        }
        value
    }
}

#[cfg(not(target_arch = "bpf"))]
impl Word {
    const ORDER: core::sync::atomic::Ordering = core::sync::atomic::Ordering::SeqCst;

    fn atomic(&self) -> &core::sync::atomic::AtomicU64 {
        // SAFETY: the word is valid and aligned, and all changes to it are atomic.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(self.0) }
    }

    fn load(self) -> u64 {
        self.atomic().load(Self::ORDER)
    }

    fn store(self, value: u64) {
        self.atomic().store(value, Self::ORDER);
    }

    /// Gives the value before.
    fn add(self, value: u64) -> u64 {
        self.atomic().fetch_add(value, Self::ORDER)
    }
}
