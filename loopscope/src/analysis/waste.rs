//! The rules for waste, and for the model of a thread that has no wait to loop on.

use loopscope_common::activity::Counts;

use super::evidence::share;
use crate::record::{Model, Waste, WasteKind};

pub const SECOND_NS: u64 = 1_000_000_000;
/// Waste is reported from this share of a core, in percent, and this much in all.
const LEAST_NS: u64 = 1_000_000;
const LEAST_PERCENT: u64 = 1;
/// Retrying is waste from this many calls a second, of which three in four are futile.
const LEAST_TRIES_PER_SECOND: u64 = 1000;
/// It is `sleep_poll` from this many sleeps a second that follow futile calls.
const LEAST_SLEEPS_PER_SECOND: u64 = 10;
/// A scan passes this many fds for each call, and for each fd that is ready.
const SCAN_RATIO: u64 = 100;
/// A thread polls by hand from this many mostly futile calls a second.
const POLLING_PER_SECOND: u64 = 20;

fn per_second(count: u64, duration_ns: u64) -> u64 {
    share(count, SECOND_NS, duration_ns)
}

/// The calls that could have been futile, and those that were, if three in four were.
fn mostly_futile(counts: &Counts) -> Option<(u64, u64)> {
    let (tries, futile) =
        (counts.receives + counts.futile_sends, counts.futile_receives + counts.futile_sends);
    (futile > 0 && futile * 4 >= tries * 3).then_some((tries, futile))
}

/// What the counts of a span say of a thread without a loop, if anything.
pub fn model(counts: &Counts, duration_ns: u64) -> Option<Model> {
    let retries = mostly_futile(counts).is_some_and(|(_, futile)| {
        futile >= 4
            && futile > counts.blocked_receives * 4
            && per_second(futile, duration_ns) >= POLLING_PER_SECOND
    });
    if retries || counts.spin_passes != [0, 0] {
        Some(Model::BusyPoll)
    } else {
        (counts.blocked_receives > 0).then_some(Model::Blocking)
    }
}

/// The waste in a span, without where it comes from.
pub fn findings(counts: &Counts, duration_ns: u64) -> Vec<Waste> {
    let finding = |kind, calls: u64, futile: u64, of: u64, waste_ns| Waste {
        kind,
        duration_ns,
        calls,
        calls_per_second: calls as f64 * SECOND_NS as f64 / duration_ns.max(1) as f64,
        futile_share: (futile as f64 / of.max(1) as f64).min(1.0),
        waste_ns,
        advice: advice(kind).into(),
        ..Waste::default()
    };
    let spin = |kind, at: usize| {
        finding(kind, counts.waits, counts.spin_passes[at], counts.waits, counts.spin_ns[at])
    };
    let mut found = vec![spin(WasteKind::ZeroTimeout, 0), spin(WasteKind::ReadyUnserved, 1)];
    if let Some((tries, futile)) = mostly_futile(counts)
        && per_second(tries, duration_ns) > LEAST_TRIES_PER_SECOND
    {
        let sleeps = per_second(counts.futile_sleeps, duration_ns) >= LEAST_SLEEPS_PER_SECOND
            && counts.futile_sleeps > 1;
        let kind = if sleeps { WasteKind::SleepPoll } else { WasteKind::Eagain };
        found.push(finding(kind, tries, futile, tries, counts.futile_ns));
    }
    let (scanned, ready) = (counts.fds_scanned, counts.fds_ready);
    if scanned >= SCAN_RATIO.saturating_mul(ready.max(counts.scans)) {
        let idle = scanned.saturating_sub(ready);
        let scan = finding(WasteKind::Scan, counts.scans, idle, scanned, counts.scan_ns);
        found.push(Waste { fds_scanned: Some(scanned), fds_ready: Some(ready), ..scan });
    }
    found.retain(|waste| is_worth_reporting(waste.waste_ns, duration_ns));
    found
}

pub fn is_worth_reporting(waste_ns: u64, duration_ns: u64) -> bool {
    waste_ns > LEAST_NS.max(duration_ns / 100 * LEAST_PERCENT)
}

fn advice(kind: WasteKind) -> &'static str {
    match kind {
        WasteKind::ZeroTimeout => {
            "The loop polls without ever blocking: look for work that reschedules itself at once, or a timeout under 1 ms that is rounded down."
        }
        WasteKind::Eagain => {
            "A non-blocking call is retried until it succeeds: wait until the fd is ready, as an event loop does, or let the call block."
        }
        WasteKind::SleepPoll => {
            "Calls are retried between short sleeps: wait until an fd is ready, as an event loop does, which also removes the sleep from their latency."
        }
        WasteKind::ReadyUnserved => {
            "An fd keeps reporting ready and is not served: ask for writability only while there is data to send, and close a socket whose peer has gone."
        }
        WasteKind::Scan | WasteKind::Other => {
            "Every call walks a large set of fds to find a few: use epoll, which returns only those that are ready."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receives(futile_receives: u64) -> Counts {
        Counts { receives: 90_000, futile_receives, futile_ns: SECOND_NS / 20, ..Counts::default() }
    }

    fn kinds(counts: Counts) -> Vec<WasteKind> {
        findings(&counts, SECOND_NS).iter().map(|waste| waste.kind).collect()
    }

    #[test]
    fn retries_are_told_apart_by_their_sleeps() {
        let retries = receives(85_000);
        assert_eq!(kinds(retries), [WasteKind::Eagain]);
        assert_eq!(kinds(Counts { futile_sleeps: 900, ..retries }), [WasteKind::SleepPoll]);
        assert_eq!(model(&retries, SECOND_NS), Some(Model::BusyPoll));
    }

    #[test]
    fn reading_until_one_eagain_is_not_waste() {
        let edge_triggered = receives(45_000);
        assert_eq!((kinds(edge_triggered), model(&edge_triggered, SECOND_NS)), (vec![], None));
    }

    #[test]
    fn a_scan_needs_a_large_set_with_few_ready_and_a_cost() {
        let scan = Counts {
            scans: 1000,
            fds_scanned: 900_000,
            fds_ready: 1000,
            scan_ns: SECOND_NS / 20,
            ..Counts::default()
        };
        assert_eq!(kinds(scan), [WasteKind::Scan]);
        assert_eq!(kinds(Counts { fds_ready: 100_000, ..scan }), []);
        assert_eq!(kinds(Counts { fds_scanned: 2000, fds_ready: 0, ..scan }), []);
        assert_eq!(kinds(Counts { scan_ns: SECOND_NS / 200, ..scan }), []);
    }
}
