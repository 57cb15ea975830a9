//! How much a tick looks at. Every tick scans the loops that are awake. A thorough one also calls
//! the roll of all threads and processes, of which the daemon has too many to do so every time.

/// One change brings others, as a process's threads start or end one after another.
const UNSETTLED_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Pace {
    pub is_thorough: bool,
    unsettled_until: u64,
    /// The slots of the loops that this tick did not find at rest.
    pub awake: Vec<u32>,
    /// As of the last thorough tick: whether any process's stacks must be read at once, and when
    /// the next look at a process is due.
    pub must_read_at_once: bool,
    pub next_look: Option<u64>,
}

impl Pace {
    /// A thread or a loop has come or gone, so the next ticks are thorough.
    pub fn unsettle(&mut self, now: u64) {
        self.unsettled_until = now + UNSETTLED_NS;
    }

    pub fn begin_tick(&mut self, must_be_thorough: bool, now: u64) {
        self.is_thorough =
            must_be_thorough || now < self.unsettled_until || self.next_look.is_some();
    }
}
