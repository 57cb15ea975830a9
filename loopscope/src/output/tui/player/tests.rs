//! Moving through time, and the memory that hours of Records take.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;
use crate::output::samples::*;
use crate::record::{Bucket, Header, Stall};

const SECOND: u64 = 1_000_000_000;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// Counts the bytes that each thread holds.
struct Counting;

// SAFETY: each call is passed on unchanged to the system's allocator, and counting never allocates.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the pointer came from `alloc` above, and so from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A trace in which each interval's `iterations` is its number, with a stall of a new culprit and
/// an iteration every 20 s.
fn trace(seconds: u64) -> impl Iterator<Item = Arc<Record>> {
    let header = Record { body: Body::Header(Header::default()), ..exit() };
    let (interval, stall, iteration) = (interval(1, 0.1, 0), explained(), iteration());
    let second = move |n: u64| {
        let mut records = vec![interval.clone()];
        if let Body::Interval(it) = &mut records[0].body {
            it.figures.iterations = Some(n + 1);
            it.figures.stretches = vec![Bucket(1_000, 10, 12_000); 30];
        }
        if n.is_multiple_of(20) {
            let mut stall =
                Stall { id: n, duration_ns: 60_000_000, ongoing: false, ..stall.clone() };
            stall.culprit.as_mut().unwrap().function = Some(format!("f{n}"));
            let stall = Record { body: Body::Stall(Box::new(stall)), ..iteration.clone() };
            records.splice(0..0, [stall, iteration.clone()]);
        }
        records.into_iter().map(move |record| Record { offset_ns: n * SECOND, ..record })
    };
    let opening = [header, process("node"), found(1, "main")];
    opening.into_iter().chain((0..seconds).flat_map(second)).map(Arc::new)
}

fn feed(player: &mut Player, records: &mut impl Iterator<Item = Arc<Record>>) {
    while player.wants_more() {
        match records.next() {
            Some(record) => player.push(record),
            None => player.finish(),
        }
    }
    player.tick(Duration::ZERO);
}

fn shown(player: &Player) -> (Mode, u64) {
    let figures = player.state().loops()[0].figures.as_ref();
    (player.mode(), figures.and_then(|it| it.iterations).unwrap_or(0))
}

#[test]
fn a_paused_trace_stands_still_scrolls_back_and_returns_to_the_present() {
    let (mut player, mut records) = (Player::new(Origin::Live), trace(100));
    records.by_ref().take(15).for_each(|record| player.push(record));
    player.go(Move::PlayOrPause);
    records.for_each(|record| player.push(record));
    player.tick(Duration::from_secs(5));
    assert_eq!(shown(&player), (Mode::Paused, 10));
    for (step, expected) in [
        (Move::Intervals(-1), (Mode::Paused, 9)),
        (Move::Seconds(60), (Mode::Paused, 69)),
        (Move::Start, (Mode::Paused, 1)),
        (Move::PlayOrPause, (Mode::Live, 100)),
        (Move::Seconds(-10), (Mode::Paused, 90)),
        (Move::Seconds(600), (Mode::Live, 100)),
    ] {
        player.go(step);
        assert_eq!(shown(&player), expected, "{step:?}");
    }
}

#[test]
fn a_recording_opens_at_its_end_and_plays_from_its_start_at_the_chosen_speed() {
    let mut player = Player::new(Origin::File);
    feed(&mut player, &mut trace(100));
    assert_eq!(shown(&player), (Mode::Ended, 100));
    [Move::PlayOrPause, Move::Faster, Move::Faster].into_iter().for_each(|step| player.go(step));
    player.tick(Duration::from_secs(5));
    assert_eq!(shown(&player), (Mode::Playing, 21));
    player.tick(Duration::from_secs(60));
    assert_eq!(shown(&player), (Mode::Ended, 100));
}

#[test]
fn what_is_forgotten_is_read_again_from_a_file_and_out_of_reach_in_a_pipe() {
    let at_start = |origin| {
        let mut player = Player::new(origin);
        feed(&mut player, &mut trace(8_000));
        player.go(Move::Start);
        player
    };
    let mut file = at_start(Origin::File);
    assert!(file.take_rewind());
    let mut again = trace(8_000);
    feed(&mut file, &mut again);
    assert_eq!(shown(&file), (Mode::Paused, 1));
    file.go(Move::Seconds(7_000));
    feed(&mut file, &mut again);
    assert_eq!(shown(&file), (Mode::Paused, 7_001));

    let mut pipe = at_start(Origin::Pipe);
    assert!(!pipe.take_rewind() && pipe.history.from_ns > SECOND);
    assert_eq!(shown(&pipe), (Mode::Paused, pipe.history.from_ns / SECOND));

    let mut saved = Player::new(Origin::File);
    feed(&mut saved, &mut pipe.history.recording());
    assert!(matches!(pipe.history.recording().next().unwrap().body, Body::Header(_)));
    assert_eq!(shown(&saved), (Mode::Ended, 8_000));
    assert_eq!(saved.state().loops()[0].label(), "main 42");
}

#[test]
fn memory_is_flat_over_a_day() {
    let (before, mut player) = (HELD.get(), Player::new(Origin::Live));
    let mut peaks = [0; 24];
    for record in trace(24 * 3600) {
        let peak = &mut peaks[(record.offset_ns / SECOND / 3600) as usize];
        player.push(record);
        *peak = (HELD.get() - before).max(*peak);
    }
    let span = (player.history.until_ns - player.history.from_ns) / SECOND;
    println!("heap bytes in each hour: {peaks:?}; the history spans {span} s");
    // The history fills first, and then the state that it starts from.
    let settled = peaks[5];
    assert!(settled < 12 << 20, "{peaks:?}");
    assert!(peaks[5..].iter().all(|&peak| peak < settled + settled / 100), "{peaks:?}");
}
