use proptest::prelude::*;

use super::handles::{count, fold};
use super::heap::{HeapTrend, joined};
use super::waiting::Watch;
use crate::process::sockets::{Connection, Flow};
use crate::record::StuckSign::{self, FullPool, GrowingBacklog, RepliesStopped, SilentUpstream};
use crate::record::{Detail, Figures, Handle, HandleKind, Heap, HttpRequest};
use crate::stack::survey::{InFlight, Served};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const MB: u64 = 1 << 20;

/// A connection, and the times at which data passed on it.
#[derive(Clone, Debug, Default)]
struct Wire {
    is_accepted: bool,
    sent: Vec<u64>,
    received: Vec<u64>,
}

/// A client that asks every `gap` from `first` on, and is answered after `wait` until `failure`.
fn client(first: u64, wait: u64, gap: u64, failure: u64) -> Wire {
    let mut wire = Wire { is_accepted: true, ..Wire::default() };
    for asked in (first..400 * SECOND).step_by((wait + gap) as usize) {
        wire.received.push(asked);
        if asked + wait >= failure {
            break;
        }
        wire.sent.push(asked + wait);
    }
    wire
}

fn hanging(since: u64) -> Wire {
    client(since, MS, MS, 0)
}

/// One that the process has opened, and last sent something on then.
fn upstream(asked: u64) -> Wire {
    Wire { sent: vec![asked], ..Wire::default() }
}

#[derive(Clone, Copy, Default)]
struct Runtime {
    knows_http: bool,
    timers: usize,
    has_full_pool: bool,
}

const HTTP: Runtime = Runtime { knows_http: true, timers: 0, has_full_pool: false };

fn connections(wires: &[Wire], now: u64) -> Vec<Connection> {
    let flow = |times: &[u64]| {
        let past = times.partition_point(|&it| it <= now);
        Flow { bytes: past as u64, age_ns: now - times[..past].last().unwrap_or(&0) }
    };
    let connection = |(fd, wire): (u32, &Wire)| Connection {
        fd,
        id: fd.into(),
        peer: ([10, 0, 0, 7], 5432).into(),
        is_accepted: wire.is_accepted,
        is_connecting: false,
        sent: flow(&wire.sent),
        received: flow(&wire.received),
        segments_sent: flow(&wire.sent).bytes as u32,
        in_one_tick: None,
    };
    (0..).zip(wires).map(connection).collect()
}

/// The evidence of the finding at each of these seconds, if there is a finding.
fn watch(
    wires: &[Wire],
    runtime: Runtime,
    seconds: impl IntoIterator<Item = u64>,
) -> Vec<Option<Vec<StuckSign>>> {
    let mut watch = Watch::since(0);
    let look = |second| {
        let now = second * SECOND;
        let all = connections(wires, now);
        watch.observe(now, all.clone());
        let in_flight = |fd: u32| {
            let Connection { sent, received, .. } = all[fd as usize];
            (fd, Some(Vec::from_iter((received.bytes > sent.bytes).then(InFlight::default))))
        };
        let connections = watch.questions().into_iter().map(in_flight).collect();
        watch.learn(runtime.knows_http.then_some(&Served { connections, timers: runtime.timers }));
        watch.finding(runtime.has_full_pool).map(|it| it.evidence)
    };
    seconds.into_iter().map(look).collect()
}

#[test]
fn a_silent_upstream_is_evidence_for_any_runtime_at_the_first_look_after_5_s() {
    let wires = [hanging(10 * SECOND), upstream(10 * SECOND + MS)];
    for runtime in [HTTP, Runtime::default()] {
        assert_eq!(watch(&wires, runtime, [14]), [None]);
        assert_eq!(watch(&wires, runtime, [16]), [Some(vec![SilentUpstream])]);
    }
}

/// At each of these seconds: the fds that the runtime is asked about, and the requests that are found
/// with a route. `answer` is given the fd and the second.
fn questions<const N: usize>(
    wires: &[Wire],
    seconds: [u64; N],
    answer: impl Fn(u32, u64) -> Vec<InFlight>,
) -> [(Vec<u32>, Option<u32>); N] {
    let mut watch = Watch::since(0);
    seconds.map(|second| {
        watch.observe(second * SECOND, connections(wires, second * SECOND));
        let mut asked = watch.questions();
        asked.sort_unstable();
        let connections = asked.iter().map(|&fd| (fd, Some(answer(fd, second)))).collect();
        watch.learn(Some(&Served { connections, timers: 0 }));
        (asked, watch.finding(false).map(|it| it.routes.iter().map(|it| it.count).sum()))
    })
}

fn routed() -> InFlight {
    let mut request = HttpRequest::default();
    request.route.pattern = Some("/up".into());
    InFlight { request: Some(request), is_answering: false }
}

#[test]
fn a_request_without_a_route_is_asked_about_again_but_not_for_ever() {
    let answer =
        |fd, second| vec![if fd == 0 && second > 10 { routed() } else { InFlight::default() }];
    assert_eq!(
        questions(&[hanging(SECOND), hanging(SECOND)], [10, 11, 12, 13], answer),
        [(vec![0, 1], Some(0)), (vec![0, 1], Some(1)), (vec![1], Some(1)), (vec![], Some(1))]
    );
}

#[test]
fn one_reading_does_not_rule_out_a_client_that_sent_last() {
    let answered = Wire { sent: vec![SECOND + MS], ..hanging(SECOND) };
    let answer = |fd, second| Vec::from_iter((fd == 0 && second > 10).then(routed));
    assert_eq!(
        questions(&[hanging(SECOND), hanging(SECOND), answered], [10, 11, 12], answer),
        [(vec![0, 1, 2], None), (vec![0, 1], Some(1)), (vec![], Some(1))]
    );
}

#[test]
fn a_peer_that_fell_silent_earlier_or_answers_on_another_connection_is_no_evidence() {
    let subscription = [hanging(100 * SECOND), upstream(SECOND)];
    assert_eq!(watch(&subscription, HTTP, [110]), [Some(vec![])]);
    assert_eq!(watch(&subscription, Runtime::default(), [110]), [None]);
    let answering = Wire { received: vec![109 * SECOND], ..upstream(108 * SECOND) };
    let one_slow_query = [hanging(100 * SECOND), upstream(101 * SECOND), answering];
    assert_eq!(watch(&one_slow_query, HTTP, [110]), [Some(vec![])]);
}

#[test]
fn a_peer_that_was_seen_to_answer_a_long_poll_is_silent_only_after_twice_as_long() {
    let poll = client(SECOND, 20 * SECOND, 10 * MS, 100 * SECOND);
    let relayed =
        Wire { is_accepted: false, sent: poll.received.clone(), received: poll.sent.clone() };
    let found = watch(&[poll, relayed], HTTP, 1..130);
    let is_stuck = |second: &usize| found[second - 1].iter().flatten().next().is_some();
    assert_eq!((22..130).find(is_stuck), Some(122));
}

#[test]
fn replies_have_stopped_soon_for_busy_clients_and_late_for_new_ones() {
    let busy = [client(SECOND, MS, 100 * MS, 20 * SECOND)];
    assert_eq!(watch(&busy, Runtime::default(), [24, 26]), [None, Some(vec![RepliesStopped])]);
    let expected = [Some(vec![]), Some(vec![RepliesStopped])];
    assert_eq!(watch(&[hanging(SECOND)], HTTP, [120, 122]), expected);
}

#[test]
fn a_backlog_is_growing_once_it_has_risen_for_5_s() {
    let wires: Vec<_> = (1..30).map(|it| hanging(it * SECOND)).collect();
    let found = watch(&wires, HTTP, 1..=12);
    assert_eq!(found.iter().position(Option::is_some), Some(5));
    assert_eq!(found[10..=11], [Some(vec![]), Some(vec![GrowingBacklog])]);
}

#[test]
fn requests_with_a_timer_each_need_a_full_pool_or_a_silent_connection_each() {
    let (mut wires, timed) = (vec![hanging(SECOND); 3], Runtime { timers: 3, ..HTTP });
    wires.push(upstream(2 * SECOND));
    assert_eq!(watch(&wires, timed, [10]), [None]);
    let with_pool = Runtime { has_full_pool: true, ..timed };
    assert_eq!(watch(&wires, with_pool, [10]), [Some(vec![FullPool])]);
    wires.extend(vec![upstream(2 * SECOND); 2]);
    assert_eq!(watch(&wires, timed, [10]), [Some(vec![SilentUpstream])]);
}

fn heap(live_bytes: u64) -> Heap {
    Heap { live_bytes: Some(live_bytes), limit_bytes: 4096 * MB, ..Heap::default() }
}

#[test]
fn a_collection_from_before_the_trace_does_not_set_the_rate_for_long() {
    let (mut trend, figures) = (HeapTrend::default(), Figures::default());
    trend.note(100 * SECOND, heap(10 * MB));
    assert_eq!(
        trend.of_interval(100 * SECOND, &figures, None).unwrap().growth_bytes_per_second,
        None
    );
    trend.note(101 * SECOND, heap(200 * MB));
    trend.note(111 * SECOND, heap(210 * MB));
    let found = trend.of_interval(111 * SECOND, &figures, None).unwrap();
    assert_eq!(found.growth_bytes_per_second, Some(MB as i64));
}

fn any_handle() -> impl Strategy<Value = Handle> {
    let kinds = prop::sample::select(vec![HandleKind::Tcp, HandleKind::Timer, HandleKind::Pipe]);
    (kinds, any::<[bool; 2]>(), 0..40, 0..400_u64).prop_map(
        |(kind, [alive, accepted], port, period)| Handle {
            kind,
            keeps_alive: Some(alive),
            accepted,
            detail: Some(Detail { peer: Some(format!("10.0.0.7:{port}")), ..Detail::default() }),
            period_ns: Some(period),
            ..Handle::default()
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn clients_that_are_answered_within_5_s_give_no_finding(
        clients in prop::collection::vec((0..20_000_u64, 1..4900_u64, 200..30_000_u64), 1..8),
        knows_http: bool,
    ) {
        let of_times = |&(first, wait, gap)| client(first * MS, wait * MS, gap * MS, u64::MAX);
        let mut wires: Vec<_> = clients.iter().map(of_times).collect();
        wires.push(upstream(SECOND));
        let found = watch(&wires, Runtime { knows_http, ..HTTP }, 1..60);
        prop_assert_eq!(found.into_iter().flatten().next(), None);
    }

    /// The clients have come one after another over the length of a poll, long before the trace.
    #[test]
    fn a_steady_crowd_of_long_polls_is_never_stuck(
        starts in prop::collection::vec(0..1000_u64, 1..40),
        (wait, attached) in (6..60_u64, 70..200_u64),
        knows_http: bool,
    ) {
        let of_start = |start| client(start * wait * MS, wait * SECOND, 10 * MS, u64::MAX);
        let wires: Vec<_> = starts.into_iter().map(of_start).collect();
        let found = watch(&wires, Runtime { knows_http, ..HTTP }, attached..attached + 130);
        prop_assert_eq!(found.iter().flatten().flatten().next(), None);
        prop_assert_eq!(found[61..].iter().flatten().next(), None);
    }

    #[test]
    fn folding_keeps_the_count_of_each_kind(all in prop::collection::vec(any_handle(), 0..300)) {
        let folded = fold(all.clone(), 1, 12);
        prop_assert!(folded.len() <= 12);
        for Handle { kind, keeps_alive, .. } in &all {
            let is_alike = |it: &&Handle| (&it.kind, &it.keeps_alive) == (kind, keeps_alive);
            let sum = |handles: &[Handle]| handles.iter().filter(is_alike).map(count).sum::<u32>();
            prop_assert_eq!(sum(&folded), sum(&all));
        }
    }

    #[test]
    fn a_steady_leak_has_its_rate(rate in 1000..2 * MB, gap in 1..60_u64, collections in 3..200_u64) {
        let mut trend = HeapTrend::default();
        (1..=collections).for_each(|it| trend.note(it * gap * SECOND, heap(it * gap * rate)));
        let found = trend.of_interval(collections * gap * SECOND, &Figures::default(), None);
        prop_assert!(found.unwrap().growth_bytes_per_second.unwrap().abs_diff(rate as i64) <= 1);
    }

    #[test]
    fn joined_spans_keep_the_time_of_the_collector(spans in prop::collection::vec((0.0..1.0, 1..SECOND), 1..20)) {
        let add = |whole: (Option<Heap>, u64), &(share, ns): &(f64, u64)| {
            (joined(whole, (Some(Heap { gc_share: Some(share), ..heap(MB) }), ns)), whole.1 + ns)
        };
        let (whole, whole_ns) = spans.iter().fold((None, 0), add);
        let gc_ns: f64 = spans.iter().map(|&(share, ns)| share * ns as f64).sum();
        prop_assert!((whole.unwrap().gc_share.unwrap() * whole_ns as f64 - gc_ns).abs() < 1.0);
    }
}
