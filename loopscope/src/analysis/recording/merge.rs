//! Joins a loop's intervals into a longer one, and into running totals.

use crate::analysis::idle::heap;
use crate::analysis::{buckets, lag};
use crate::record::{Calls, Figures, Level, Phase, PhaseTimes, Totals};

fn plus(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}

fn add_phases(into: &mut Option<PhaseTimes>, more: Option<&PhaseTimes>, busy_ns: [u64; 2]) {
    // Phases add up to the busy time, so that of a span without any is unknown.
    let unknown = |ns| PhaseTimes::from_iter((ns > 0).then_some((Phase::Unknown, ns)));
    if into.is_some() || more.is_some() {
        let into = into.get_or_insert_with(|| unknown(busy_ns[0]));
        more.unwrap_or(&unknown(busy_ns[1])).iter().for_each(|(phase, ns)| into.add(phase, ns));
    }
}

/// `more` follows `into`, and no stall is under way at the end of either. A loop's own lag is not kept.
pub fn figures(into: &mut Figures, more: &Figures) {
    let duration_ns = into.duration_ns + more.duration_ns;
    let (first_ns, second_ns) = (into.duration_ns as f64, more.duration_ns as f64);
    let mean = |a: Option<f64>, b: Option<f64>| {
        a.or(b).map(|_| {
            (a.unwrap_or(0.0) * first_ns + b.unwrap_or(0.0) * second_ns)
                / (first_ns + second_ns).max(1.0)
        })
    };
    let sampled = |field: &str| {
        let share = mean(into.coverage(field), more.coverage(field))?;
        (share < 1.0).then(|| (field.into(), share))
    };
    let fields = ["calls", "waste_ns", "phases_ns", "iterations", "lag_ns"];
    into.sampled = fields.into_iter().filter_map(sampled).collect();
    into.overhead = mean(into.overhead, more.overhead);
    add_phases(&mut into.phases_ns, more.phases_ns.as_ref(), [into.busy_ns, more.busy_ns]);
    buckets::add(&mut into.stretches, &more.stretches);
    let longest_ns = into.lag_ns.into_iter().chain(more.lag_ns).map(|lag| lag.max).max();
    into.lag_ns = longest_ns.map(|max| lag::percentiles(&into.stretches, max, duration_ns));
    into.calls = into.calls.into_iter().chain(more.calls).reduce(|a, b| Calls {
        waits: a.waits + b.waits,
        empty_waits: a.empty_waits + b.empty_waits,
        events: a.events + b.events,
        receives: a.receives + b.receives,
        futile_receives: a.futile_receives + b.futile_receives,
        sends: a.sends + b.sends,
        fds_scanned: a.fds_scanned + b.fds_scanned,
        fds_ready: a.fds_ready + b.fds_ready,
    });
    into.heap = heap::joined((into.heap, into.duration_ns), (more.heap, more.duration_ns));
    (into.duration_ns, into.own_lag_ns, into.own_stretches) = (duration_ns, None, None);
    into.poll_wait_ns += more.poll_wait_ns;
    into.busy_ns += more.busy_ns;
    into.utilization = into.busy_ns as f64 / duration_ns.max(1) as f64;
    into.iterations = plus(into.iterations, more.iterations);
    into.cpu_ns = plus(into.cpu_ns, more.cpu_ns);
    into.waste_ns = plus(into.waste_ns, more.waste_ns);
    into.failing = more.failing.clone().or(into.failing.take());
    into.lost += more.lost;
    into.lost_samples += more.lost_samples;
    if more.level != into.level {
        into.level = Level::Light;
    }
}

pub fn totals(into: &mut Totals, more: &Figures) {
    add_phases(&mut into.phases_ns, more.phases_ns.as_ref(), [into.busy_ns, more.busy_ns]);
    into.duration_ns += more.duration_ns;
    into.poll_wait_ns += more.poll_wait_ns;
    into.busy_ns += more.busy_ns;
    into.iterations = plus(into.iterations, more.iterations);
    into.cpu_ns = plus(into.cpu_ns, more.cpu_ns);
    into.waste_ns = plus(into.waste_ns, more.waste_ns);
    into.lost += more.lost;
    into.lost_samples += more.lost_samples;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_one_part_measured_is_marked_as_sampled() {
        let busy = Figures { busy_ns: 10, ..Figures::default() };
        let part = |duration_ns, phases_ns| Figures { duration_ns, phases_ns, ..busy.clone() };
        let mut whole = part(300, None);
        figures(&mut whole, &part(100, Some(PhaseTimes::from_iter([(Phase::Poll, 10)]))));
        assert_eq!(
            whole.phases_ns,
            Some(PhaseTimes::from_iter([(Phase::Poll, 10), (Phase::Unknown, 10)]))
        );
        assert_eq!((whole.sampled, whole.utilization), ([("phases_ns".into(), 0.25)].into(), 0.05));
    }
}
