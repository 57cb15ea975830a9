//! The metrics of Records that are made up, read back from the text that Prometheus gets.

use proptest::prelude::*;

use super::*;
use crate::record::{
    Bucket, Cause, Exit, Figures, Frame, HttpRequest, Percentiles, Route, Runtime,
};

const MS: u64 = 1_000_000;

struct Fixture(Registry, Instant);

fn of(pid: u32) -> LoopRef {
    LoopRef { id: LoopId(pid), pid: Pid(pid), tid: Pid(pid).main_thread() }
}

impl Fixture {
    fn new() -> Self {
        Self(Registry::default(), Instant::now())
    }

    fn note(&mut self, body: Body) {
        self.0.note(&Record { body, time: jiff::Timestamp::UNIX_EPOCH, offset_ns: 0 }, self.1);
    }

    fn start(&mut self, pid: u32, service: &str) {
        let identity = Some(Identity { service: service.into(), ..Identity::default() });
        let (pid, runtime) = (Pid(pid), Runtime::Node);
        self.note(Body::Process(Process { pid, runtime, identity, ..Process::default() }));
    }

    fn interval(&mut self, pid: u32, wait_ms: u64, busy_ms: u64, stretches_ms: &[u64]) {
        let stretches = stretches_ms.iter().map(|ms| Bucket(0, 1, ms * MS)).collect();
        let lag_ns = Some(Percentiles::default());
        let (poll_wait_ns, busy_ns) = (wait_ms * MS, busy_ms * MS);
        let figures = Figures { poll_wait_ns, busy_ns, stretches, lag_ns, ..Figures::default() };
        let interval = Interval { of: of(pid), figures, ..Interval::default() };
        self.note(Body::Interval(Box::new(interval)));
    }

    fn stall(&mut self, id: u64, ms: u64, ongoing: bool, function: &str) {
        let culprit = Some(Frame { function: Some(function.into()), ..Frame::default() });
        let (of, duration_ns, cause) = (of(1), ms * MS, Some(Cause::Cpu));
        let route = Route { method: "GET".into(), pattern: Some(format!("/{function}")) };
        let request = Some(HttpRequest { route, ..HttpRequest::default() });
        let stall =
            Stall { of, id, duration_ns, ongoing, cause, culprit, request, ..Stall::default() };
        self.note(Body::Stall(Box::new(stall)));
    }

    fn text(&self) -> String {
        prometheus::encode(&self.0.snapshot(self.1))
    }

    fn values(&self, name: &str, label: &str) -> Vec<f64> {
        let is_wanted =
            |line: &&str| line.starts_with(&format!("loopscope_{name}{{")) && line.contains(label);
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
        self.text().lines().filter(is_wanted).map(value).collect()
    }
}

#[test]
fn a_service_s_counters_go_on_through_a_restart_and_expire_after_it() {
    let mut it = Fixture::new();
    for pid in [1, 2] {
        it.start(pid, "shop");
        it.interval(pid, 750, 250, &[250]);
        it.note(Body::Exit(Exit { pid: Pid(pid), ..Exit::default() }));
        it.0.expire(|_| false, Duration::from_secs(60), it.1);
    }
    assert_eq!(it.values("busy_seconds_total", "shop"), [0.5]);
    assert_eq!(it.values("processes", ""), [0.0]);
    it.0.expire(|_| false, Duration::from_secs(60), it.1 + Duration::from_secs(61));
    assert_eq!(it.text(), "");
}

#[test]
fn lag_counts_each_millisecond_once() {
    let mut it = Fixture::new();
    it.start(1, "shop");
    // A stall of 1.2 s across two intervals, and then 400 ms for which the woken thread had no CPU.
    it.interval(1, 0, 1000, &[]);
    it.interval(1, 800, 200, &[1200]);
    it.interval(1, 1000, 0, &[400]);
    assert_eq!(it.values("lag_seconds_count", ""), [3000.0]);
    assert_eq!(it.values("lag_seconds_bucket", "\"0.1\""), [1400.0 + 100.0 + 100.0]);
    assert_eq!(it.values("lag_seconds_bucket", "\"1\""), [2800.0]);
}

#[test]
fn a_stall_shows_while_it_lasts_and_is_counted_once() {
    let mut it = Fixture::new();
    it.start(1, "shop");
    it.stall(1, 500, true, "work");
    it.1 += Duration::from_millis(250);
    assert_eq!(it.values("stall_in_progress_seconds", "false"), [0.75]);
    assert_eq!(it.values("stalls_total", "cpu"), [0.0]);
    it.stall(1, 900, false, "work");
    it.stall(1, 900, false, "work");
    assert_eq!(it.values("stall_in_progress_seconds", "false"), [0.0]);
    assert_eq!(it.values("stalls_total", "cpu"), [1.0]);
    assert_eq!(it.values("culprit_seconds_total", "work"), [0.9]);
    assert_eq!(it.values("route_stalls_total", r#"method="GET",route="/work""#), [1.0]);
    assert_eq!(it.values("route_stall_seconds_total", "/work"), [0.9]);
}

#[test]
fn a_target_cannot_make_series_without_bound() {
    let mut it = Fixture::new();
    (1..1100).for_each(|pid| it.start(pid, &format!("s{pid}")));
    (0..100).for_each(|id| it.stall(id, 60, false, &format!("f{id}")));
    assert_eq!(it.values("processes", "").len(), MOST_SOURCES + 1);
    assert_eq!(it.values("processes", "\"other\""), [99.0]);
    assert_eq!(it.values("culprit_seconds_total", "").len(), 17);
    assert_eq!(it.values("route_stalls_total", "").len(), 33);
    assert_eq!(it.values("route_stalls_total", "\"other\""), [68.0]);
}

#[test]
fn an_outage_after_sixteen_small_culprits_has_its_own_series() {
    let mut it = Fixture::new();
    it.start(1, "shop");
    (0..16).for_each(|id| it.stall(id, 60, false, &format!("once{id}")));
    it.stall(16, 4000, false, "outage");
    assert_eq!(it.values("top_culprit_seconds_total", "outage"), [4.0]);
    assert_eq!(it.values("top_culprit_seconds_total", "").len(), 17);
    assert_eq!(it.values("culprit_seconds_total", "other"), [4.0], "the older series is as it was");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_series_of_the_heaviest_falls_as_they_lose_their_places_and_get_them_back(
        stalls in prop::collection::vec((0..40_u8, 1..20_000_u64), 0..200),
    ) {
        let (mut heaviest, mut last) = (heaviest::Heaviest::default(), HashMap::new());
        for &(name, ms) in &stalls {
            heaviest.add([((name.to_string(), String::new()), ms * MS)], ms * MS, 0, ms * MS);
            prop_assert!(heaviest.totals_ns().count() <= 17);
            for (labels, ns) in heaviest.totals_ns() {
                prop_assert!(last.insert(labels, ns) <= Some(ns));
            }
        }
        prop_assert_eq!(last.values().sum::<u64>(), stalls.iter().map(|it| it.1 * MS).sum::<u64>());
    }

    #[test]
    fn two_names_are_two_series_on_a_line_each(a in "[\\\\n\n\"}\u{1b}]{0,3}", b in "[\\\\n\n\"}\u{1b}]{0,3}") {
        let mut it = Fixture::new();
        it.start(1, &a);
        it.start(2, &b);
        let text = it.text();
        let lines: HashSet<_> = text.lines().filter(|line| line.starts_with("loopscope_processes{")).collect();
        prop_assert_eq!(lines.len(), if a == b { 1 } else { 2 });
        prop_assert!(!text.contains('\x1b'));
        prop_assert!(text.lines().all(|line| line.starts_with("# ") || line.starts_with("loopscope_")));
        prop_assert!(lines.iter().all(|line| line.replace("\\\\", "").replace("\\\"", "").matches('"').count() == 4));
    }
}
