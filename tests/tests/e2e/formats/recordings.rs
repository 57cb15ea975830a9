//! Recordings: how they are written, what `report` makes of them, and their JSON Schema.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use loopscope_tests::*;
use serde_json::json;

/// `sampler.js` by version 0.1.0, with its first few iterations. Never change it:
/// it stands for the recordings that users have kept.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/0.1.0.jsonl");

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn write<'a>(&self, name: &str, records: impl IntoIterator<Item = &'a Value>) -> String {
        let text: String = records.into_iter().map(|record| format!("{record}\n")).collect();
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }
}

#[track_caller]
fn report(args: &[&str]) -> String {
    let ended = run(loopscope(&[&["report"], args].concat()));
    ended.assert_status(0);
    ended.stdout
}

#[track_caller]
fn assert_refused(command: Command, status: i32, why: &str) {
    let ended = run(command);
    ended.assert_status(status);
    assert!(ended.stderr.contains(why), "{}", ended.stderr);
}

/// Runs `script` with `command` as its `"$@"`, and `argument` as its `$0`.
fn in_shell(script: &str, argument: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, argument]);
    under(shell, command)
}

/// Records `sampler.js`, which spins for `spin_ms`. Gives the live summary.
fn record_sampler(path: &str, flags: &[&str], spin_ms: &str) -> String {
    let mut workload = default_node().command("sampler.js");
    workload.arg(spin_ms);
    let args = [&["run", "--interval", "100ms", "--record", path], flags, &["--"]].concat();
    let ended = run(under(loopscope(&args), &workload));
    ended.assert_status(0);
    ended.stderr[ended.stderr.find("loopscope summary").unwrap()..].into()
}

/// The table and the phases in a summary, without the lag, which has no running total.
fn totals(summary: &str) -> Vec<Vec<&str>> {
    let rows = summary.lines().skip_while(|it| !it.starts_with("LOOP")).skip(1);
    let rows = rows.take_while(|it| !it.is_empty()).map(|row| {
        let cells: Vec<_> = row.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect();
        [&cells[..5], &cells[8..]].concat()
    });
    let phases = summary.lines().filter(|it| it.contains("  poll wait ")).map(|it| vec![it]);
    let totals: Vec<_> = rows.chain(phases).collect();
    assert!(totals.len() >= 2, "{summary}");
    totals
}

#[test]
fn a_report_has_the_totals_of_the_live_summary_even_with_lines_missing() {
    let folder = Folder::new();
    let live = record_sampler(&folder.path("whole"), &[], "200");
    assert!(live.contains("Longest stalls"), "{live}");
    assert_eq!(report(&[&folder.path("whole")]), live);

    let all = &Records::read(folder.path("whole")).all;
    let is_followed = |at: usize| {
        all[at + 1..].iter().any(|it| it.is("interval") && it["loop"] == all[at]["loop"])
    };
    let first = |kind| all.iter().position(|it| it.is(kind)).unwrap();
    let is_lost = |at: usize| {
        all[at].is("interval")
            && is_followed(at)
            && (at == first("interval") || !at.is_multiple_of(3))
    };
    let thinned: Vec<_> = (0..all.len()).filter(|&at| !is_lost(at)).map(|at| &all[at]).collect();
    let text = report(&[&folder.write("thinned", thinned.iter().copied())]);
    assert!(text.starts_with(&live) && text.contains("Intervals are missing"), "{text}");

    let unfinished = all.iter().filter(|it| !it.is("summary"));
    let text = report(&[&folder.write("unfinished", unfinished)]);
    assert_eq!(totals(&text), totals(&live));
    assert!(text.contains("summary is missing") && !text.contains("Intervals are"), "{text}");

    let bare = thinned.into_iter().filter(|it| !it.is("summary") && !it.is("stall"));
    let text = report(&[&folder.write("bare", bare)]);
    assert_eq!(totals(&text), totals(&live));
    assert!(text.contains("Intervals are missing") && text.contains("Details are"), "{text}");
}

#[test]
fn a_compressed_recording_is_private_and_opens_in_the_usual_tools() {
    let folder = Folder::new();
    let service = default_node().start("service.js");
    for (name, tool) in [("a.gz", "gzip"), ("a.zst", "zstd")] {
        let (path, pid) = (folder.path(name), service.pid.to_string());
        let mut command = Trace::command(&[&pid, "--duration", "300ms", "--record", &path]);
        command.env("SUDO_UID", "1234").env("SUDO_GID", "4321");
        let streamed = run(command);
        streamed.assert_status(0);

        let file = fs::metadata(&path).unwrap();
        assert_eq!((file.mode() & 0o777, file.uid(), file.gid()), (0o600, 1234, 4321));
        let mut decompress = program(tool);
        decompress.args(["-dc", &path]);
        let plain = run(decompress);
        plain.assert_status(0);
        assert!(plain.stdout == streamed.stdout && file.len() < plain.stdout.len() as u64);
    }
}

#[test]
fn a_killed_tool_leaves_a_readable_recording() {
    let folder = Folder::new();
    let mut service = default_node().start("service.js");
    for path in ["a.jsonl", "a.gz", "a.zst"].map(|name| folder.path(name)) {
        let mut trace = Trace::attach_with(&service, &["--record", &path]);
        service.ask("block immediate 150");
        let has_stall = |text: &str| text.contains("Stalled") && text.contains(" in check");
        wait_until("the stall is on disk", || {
            has_stall(&run(loopscope(&["report", &path])).stdout)
        });
        trace.process.signal(Signal::KILL);
        trace.process.wait();
        let text = report(&[&path]);
        assert!(has_stall(&text) && text.contains("summary is missing"), "{text}");
    }
}

#[test]
fn a_full_disk_is_a_clear_error() {
    let folder = Folder::new();
    let on_full_disk = |command: Command| {
        let fill = r#"mount -t tmpfs -o size=4k none "$0" && echo >"$0/filler" && exec "$@""#;
        let mut unshare = program("unshare");
        unshare.arg("--mount");
        under(unshare, &in_shell(fill, &folder.path(""), &command))
    };
    let service = default_node().start("service.js");
    for path in ["a.jsonl", "a.zst"].map(|name| folder.path(name)) {
        let attach = Trace::command(&[&service.pid.to_string(), "--record", &path]);
        assert_refused(on_full_disk(attach), 3, "the disk is full");
    }
    let report = loopscope(&["report", FIXTURE, "--output", &folder.path("report")]);
    assert_refused(on_full_disk(report), 2, "the disk is full");
}

#[test]
fn a_report_replaces_a_file_only_by_force_and_never_its_recording() {
    let folder = Folder::new();
    let [old, recording, damaged] = ["old", "recording", "damaged"].map(|name| folder.path(name));
    fs::write(&old, "precious").unwrap();
    fs::copy(FIXTURE, &recording).unwrap();
    let header = fs::read_to_string(FIXTURE).unwrap().lines().next().unwrap().to_owned();
    fs::write(&damaged, header + "\ndamage\n").unwrap();

    assert_refused(loopscope(&["report", &recording, "--output", &old]), 2, "--force");
    assert_refused(loopscope(&["report", &damaged, "--output", &old, "--force"]), 2, "line 2");
    assert_eq!(fs::read_to_string(&old).unwrap(), "precious");
    let onto_itself = loopscope(&["report", &recording, "--output", &recording, "--force"]);
    assert_refused(onto_itself, 2, "the recording itself");

    assert_eq!(report(&[&recording, "--output", &old, "--force"]), "");
    assert_eq!(fs::read_to_string(&old).unwrap(), report(&[FIXTURE]));
}

#[test]
fn a_recording_of_the_first_version_opens_from_stdin_without_root() {
    // Where the build lies, only root may be able to go.
    let folder = Folder::new();
    fs::set_permissions(folder.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    copy_program(loopscope(&[]).get_program(), folder.path("loopscope"));
    let mut nobody = program("setpriv");
    nobody.args(["--reuid=65534", "--regid=65534", "--clear-groups", &folder.path("loopscope")]);
    nobody.args(["report", "-"]);

    let records = Records::read(FIXTURE);
    let summary = records.of_type("summary").next().unwrap();
    for filter in ["cat", "gzip", "zstd"] {
        let ended = run(in_shell(&format!(r#"{filter} <"$0" | "$@""#), FIXTURE, &nobody));
        ended.assert_status(0);
        assert_eq!(ended.stderr, "");
        let counts = ["iterations", "stalls"].map(|field| summary.int(field).to_string());
        assert_eq!(totals(&ended.stdout)[0][5..7], counts);
        assert!(ended.stdout.contains("renderReport (/app/sampler.js:"), "{}", ended.stdout);
    }
}

#[test]
fn a_decompression_bomb_is_refused_before_it_ends() {
    for filter in ["gzip", "zstd"] {
        let endless = format!(r#"head -n 1 "$0" | cat - /dev/zero | {filter} -1 | "$@""#);
        let bombed = in_shell(&endless, FIXTURE, &loopscope(&["report", "-"]));
        assert_refused(bombed, 2, "line 2: it is longer than the limit");
    }
}

#[test]
fn folded_stacks_count_each_stall_once_from_the_outermost_frame() {
    let records = Records::read(FIXTURE);
    let stalls = records.stalls(records.of_type("summary").next().unwrap().id("tid"));
    assert!(records.of_type("stall").count() > stalls.len(), "no stall has several Records");
    let weight_ns = |stall: &&Value| match stall["stacks"].as_array() {
        Some(stacks) => stacks.iter().map(|stack| stack.int("weight_ns")).sum(),
        None => stall.int("duration_ns"),
    };
    let expected_ns = stalls.iter().map(weight_ns).sum();

    let folded = report(&[FIXTURE, "--format", "folded"]);
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let (waste, stalled): (Vec<_>, Vec<_>) = lines.partition(|it| it.0.contains(";[waste: "));
    let total_ns = |lines: &[(&str, &str)]| -> i64 {
        lines.iter().map(|(_, us)| 1000 * us.parse::<i64>().unwrap()).sum()
    };
    assert_near("stalled time", total_ns(&stalled), expected_ns, MS / 10);
    let waste_ns = records.of_type("waste").map(|it| it.int("waste_ns")).sum();
    assert_near("waste", total_ns(&waste), waste_ns, MS / 10);
    let is_in_order = |stack: &str| stack.split_once("uv_run").unwrap().1.contains(";renderReport");
    let guilty: Vec<_> = stalled.iter().filter(|it| it.0.contains("renderReport")).collect();
    assert!(!guilty.is_empty() && guilty.iter().all(|it| is_in_order(it.0)), "{folded}");
}

#[test]
fn names_from_the_target_stay_text_in_each_format() {
    let hostile = json!("EVIL\x1b[2J\n```\n|;<img src=x> [a](b) @all").to_string();
    let text = fs::read_to_string(FIXTURE).unwrap();
    let folder = Folder::new();
    let path = folder.path("hostile");
    let renamed = text.replace(r#""renderReport""#, &hostile).replace(r#""main""#, &hostile);
    fs::write(&path, renamed).unwrap();

    let count = |text: &str, of: &str| text.matches(of).count();
    for (format, marks) in
        [("text", &["\n"][..]), ("folded", &["\n", ";"]), ("markdown", &["\n", "`"])]
    {
        let [plain, out] = [FIXTURE, &path].map(|path| report(&[path, "--format", format]));
        assert!(out.contains("EVIL") && !out.contains('\x1b'), "{out}");
        assert!(marks.iter().all(|mark| count(&out, mark) == count(&plain, mark)), "{out}");
    }
    let markdown = report(&[&path, "--format", "markdown"]);
    assert!(markdown.split('`').step_by(2).all(|prose| !prose.contains("EVIL")), "{markdown}");
    assert!(!markdown.contains("<img") && !markdown.contains("]("), "{markdown}");
    let rows = markdown.lines().filter(|line| line.starts_with('|'));
    assert_eq!(rows.map(|row| count(row, "|")).collect::<BTreeSet<_>>(), [12].into());
}

#[test]
fn a_terminal_shows_progress_until_the_report_is_ready() {
    let slowly = r#"(cat "$0"; read -r go </dev/tty) | "$@""#;
    let terminal =
        Terminal::open(120, 60, &in_shell(slowly, FIXTURE, &loopscope(&["report", "-"])));
    terminal.wait_for("Reading");
    terminal.press("Enter");
    terminal.assert_clean_exit();
    assert!(terminal.screen().contains("loopscope summary"));
}

/// The lines that an independent validator refuses, by what `loopscope schema` prints.
fn invalid_lines(folder: &Folder, recording: impl AsRef<Path>) -> String {
    let schema = PathBuf::from(folder.path("schema"));
    fs::write(&schema, run(loopscope(&["schema"])).stdout).unwrap();
    let mut python = program("python3");
    python.arg(workload_path("validate.py")).arg(schema).arg(recording.as_ref());
    let ended = run(python);
    ended.assert_status(0);
    ended.stdout
}

#[test]
fn real_records_of_every_type_fit_the_schema() {
    let folder = Folder::new();
    record_sampler(&folder.path("run"), &["--iterations"], "0");
    let mut service = default_node().start("service.js");
    let trace = Trace::attach(&service);
    service.ask("execSync 100");
    service.ask("load empty 400");
    let all = [trace.finish(), Records::read(folder.path("run")), Records::read(FIXTURE)];

    let types: BTreeSet<_> =
        all[..2].iter().flat_map(|it| &it.all).map(|it| it.text("type")).collect();
    let expected = "exit header interval iteration loop process stall summary threadpool waste";
    assert!(expected.split(' ').all(|kind| types.contains(kind)), "{types:?}");
    assert_eq!(invalid_lines(&folder, folder.write("all", all.iter().flat_map(|it| &it.all))), "");
}

#[test]
fn the_schema_allows_later_additions_and_refuses_wrong_records() {
    let folder = Folder::new();
    let records = Records::read(FIXTURE);
    let changed = |kind, field: &str, value: Value| {
        let mut record = records.of_type(kind).next().unwrap().clone();
        record[field] = value;
        record.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        record
    };
    let lines = [
        changed("interval", "busy_ns", "1".into()),
        changed("interval", "totals", Value::Null),
        changed("stall", "stack", json!([{"line": -1}])),
        changed("stall", "duration_ns", Value::Null),
        changed("exit", "time", Value::Null),
        changed("exit", "type", "later".into()),
        changed("stall", "later", json!([1])),
        changed("stall", "cause", "later".into()),
        changed("interval", "phases_ns", json!({"later": 1})),
    ];
    let invalid = invalid_lines(&folder, folder.write("changed", &lines));
    let numbers: Vec<_> = invalid.lines().map(|line| line.split_once(':').unwrap().0).collect();
    assert_eq!(numbers, ["1", "2", "3", "4", "5"], "{invalid}");
}
