//! Whole screens, drawn on a test backend. `UPDATE_SNAPSHOTS=1` rewrites those in `snapshots/`.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;
use serde_json::Value;

use super::*;
use crate::analysis::profile::tests::express;
use crate::output::samples::*;
use crate::output::tui::focus::Request;
use crate::output::tui::picker::Picker;
use crate::record::{Body, Bucket, Header, Level, Record, Source, Stall, Waste};

const SECOND: u64 = 1_000_000_000;
/// Each view, and the keys that lead to it.
const VIEWS: [(&str, &str); 12] = [
    ("loops", ""),
    ("filtered", "s/work"),
    ("paused", "["),
    ("timeline", "\n"),
    ("stalls", "3"),
    ("stall", "3\n"),
    ("waste", "4"),
    ("finding", "4\n"),
    ("limits", "5"),
    ("profile", "6"),
    ("flame", "6\njj"),
    ("help", "?"),
];

fn at(offset_ns: u64, record: Record) -> Record {
    let time = record.time + std::time::Duration::from_nanos(offset_ns);
    Record { offset_ns, time, ..record }
}

fn source(first_line: u32) -> Option<Source> {
    let lines =
        ["", "function work(rows) {", "  for (const row of rows) {", "\t  out(row);", "  }", "}"];
    Some(Source { first_line, lines: lines.map(String::from).into(), column: Some(4) })
}

/// Half a minute with a spin, two stalls, a sampled worker, and a stall that goes on.
fn incident() -> Vec<Record> {
    let header = Header { interval_ns: SECOND, threshold_ns: 50_000_000, ..Header::default() };
    let header = Record { body: Body::Header(header), ..exit() };
    let mut records = vec![header, process("node app.js"), found(1, "main"), found(2, "worker")];
    for n in 0..30 {
        let mut second =
            vec![interval(1, [0.12, 0.2, 0.1, 0.45][n as usize % 4], 0), interval(2, 0.01, 7)];
        if let [Body::Interval(main), Body::Interval(worker)] =
            &mut Vec::from_iter(second.iter_mut().map(|it| &mut it.body))[..]
        {
            main.figures.stretches = vec![Bucket(0, 800, 80_000_000), Bucket(0, 2, 40_000_000)];
            (worker.figures.level, worker.figures.overhead) = (Level::Light, Some(0.004));
            worker.figures.sampled.insert("iterations".into(), 0.1);
        }
        if n == 5 {
            let waste = Box::new(Waste { source: source(4), ..unserved() });
            second[0] = spin()[0].clone();
            second.push(Record { body: Body::Waste(waste), ..exit() });
        }
        second.extend([11, 19].contains(&n).then(|| stall(n, 200, false)));
        records.extend(second.into_iter().map(|record| at(n * SECOND, record)));
    }
    for n in 0..8 {
        let mut record = at(29 * SECOND + n, iteration());
        if let Body::Iteration(it) = &mut record.body {
            it.duration_ns += n * 20_000;
            it.phases.as_mut().unwrap()[3].duration_ns += n * 20_000;
        }
        records.push(record);
    }
    let of = records[2].body.of().unwrap();
    records.push(at(20 * SECOND, Record { body: Body::Profile(express(of).into()), ..exit() }));
    records.push(full_pool());
    records.push(at(27 * SECOND, of_stall(Stall { source: source(38), ..explained() })));
    records
}

fn after(origin: Origin, records: &[Record], keys: &str) -> (Player, Focus) {
    let (mut player, mut focus) = (Player::new(origin), Focus::default());
    records.iter().for_each(|record| player.push(record.clone().into()));
    if origin != Origin::Live {
        player.finish();
    }
    for key in keys.chars().map(|c| if c == '\n' { KeyCode::Enter } else { KeyCode::Char(c) }) {
        if let Some(Request::Go(step)) = focus.press(key, player.state()) {
            player.go(step);
        }
    }
    (player, focus)
}

fn drawn((width, height): (u16, u16), draw: impl FnOnce(&mut Frame)) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(draw).unwrap().buffer.clone()
}

fn buffer((player, focus): &(Player, Focus), size: (u16, u16), colour: bool) -> Buffer {
    drawn(size, |frame| {
        draw(frame, &Scene { player, focus, notice: None, theme: Theme { colour } })
    })
}

fn text_of(buffer: &Buffer) -> String {
    let line = |y| (0..buffer.area.width).map(|x| buffer[(x, y)].symbol()).collect::<String>();
    (0..buffer.area.height).map(|y| format!("{}\n", line(y).trim_end())).collect()
}

fn text(view: &(Player, Focus), size: (u16, u16)) -> String {
    text_of(&buffer(view, size, true))
}

fn assert_snapshot(name: &str, screen: impl Fn((u16, u16)) -> String) {
    let screens = format!("{}{}\n{}", screen((80, 24)), "=".repeat(120), screen((120, 40)));
    let path = format!("src/output/tui/render/snapshots/{name}.txt");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &screens).unwrap();
    }
    assert!(screens == std::fs::read_to_string(&path).unwrap(), "{path} differs from:\n{screens}");
}

fn two_processes(name: &str) -> Picker {
    let rows = [["42", "-", "3000", name], ["977", "-", "-", "redis-server"]];
    Picker::new(["PID", "CONTAINER", "PORTS", "PROGRAM"], &rows.map(|row| row.map(String::from)))
}

#[test]
fn each_view_matches_its_snapshot() {
    for (name, keys) in VIEWS {
        let view = after(Origin::Live, &incident(), keys);
        assert_snapshot(name, |size| text(&view, size));
    }
    let replay = after(Origin::File, &incident(), " ]+");
    assert_snapshot("replay", |size| text(&replay, size));
    let list = two_processes("node app.js");
    assert_snapshot("picker", |size| text_of(&drawn(size, |frame| picker::draw(frame, &list))));
}

#[test]
fn every_size_draws_and_starts_with_the_diagnosis() {
    let small = (0..=12).flat_map(|width| (0..=8).map(move |height| (width, height)));
    let widths = (13..=110).map(|width| (width, 9 + width % 16));
    let sizes: Vec<_> =
        small.chain(widths).chain([(0, 60), (1, 60), (300, 0), (300, 90)]).collect();
    for (name, keys) in VIEWS {
        let (view, empty) =
            (after(Origin::Live, &incident(), keys), after(Origin::File, &[], keys));
        let word = if name == "paused" { "Stalled" } else { "Blocked" };
        for &size in &sizes {
            let screen = text(&view, size);
            assert_eq!(screen.starts_with(word), size.0 >= 7 && size.1 > 0, "{name}:\n{screen}");
            buffer(&empty, size, true);
        }
    }
    let list = two_processes("node");
    sizes.into_iter().for_each(|size| drop(drawn(size, |frame| picker::draw(frame, &list))));
}

#[test]
fn without_colour_no_cell_has_any_and_the_text_is_the_same() {
    let has_colour =
        |it: &Buffer| it.content.iter().any(|it| (it.fg, it.bg) != (Color::Reset, Color::Reset));
    for (name, keys) in VIEWS {
        let view = after(Origin::Live, &incident(), keys);
        let [with, without] = [true, false].map(|colour| buffer(&view, (80, 24), colour));
        assert!(has_colour(&with) && !has_colour(&without), "{name}");
        assert_eq!(text_of(&with), text_of(&without));
    }
}

#[test]
fn the_table_scrolls_to_the_selected_loop_and_the_timeline_follows() {
    let records: Vec<_> = (1..=40).map(|id| interval(id, 0.5, 0)).collect();
    let screen = text(&after(Origin::Live, &records, "G"), (80, 24));
    assert!(
        screen.contains("\n> loop#40 42/81") && screen.contains("─ loop#40 42/81 ─"),
        "{screen}"
    );
    let screen = text(&after(Origin::Live, &records, "2"), (80, 24));
    assert!(screen.contains("Attach with --iterations"), "{screen}");
}

#[test]
fn the_last_screen_says_how_the_target_ended_and_nothing_is_still_counting() {
    let mut view = after(Origin::Live, &[incident(), vec![exit(), summary(3)]].concat(), "");
    view.0.finish();
    let screen = text(&view, (80, 24));
    assert!(screen.starts_with("Process 42 was killed by SIGKILL\nStalled 3 times"), "{screen}");
    assert!(!screen.contains("counting"), "{screen}");
}

/// The incident with each of these values changed in its JSON.
fn rewritten(change: &dyn Fn(&str, &mut Value)) -> Vec<Record> {
    fn walk(key: &str, value: &mut Value, change: &dyn Fn(&str, &mut Value)) {
        match value {
            Value::Array(all) => all.iter_mut().for_each(|it| walk(key, it, change)),
            Value::Object(all) => all.iter_mut().for_each(|(key, it)| walk(key, it, change)),
            _ => change(key, value),
        }
    }
    let mut json = serde_json::to_value(incident()).unwrap();
    walk("", &mut json, change);
    serde_json::from_value(json).unwrap()
}

#[test]
fn at_80_by_24_the_line_and_the_cause_survive_long_names() {
    let records = rewritten(&|key, value| match key {
        "file" => *value = format!("/app/{}.js", "quarterly-report-".repeat(8)).into(),
        "function" => *value = "render".repeat(12).into(),
        _ => {}
    });
    let screen = text(&after(Origin::Live, &records, ""), (80, 24));
    let joined = screen.replace('\n', " ");
    // In the top line, the table of culprits and the list of stalls.
    let counts = [".js:41), on CPU", ".js:41), cpu"].map(|words| joined.matches(words).count());
    assert_eq!(counts[0] + counts[1], 3, "{screen}");
}

#[test]
fn text_from_the_target_stays_text_in_every_view() {
    const HOSTILE: &str = "\x1b[2J\u{9b}\u{202e}\r\n日本";
    let texts = "name function file module package lines advice limits library runtime_version \
                 library_version peer local syscall fd_type ready";
    let records = rewritten(&|key, value| {
        if texts.split(' ').any(|it| it == key) {
            *value = format!("{HOSTILE}{}", "x".repeat(300)).into();
        }
    });
    let list = two_processes(HOSTILE);
    let views = VIEWS.map(|(_, keys)| text(&after(Origin::Live, &records, keys), (120, 60)));
    let list = text_of(&drawn((80, 24), |frame| picker::draw(frame, &list)));
    for screen in views.into_iter().chain([list]) {
        assert!(screen.contains(r"\x1b[2J\x9b\u{202e}\r\n"), "{screen}");
        // The terminal library drops controls, which would leave the rest of the sequence.
        assert_eq!(screen.matches("[2J").count(), screen.matches("1b[2J").count(), "{screen}");
        assert!(!screen.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{screen}");
    }
}

#[test]
fn absurd_figures_in_a_recording_draw_without_a_panic() {
    for number in [0, u64::MAX] {
        let records = rewritten(&|key, value| match key {
            "utilization" | "busy" => *value = (number as f64 - 1.0).into(),
            "line" | "first_line" | "column" => *value = (number as u32).into(),
            _ if key.ends_with("_ns") || key == "stretches" => *value = number.into(),
            _ => {}
        });
        for (_, keys) in VIEWS {
            assert!(text(&after(Origin::File, &records, keys), (80, 24)).contains("1 Loops"));
        }
    }
}
