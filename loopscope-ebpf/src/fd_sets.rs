//! Looks into the fd sets of a wait call: how many were passed, and which one is ready.

use loopscope_common::activity::WasteFds;
use loopscope_common::call::{Wait, WaitKind};
use loopscope_common::cpu::{EpollEvent, Registers};

use crate::kernel::{read_user, read_user_into};

/// `FD_SETSIZE` bits. Of a larger set, only this much is looked at.
type FdSet = [u64; 16];
const POLL_FDS_SEARCHED: u64 = 256;
const POLLIN: u64 = 1;
const POLLOUT: u64 = 4;

/// The word of a set at `index`, without the bits from `nfds` on.
#[inline(always)]
fn word(set: u64, index: u64, nfds: u32) -> u64 {
    let bits = u64::from(nfds).saturating_sub(index * 64);
    let mut word = 0u64;
    // A set that is absent reads as zeros.
    let _ = read_user_into(&mut word, set.wrapping_add(index * 8));
    if bits >= 64 { word } else { word & ((1 << bits) - 1) }
}

#[inline(always)]
pub fn count(wait: &Wait, registers: &Registers) -> u32 {
    if wait.site.kind != WaitKind::Select {
        return wait.nfds;
    }
    let [reads, writes] = registers.select_sets();
    let mut count = 0u32;
    for index in 0..size_of::<FdSet>() as u64 / 8 {
        if index * 64 >= wait.nfds.into() {
            break;
        }
        let writes = if writes == 0 { 0 } else { word(writes, index, wait.nfds) };
        count = count.wrapping_add((word(reads, index, wait.nfds) | writes).count_ones());
    }
    count
}

/// Notes the first fd that a wait has just reported.
#[inline(always)]
pub fn note_ready(waste_fds: &mut WasteFds, registers: &Registers) -> Option<()> {
    let (first, second) = (registers.first_argument(), registers.second_argument());
    (waste_fds.ready_key, waste_fds.ready_events) = match waste_fds.wait_kind {
        WaitKind::Epoll => {
            read_user::<EpollEvent>(second).map(|event| (event.data, event.events.into()))?
        }
        WaitKind::Poll => (0..POLL_FDS_SEARCHED.min(second)).find_map(|index| {
            let entry: u64 = read_user(first.wrapping_add(index * 8))?;
            (entry >> 48 != 0).then_some((entry & 0xffff_ffff, entry >> 48))
        })?,
        WaitKind::Select => (0..size_of::<FdSet>() as u64 / 8).find_map(|index| {
            let [reads, writes] = registers.select_sets();
            let (reads, writes) =
                (word(reads, index, first as u32), word(writes, index, first as u32));
            let (bits, events) = if reads != 0 { (reads, POLLIN) } else { (writes, POLLOUT) };
            // Counting the bits below the lowest needs no table, which the verifier could not bound.
            let lowest = (bits.wrapping_sub(1) & !bits).count_ones();
            (bits != 0).then_some((index * 64 + u64::from(lowest), events))
        })?,
        _ => return None,
    };
    Some(())
}
