//! Our limit on open files. Each traced process takes about ten, and the usual limit is 1,024.

use std::io;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Enough for as many processes as the probes have room for.
const WANTED: u64 = 65_536;

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises the limit as far as we may. Past it, a process has a limit that says so.
pub fn raise_limit() {
    let Rlimit { maximum, .. } = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    let to = |most| setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    // Going past the hard limit takes `CAP_SYS_RESOURCE`.
    let _ = to(maximum.map(|most| most.max(WANTED))).or_else(|_| to(maximum));
}

/// Gives a command the limit that it would have had without us. It allocates nothing.
pub(super) fn restore_limit() {
    if let Some(&original) = ORIGINAL.get() {
        // Lowering a limit cannot fail.
        let _ = setrlimit(Resource::Nofile, original);
    }
}

pub fn are_used_up(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
