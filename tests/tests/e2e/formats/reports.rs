//! The HTML page and the Perfetto timeline of a real recording.

use std::collections::BTreeMap;
use std::path::PathBuf;

use loopscope_tests::*;
use serde_json::json;
use tempfile::TempDir;

/// The workload's hostile function, as a report must show it.
const HOSTILE: &str = r#"</script><img src=x onerror="window.broken=1">'\u{202e}\x1b"#;

/// A recording of a long stall in the hostile function, and a shorter one in `renderReport`.
struct Recording {
    folder: TempDir,
    records: Records,
    pid: u32,
    /// The two stalls, as the workload timed them.
    spans: [Value; 2],
}

impl Recording {
    fn new() -> Self {
        let mut made = None;
        // A thread that is kept off the CPU has no culprit.
        again_if_paused(|| {
            let Self { records, pid, spans, .. } = made.insert(Self::take());
            for span in spans {
                assert_eq!(records.stall_during(*pid, span)["cause"], "cpu");
            }
        });
        made.unwrap()
    }

    fn take() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("recording.jsonl");
        let mut workload = default_node().start("reports.js");
        let args = ["--level", "full", "--iterations", "--record", path.to_str().unwrap()];
        let mut trace = Trace::attach_with(&workload, &args);
        let spans = ["hostile 900", "plain 400"].map(|command| workload.ask(command));
        trace.next_boundary(workload.pid);
        Self { records: trace.finish(), folder, pid: workload.pid, spans }
    }

    fn report(&self, format: &str) -> PathBuf {
        let path = self.folder.path().join(format!("report.{format}"));
        let mut command = loopscope(&["report", "--format", format, "--output"]);
        command.arg(&path).arg(self.folder.path().join("recording.jsonl"));
        run(command).assert_status(0);
        path
    }
}

/// The positions of the texts that start with `start`.
fn starting(texts: &Value, start: &str) -> Vec<usize> {
    let texts = texts.as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    texts.enumerate().filter(|(_, it)| it.starts_with(start)).map(|(at, _)| at).collect()
}

#[test]
fn the_page_works_offline_in_chromium_and_hostile_names_stay_text() {
    let recording = Recording::new();
    let page = recording.report("html");
    let mut browser = program("playwright_node");
    browser.env("NODE_PATH", program("playwright_modules").get_program());
    browser.arg(workload_path("browser.js")).arg(program("chromium").get_program());
    // A first start of Chromium can outlast the harness's patience, so the script bounds itself.
    let output = browser.arg(&page).arg("renderReport").output().expect("run `cargo xtask fetch`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    eprintln!("{seen:#}");

    assert_eq!(seen["errors"], json!([]));
    assert_eq!(seen["requests"], json!([format!("file://{}", page.display())]));
    assert_eq!([seen.int("images"), seen.int("phoneWidth")], [0, 360]);
    assert!(seen.text("verdict").starts_with("Stalled") && seen.text("verdict").contains(HOSTILE));

    let stalls = recording.records.stalls(recording.pid).len();
    assert_eq!(seen["chart"]["marks"], stalls);
    assert!(seen["chart"].text("readout").contains("% busy"));

    let table = &seen["table"];
    let [down, up] = ["longestFirst", "shortestFirst"]
        .map(|order| [HOSTILE, "renderReport"].map(|name| starting(&table[order], name)[0]));
    assert_eq!(up, down.map(|at| stalls - 1 - at));
    assert!(!table.text("closed").contains("at renderReport"));
    assert!(table.text("opened").contains("at renderReport"));

    let flame = &seen["flame"];
    let share = |name: &str| flame[name].as_f64().unwrap();
    assert!(!starting(&flame["names"], &format!("{HOSTILE} (<b>bold.js)")).is_empty());
    assert!(share("share") > 0.0 && share("share") < 0.9 && share("zoomedShare") > 0.99);
    assert_eq!(share("resetShare"), share("share"));
    assert!(flame.text("hovered").contains("workloads/reports.js"));
    assert_eq!(flame["movedTo"], flame["names"][1]);
    assert_eq!(
        starting(&flame["matches"], "renderReport").len(),
        flame["matches"].as_array().unwrap().len()
    );
    let found: f64 = flame.text("found").split('%').next().unwrap().parse().unwrap();
    assert!(found >= share("share") * 100.0 - 1.0 && found < 90.0);
    assert!(starting(&flame["filteredNames"], HOSTILE).is_empty());
    assert!(!starting(&flame["filteredNames"], "renderReport").is_empty());
}

/// In nanoseconds from the header.
fn ends(slice: &Value) -> (i64, i64) {
    let [start, length] = ["ts", "dur"].map(|field| slice[field].as_f64().unwrap());
    assert!(start >= 0.0 && length >= 0.0, "{slice}");
    ((start * 1e3) as i64, ((start + length) * 1e3) as i64)
}

/// Checks the rules of the Trace Event Format, and gives each slice with its parent.
fn validate(events: &[Value]) -> Vec<(&Value, Option<&Value>)> {
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        assert!(event["name"].is_string() && event["ts"].is_number(), "{event}");
        let (track, args) =
            ((event.int("pid"), event.int("tid")), event["args"].as_object().unwrap());
        match event.text("ph") {
            "X" => tracks.entry(track).or_default().push(event),
            "C" => assert!(!args.is_empty() && args.values().all(Value::is_number), "{event}"),
            "i" => assert!(["g", "p", "t"].contains(&event.text("s")), "{event}"),
            "M" => assert!(args["name"].is_string(), "{event}"),
            _ => panic!("an unexpected kind of event: {event}"),
        }
    }
    let mut nested = Vec::new();
    for ((pid, tid), mut slices) in tracks {
        let named = |what| events.iter().filter(move |it| it["name"] == what && it["pid"] == pid);
        assert_eq!(named("process_name").count(), 1);
        assert_eq!(named("thread_name").filter(|it| it["tid"] == tid).count(), 1);
        slices.sort_by_key(|slice| (ends(slice).0, -ends(slice).1));
        let mut open: Vec<&Value> = Vec::new();
        for slice in slices {
            open.retain(|outer| ends(outer).1 > ends(slice).0);
            let parent = open.last().copied();
            assert!(
                parent.is_none_or(|it| ends(slice).1 <= ends(it).1),
                "{slice} crosses {parent:?}"
            );
            nested.push((slice, parent));
            open.push(slice);
        }
    }
    nested
}

#[test]
fn the_timeline_is_a_valid_trace_whose_slices_lie_where_the_workload_says() {
    let recording = Recording::new();
    let trace: Value =
        serde_json::from_slice(&std::fs::read(recording.report("trace")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let slices = validate(events);
    let of = |kind: &'static str| slices.iter().filter(move |(slice, _)| slice["cat"] == kind);

    let Recording { records, pid, spans, .. } = &recording;
    assert_eq!(of("stall").count(), records.stalls(*pid).len());
    assert_eq!(of("iteration").count(), records.of_type("iteration").count());
    assert!(of("wait").count() > 0);
    for (slice, parent) in of("phase").chain(of("wait")) {
        assert!(parent.is_some_and(|it| it["name"] == "iteration"), "{slice}");
    }
    for (span, function) in spans.iter().zip([HOSTILE, "renderReport"]) {
        let start = span.int("start_ns") - records.all[0].start();
        let (start, end) = (start + 5 * MS, start + span.int("duration_ns") - 5 * MS);
        let around = |kind| {
            let found = of(kind).find(|(slice, _)| ends(slice).0 <= start && end <= ends(slice).1);
            found.unwrap_or_else(|| panic!("no {kind} slice around {span}")).0
        };
        let (stall, args) = (around("stall"), &around("stall")["args"]);
        assert_eq!(around("phase")["name"], "timers");
        assert_eq!(stall["tid"], *pid);
        assert_eq!(args["cause"], "cpu");
        assert!(!starting(&args["stack"], function).is_empty(), "{stall}");
        assert!(args.text("culprit").starts_with(function), "{stall}");
    }

    let highest = |counter: &str| {
        let readings =
            events.iter().filter(|it| it["ph"] == "C" && it.text("name").ends_with(counter));
        readings.map(|it| it["args"]["value"].as_f64().unwrap()).fold(0.0, f64::max)
    };
    assert!(highest("utilization %") > 99.0 && highest("lag max ms") > 890.0);
}
